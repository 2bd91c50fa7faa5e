"""The rows of a list of jobs, each with the search's match in its context."""

import sqlite3

from markupsafe import Markup

from collector.history.database import as_json
from collector.history.filters import MAX_QUERY_LENGTH, parse_filters
from collector.history.schema import COMPLETED, FAILED
from collector.history.search import newest
from datasette_plugins.console.display import outcome
from datasette_plugins.console.pages import Row
from datasette_plugins.console.search import AMONG
from datasette_plugins.console.snippets import Matcher, readable
from datasette_plugins.site import Site

OUTCOME_FILTERS = {
    "completed": {"state": COMPLETED, "errored": None},
    "recovered": {"state": COMPLETED, "errored": "true"},
    "failed": {"state": FAILED, "errored": None},
}
_PREVIEW_LENGTH = 400
_SEARCHED_PER_PAGE = 4_000_000
_SQL = f"""
select seq, id, queue, name, state, finished_at, duration_ms, wait_ms, attempts, stalls, payload,
  trace_id, last_error, substr(data, 1, :length) as data
from jobs join job_details using (seq) where {AMONG}
"""


async def job_rows(site: Site, keys: list[int], query: str | None) -> list[Row]:
    return await site.history.execute_fn(lambda db: _read(db, keys, query))


async def newest_rows(site: Site, query: str, limit: int) -> list[Row]:
    filters = parse_filters({"q": query[:MAX_QUERY_LENGTH]})
    return await site.history.execute_fn(
        lambda db: _read(db, newest(db, filters, limit), filters.q)
    )


def _read(db: sqlite3.Connection, keys: list[int], query: str | None) -> list[Row]:
    matcher = Matcher(query)
    length = _SEARCHED_PER_PAGE // len(keys) if query and keys else _PREVIEW_LENGTH
    found = db.execute(_SQL, {"keys": as_json(keys), "length": length})
    rows = {row["seq"]: _marked(dict(row), matcher) for row in found}
    return [rows[key] for key in keys if key in rows]  # A sweep may have taken some meanwhile.


def _marked(job: Row, matcher: Matcher) -> Row:
    data, error = readable(job.pop("data")), job["last_error"]
    in_data, in_error = matcher.excerpt(data), matcher.excerpt(error)
    if not (in_data or in_error) and job["trace_id"] != job["id"]:
        in_data = matcher.excerpt(f"trace: {job['trace_id']}")
    if in_data and not in_error:
        error = ""  # The match must stay in sight.
    return job | {
        "outcome": outcome(job),
        "marked_id": matcher.mark(job["id"]),
        "marked_name": matcher.mark(job["name"]) or Markup("<em>unknown</em>"),
        "marked_error": in_error or matcher.opening(error),
        "marked_data": in_data or matcher.opening(data),
    }
