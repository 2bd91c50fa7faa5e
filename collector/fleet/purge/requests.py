"""Purges that have yet to reach ClickHouse.

A request holds the very words that were erased from the history file, so it is a file of its own.
"""

import os
import time
from dataclasses import asdict
from pathlib import Path

import orjson

from collector.fleet.purge.scan import Life, Purge
from collector.query.filters import Filters


def folder(history: Path) -> Path:
    return Path(f"{history.resolve()}.purges")


def add(history: Path, purge: Purge) -> Path:
    folder(history).mkdir(exist_ok=True)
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
    given, substring, asked_at, erased = orjson.loads(request.read_bytes())
    values = {name: tuple(v) if isinstance(v, list) else v for name, v in given.items()}
    filters = Filters(**values)  # type: ignore[arg-type]
    return Purge(filters, substring, asked_at, tuple(map(Life._make, erased)))
