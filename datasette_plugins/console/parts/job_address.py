"""Naming one job in a link, and finding it again. An id alone may since have passed to another."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from collector.core.clock import SECOND
from collector.history import History
from collector.history.finishes import JobDetail
from collector.history.unfinished import UnfinishedDetail, UnfinishedRow
from collector.model.record import ENDED_STATUSES, OPEN_STATUSES, storable
from collector.query.filters import FilterError, Filters
from collector.query.search import from_filters
from collector.query.tree import AllOf, Compare
from datasette_plugins.console.parts.display import own_instance
from datasette_plugins.console.parts.page_url import PageUrl

_MOST_UNFINISHED = 50
_MOST_FINISHES = 1000
# A job's time of adding is by its producer's clock, and other times are by the source's.
_CLOCKS_DIFFER_MS = 5 * SECOND


class Address(NamedTuple):
    filters: Filters  # Its id, queue and instances.
    record: int | None  # Picks one finish.
    key: int | None  # Picks one of the id's jobs that will never finish.
    created_at: int  # Picks the job that was added then.
    at: int  # Picks the job that had the id then.
    attempt: int | None  # Picks the job of the failed attempt with this key.

    @classmethod
    def of(cls, here: PageUrl) -> "Address":
        id, record, key = map(here.parameter, ("id", "record", "key"))
        if record is None and id is None:
            raise FilterError("Name a job by ?record=, or by ?queue= and ?id=.")
        # A record names its job, which in a flow need not be of the chosen instance.
        instances = here.parameter("instance") if record is None else None
        # One exact name, and not a filter in which `All` would mean every queue.
        queue = storable(here.get("queue"))
        filters = Filters(id=id, queue=(queue,) if queue else None, instance=instances)
        created_at, at = here.number("created_at"), here.number("at")
        return cls(filters, record, key, created_at, at, here.parameter("attempt", "key"))


def job_address(row: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters of /job for a finish, an unfinished job, or the job of an attempt."""
    if "record" in row:
        return {"record": row["record"]}
    address = {"instance": own_instance(row), "queue": row["queue"], "id": row["id"]}
    if row.get("status") in ENDED_STATUSES:
        return address | {"key": row["key"]}
    if row["created_at"]:
        return address | {"created_at": row["created_at"]}
    return address | {"at": row.get("ended_at") or row["status_since"]}


def find(history: History, address: Address) -> JobDetail | UnfinishedDetail | None:
    filters = address.filters
    if address.attempt is not None:
        rows = history.attempts.search(filters, 1, before=address.attempt + 1).rows
        if not rows or int(rows[0]["key"]) != address.attempt:
            return None
        address = address._replace(created_at=rows[0]["created_at"], at=rows[0]["ended_at"])
    if address.record is not None:
        return history.finishes.get(filters.id, filters.queue, address.record, filters.instance)
    if address.created_at or address.at:
        return _find_by_time(history, address)

    def rank(row: Mapping[str, Any]) -> tuple[bool, bool, float, float]:
        """The row with that key, or the last open one to move, or else the last to have ended."""
        is_named = "key" in row and int(row["key"]) == address.key
        moved_at = row.get("status_since", math.inf)  # In a tie, a finish comes first.
        # A refused repeat of the id must not hide the job that has it.
        return is_named, row.get("kept_id") != filters.id, _end(row), moved_at

    finish = history.finishes.get(filters.id, filters.queue, None, filters.instance)
    known: list[Any] = [finish] if finish else []
    row: Any = max(known + _unfinished_rows(history, filters), key=rank, default=None)
    if row and row is not finish and (job := history.unfinished.get(int(row["key"]))):
        job["id"] = filters.id or ""  # It may be one of those that the row stands for.
        return job
    return finish


def _find_by_time(history: History, address: Address) -> JobDetail | UnfinishedDetail | None:
    """The job that was added at that time, or else the first to have ended after it."""
    time_ms = address.created_at or address.at
    added_by = time_ms if address.created_at else time_ms + _CLOCKS_DIFFER_MS
    filters = replace(address.filters, since_ms=max(0, time_ms - _CLOCKS_DIFFER_MS))
    query = AllOf((from_filters(filters), Compare("created_at", "lte", added_by)))
    rows: list[Any] = history.finishes.previews(history.finishes.keys(query, _MOST_FINISHES), 0)
    unfinished = _unfinished_rows(history, replace(filters, until_ms=added_by + 1))
    rows += [row for row in unfinished if row["id"] == filters.id != row["kept_id"]]
    rows.sort(key=_end)
    # A job that was retried by hand has several rows, of which the last tells the most.
    found = [row for row in reversed(rows) if 0 < row["created_at"] == address.created_at]
    found += [row for row in rows if _end(row) >= time_ms]
    if not found:
        return None
    if "record" in found[0]:
        return history.finishes.get(None, record=int(found[0]["record"]))
    return history.unfinished.get(int(found[0]["key"]))


def _end(row: Mapping[str, Any]) -> float:
    if row.get("status") in OPEN_STATUSES:
        return math.inf
    return float(row["finished_at" if "record" in row else "status_since"])


def _unfinished_rows(history: History, filters: Filters) -> list[UnfinishedRow]:
    keys = history.unfinished.keys(filters, OPEN_STATUSES, 1)
    keys += history.unfinished.keys(filters, None, _MOST_UNFINISHED)
    return history.unfinished.previews(keys, 0)
