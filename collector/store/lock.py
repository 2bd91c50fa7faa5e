"""The locks that give a history file one collector, one shipper and one replay at a time."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

from collector.core.errors import HoofprintError
from collector.store import disk

_TRIES = 10


class Locked(HoofprintError):
    """Another process has the lock."""


def collector_lock(path: Path) -> AbstractContextManager[int]:
    """Hold the right to follow streams into this file."""
    refusal = f"Another collector is writing {path}. Stop it, or set another STORE_DB_PATH."
    return _held(path, _lock_path(path), refusal)


def shipper_lock(path: Path) -> AbstractContextManager[int]:
    refusal = f"Another `hoofprint ship` is shipping {path}. Stop it first."
    return _held(path, _lock_path(path, ".ship"), refusal)


def replay_lock(path: Path) -> AbstractContextManager[int]:
    refusal = f"Another `hoofprint replay` is at work on {path}. Wait for it to end."
    return _held(path, _lock_path(path, ".replay"), refusal)


@contextmanager
def _held(path: Path, lock: Path, refusal: str) -> Iterator[int]:
    """Yields the lock's descriptor. The system frees it when all who have a copy of that die."""
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        mode = path.stat().st_mode & 0o777 if path.exists() else 0o600
        file = os.fdopen(os.open(lock, os.O_WRONLY | os.O_CREAT, mode), "a")
    except OSError as error:
        raise unwritable(path, error) from error
    with file:
        for _ in range(_TRIES):  # Another process's `is_held` takes it for a moment.
            if _take(file):
                break
            time.sleep(0.02)
        else:
            raise Locked(refusal)
        yield file.fileno()


def is_held(path: Path) -> bool:
    return _is_taken(_lock_path(path))


def has_shipper(path: Path) -> bool:
    return _is_taken(_lock_path(path, ".ship"))


def _is_taken(lock: Path) -> bool:
    try:
        with lock.open() as file:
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


def _lock_path(path: Path, kind: str = "") -> Path:
    return Path(f"{path.resolve()}{kind}.lock")


def unwritable(path: Path, error: Exception) -> HoofprintError:
    if disk.is_full(path, error):
        return disk.DiskFull(path)
    return HoofprintError(
        f"Cannot write {path}: {error}. Point STORE_DB_PATH at a writable folder with free space."
    )
