"""Plugin: the SQL functions that canned queries use. docs/sql.md lists the public ones."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import orjson
from datasette import hookimpl

from collector.history import histogram, search
from collector.history.database import as_json
from collector.history.filters import PARAMETERS, FilterError, Filters, storable
from collector.history.query import match_expression
from collector.history.schema import first_seq
from datasette_plugins.history import parameters, windows
from datasette_plugins.history.connection import Connection
from datasette_plugins.refusal import Refusal

_MAX_MATCHES = 200_001
_PERCENTS = (50, 95, 99)


def _parameter(db: Connection, name: str, text: object) -> Any:
    """A parameter as the API reads it: null if empty, and a JSON array for a list of names."""
    value = parameters.parse(db.run, name, _text(text))
    return as_json(value) if isinstance(value, tuple) else value


def _page_size(db: Connection, text: object, default: int, most: int) -> int:
    size = min(_parameter(db, "limit", text) or default, most)
    if db.run.looks_ahead:
        db.run.page_size = size
    return size + db.run.looks_ahead


def _newest_matches(db: Connection, given: str, limit: int, before: int | None = None) -> str:
    """The keys of the newest rows that match a JSON object of search parameters."""
    filters = Filters()
    for name, text in orjson.loads(given).items():
        if name not in PARAMETERS:
            raise FilterError(f"newest_matches takes {', '.join(PARAMETERS)}, not {name!r}.")
        text = as_json(text) if isinstance(text, list) else _text(text)
        filters = replace(filters, **{name: parameters.parse(db.run, name, text)})
    if not 0 < limit <= _MAX_MATCHES:
        raise FilterError(f"newest_matches takes a limit from 1 to {_MAX_MATCHES}.")
    return as_json(search.newest(db, filters, limit, before))


def _search_words(db: Connection, text: object) -> str:
    return match_expression(storable(_text(text)))


def _seq_at(db: Connection, time_ms: float) -> int:
    return first_seq(int(time_ms))


def _stored_parts(db: Connection, since: int | None, until: int | None) -> str:
    return as_json([part._asdict() for part in windows.stored_parts(db, since, until)])


def _seen_parts(db: Connection, since: int | None, until: int | None, step: int) -> str:
    return as_json([part._asdict() for part in windows.seen_parts(db, since, until, step)])


def _timeline(db: Connection, *arguments: Any) -> str:
    return as_json(windows.timeline(db, *arguments)._asdict())


def _per_step(db: Connection, timeline: str, counts: str) -> str:
    """A zero-filled JSON array of counts, from `time,count,time,count…`."""
    first, until, step = windows.Timeline(**orjson.loads(timeline))
    totals = [0] * len(range(first, until, step))
    numbers = orjson.loads(f"[{counts}]")
    per_time: defaultdict[int, int] = defaultdict(int)  # Most times repeat, once for each name.
    for time_ms, count in zip(numbers[::2], numbers[1::2], strict=True):
        per_time[time_ms] += count
    for time_ms, count in per_time.items():
        totals[min(max(time_ms - first, 0) // step, len(totals) - 1)] += count
    return as_json(totals)


def _percentiles(db: Connection, stored: bytes | None, values: str | None, most: int | None) -> str:
    """p50, p95 and p99 of a stored histogram and of further values, joined by commas."""
    total = (stored or b"") + bytes(map(histogram.bucket, orjson.loads(f"[{values or ''}]")))
    # A bucket's middle may lie above the greatest value in it.
    return as_json([ms and min(ms, most or 0) for ms in histogram.percentiles(total, _PERCENTS)])


def _refuse(db: Connection, status: int, message: str, details: str = "{}") -> None:
    if status not in range(400, 500):
        raise ValueError(status)
    raise Refusal(status, message, **orjson.loads(details))


def _text(value: object) -> str:
    return "" if value is None else str(value)


_FUNCTIONS: tuple[Callable[..., Any], ...] = (
    _parameter,
    _page_size,
    _newest_matches,
    _search_words,
    _seq_at,
    _stored_parts,
    _seen_parts,
    _timeline,
    _per_step,
    _percentiles,
    _refuse,
)


@hookimpl  # type: ignore[untyped-decorator]
def prepare_connection(conn: object) -> None:
    if isinstance(conn, Connection):
        sqlite3.enable_callback_tracebacks(False)  # Datasette turns them on; we report our own.
        for function in _FUNCTIONS:
            _register(conn, function.__name__.lstrip("_"), function)


def _register(db: Connection, name: str, function: Callable[..., Any]) -> None:
    def call(*arguments: Any) -> Any:
        try:
            return function(db, *arguments)
        except (TypeError, ValueError, AttributeError, LookupError, ArithmeticError):
            db.run.failure = FilterError(f"{name}() cannot use these arguments.")
            raise
        except Exception as error:
            db.run.failure = error
            raise

    # Deterministic, so that SQLite calls it once per query where its arguments are constant.
    db.create_function(name, -1, call, deterministic=function is not _refuse)
