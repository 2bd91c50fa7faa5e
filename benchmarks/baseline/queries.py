"""The baseline's SQL for the parameters of /v1. Columns are named as the API names them."""

import json
import sqlite3
from typing import Any

from benchmarks.report import percentile

Rows = list[dict[str, Any]]

_FILTERS = {
    "q": "jobs.rowid in (select rowid from jobs_fts where jobs_fts match :q)",
    "queue": "queue = :queue",
    "name": "name = :name",
    "state": "state = :state",
    "errored": "(last_error != '' or attempts > 1)",
    "error_group": "error_group = :error_group",
    "trace_id": "trace_id = :trace_id",
    "min_duration_ms": "duration_ms >= :min_duration_ms",
    "since_ms": "finished_at >= :since_ms",
    "until_ms": "finished_at < :until_ms",
}
_ROW = "queue, id, name, state, attempts, trace_id, created_at, finished_at, last_error"


def search(db: sqlite3.Connection, given: dict[str, Any], offset: int = 0) -> Rows:
    if "q" in given:
        given = given | {"q": " ".join(f'"{word}"*' for word in given["q"].split())}
    return _select(db, _ROW, given, f"order by finished_at desc limit 100 offset {offset}")


def job(db: sqlite3.Connection, given: dict[str, Any]) -> Rows:
    return _select(
        db, f"{_ROW}, data, opts", given, "and id = :id order by finished_at desc limit 1"
    )


def job_names(db: sqlite3.Connection, given: dict[str, Any]) -> Rows:
    tail = "group by 1, 2, 3 order by count desc, 1, 2, 3 limit 100"
    return _select(db, "name, queue, state, count(*) as count", given, tail)


def timeseries(db: sqlite3.Connection, given: dict[str, Any]) -> Rows:
    columns = """finished_at / :step_ms * :step_ms as time_ms,
        sum(state = 'Completed') as completed, sum(state = 'Failed') as failed,
        sum(duration_ms) / count(*) as duration_avg_ms, max(duration_ms) as duration_max_ms"""
    return _select(db, columns, given, "group by 1 order by 1")


def durations(db: sqlite3.Connection, given: dict[str, Any]) -> Rows:
    """SQLite has no percentiles, and sorting in Python beats its window functions."""
    columns = """queue, name, count(*) as count,
        json_group_array(duration_ms) as duration, json_group_array(wait_ms) as wait"""
    rows = _select(db, columns, given, "group by 1, 2 order by count desc, 1, 2 limit 100")
    for row in rows:
        for kind in ("duration", "wait"):
            times = sorted(json.loads(row.pop(kind)))
            row |= {f"{kind}_p{rank}_ms": percentile(times, rank) for rank in (50, 95, 99)}
            row[f"{kind}_max_ms"] = times[-1]
    return rows


def errors(db: sqlite3.Connection, given: dict[str, Any]) -> Rows:
    columns = "error_group, count(*) as count, sum(state = 'Completed') as recovered"
    tail = "and error_group != '' group by 1 order by count desc, 1 limit 100"
    return _select(db, columns, given, tail)


def _select(db: sqlite3.Connection, columns: str, given: dict[str, Any], tail: str) -> Rows:
    where = " and ".join(sql for name, sql in _FILTERS.items() if name in given) or "true"
    cursor = db.execute(f"select {columns} from jobs where {where} {tail}", given)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor]
