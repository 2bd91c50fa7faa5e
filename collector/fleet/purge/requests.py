"""Purges that have yet to reach ClickHouse.

A request holds the very words that were erased from the history file, so it is a file of its own.
"""

import logging
import math
import os
import threading
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import orjson

from collector.core.settings import Settings
from collector.core.wording import counted
from collector.fleet.connection import ClickHouseError
from collector.fleet.purge.erase import carry_out
from collector.fleet.purge.scan import Life, Purge
from collector.query.filters import Filters

log = logging.getLogger(__name__)

_RETRY_SECONDS = 30


def folder(history: Path) -> Path:
    return Path(f"{history.resolve()}.purges")


def add(history: Path, purge: Purge) -> Path:
    folder(history).mkdir(0o700, exist_ok=True)
    request = folder(history) / f"{time.time_ns()}.json"
    # Under another name until it is whole, since the shipper may look at any moment.
    with request.with_suffix(".part").open("wb") as file:
        file.write(orjson.dumps([asdict(purge.filters), *purge[1:]], default=list))
        file.flush()
        os.fsync(file.fileno())
    return Path(file.name).rename(request)


def waiting(history: Path) -> list[Path]:
    return sorted(folder(history).glob("*.json"))


def read(request: Path) -> Purge:
    given, substring, asked_at, erased, *files = orjson.loads(request.read_bytes())
    values = {name: tuple(v) if isinstance(v, list) else v for name, v in given.items()}
    filters = Filters(**values)  # type: ignore[arg-type]
    return Purge(filters, substring, asked_at, tuple(map(Life._make, erased)), *files)


def fulfil(settings: Settings, requests: list[Path]) -> None:
    """The file's changes from before these requests must have been shipped."""
    for request in requests:
        jobs = carry_out(settings, read(request))
        request.unlink()
        log.info("Purged %s from ClickHouse.", counted(jobs, "job"))


class Background:
    """Fulfils requests beside the shipper's rounds, since ClickHouse may need hours for one."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._failed_at = -math.inf

    def __call__(self, settings: Settings, requests: list[Path]) -> None:
        if self._thread and self._thread.is_alive():
            for request in requests:  # This tells `hoofprint purge` to go on waiting.
                with suppress(FileNotFoundError):
                    os.utime(request)
        elif requests and time.monotonic() > self._failed_at + _RETRY_SECONDS:
            self._thread = threading.Thread(target=self._try, args=(settings, requests))
            self._thread.daemon = True
            self._thread.start()

    def _try(self, settings: Settings, requests: list[Path]) -> None:
        try:
            fulfil(settings, [request for request in requests if request.exists()])
        except (ClickHouseError, OSError) as error:
            self._failed_at = time.monotonic()
            log.warning("%s The purge is tried again.", error)
