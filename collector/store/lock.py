"""The locks that give a history file one collector, one shipper and one replay at a time."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from collector.core.errors import HoofprintError
from collector.store import disk

_TRIES = 10


class Locked(HoofprintError):
    """Another process has the lock."""


@contextmanager
def _held(kind: str, refusal: str, path: Path) -> Iterator[int]:
    """Yields the lock's descriptor. The system frees it when all who have a copy of that die."""
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        mode = path.stat().st_mode & 0o777 if path.exists() else 0o600
        file = os.fdopen(os.open(_lock_path(path, kind), os.O_WRONLY | os.O_CREAT, mode), "a")
    except OSError as error:
        raise disk.unwritable(path, error) from error
    with file:
        for _ in range(_TRIES):  # Another process's `is_held` takes it for a moment.
            if _take(file):
                break
            time.sleep(0.02)
        else:
            raise Locked(refusal.format(path))
        yield file.fileno()


def is_held(path: Path, kind: str = "") -> bool:
    try:
        with _lock_path(path, kind).open() as file:
            return not _take(file)
    except FileNotFoundError:
        return False
    except PermissionError:  # Another user's, who may be running.
        return True


def _take(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _lock_path(path: Path, kind: str) -> Path:
    return Path(f"{path.resolve()}{kind}.lock")


collector_lock = partial(
    _held, "", "Another collector is writing {}. Stop it, or set another STORE_DB_PATH."
)
shipper_lock = partial(_held, ".ship", "Another `hoofprint ship` is shipping {}. Stop it first.")
replay_lock = partial(
    _held, ".replay", "Another `hoofprint replay` is at work on {}. Wait for it to end."
)
has_shipper = partial(is_held, kind=".ship")
