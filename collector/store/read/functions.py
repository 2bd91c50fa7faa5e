"""The private SQL functions that canned queries use for what SQL cannot do well."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import orjson

from collector.history import incidents, replays
from collector.history.statistics import usual_percentiles
from collector.history.time_ranges import Timeline, add_up, series_span
from collector.model import histogram
from collector.store.actions import SqliteActions
from collector.store.database import as_json
from collector.store.read import time_ranges
from collector.store.read.connection import Connection


def register(connection: Connection) -> None:
    for parts in (time_ranges.stored_parts, time_ranges.seen_parts, time_ranges.attempt_parts):
        connection.add_function(parts.__name__, partial(_as_objects, parts, connection.db))
    for reads in (replayed_as, timeline):
        connection.add_function(reads.__name__, partial(reads, connection.db))
    for computes in (per_step, series_span, percentiles, incident_row):
        connection.add_function(computes.__name__, computes)


def _as_objects(read: Callable[..., Iterable[Any]], *arguments: Any) -> str:
    return as_json([row._asdict() for row in read(*arguments)])


def replayed_as(db: sqlite3.Connection, *values: Any) -> str | None:
    job = dict(zip(("queue", "id", "state", "created_at", "opts"), values, strict=True))
    added = replays.replayed_as(SqliteActions(db), job)
    return as_json(added) if added else None


def timeline(db: sqlite3.Connection, *arguments: Any) -> str:
    return as_json(time_ranges.timeline(db, *arguments)._asdict())


def per_step(steps: str, counts: str | None) -> str:
    """A JSON array with a count for each step of a timeline, from `time,count,time,count…`."""
    numbers = orjson.loads(f"[{counts or ''}]")
    per_time: defaultdict[int, int] = defaultdict(int)  # Most times repeat, once for each name.
    for time_ms, count in zip(numbers[::2], numbers[1::2], strict=True):
        per_time[time_ms] += count
    return as_json(add_up(range(*Timeline(**orjson.loads(steps))), per_time))


def incident_row(*stored: Any) -> str:
    return as_json(incidents.incident_row(dict(zip(incidents.STORED, stored, strict=True))))


def percentiles(stored: bytes | None, values: str | None, greatest: int | None) -> str:
    """p50, p95 and p99 of a stored histogram together with further values, joined by commas."""
    total = (stored or b"") + bytes(map(histogram.bucket, orjson.loads(f"[{values or ''}]")))
    return as_json(usual_percentiles(total, greatest))
