"""Jobs with no finish: those that are still open, and those that will never finish.

A row's key rises in the order in which the jobs were stored. Rows give it as the text `key`.
"""

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NotRequired, TypedDict, cast

import orjson

from collector.history.budget import ENDLESS, Budget
from collector.history.finishes import JobRef, Run
from collector.history.job_details import DETAILS, decoded
from collector.history.page import Page
from collector.history.rows import Table
from collector.query.columns import has_element
from collector.query.filters import Filters
from collector.query.search import from_filters
from collector.query.text import tokens
from collector.query.tree import NO_ROW, AllOf, AnyOf, Compare, OneOf, Phrase, Query, Words

# A job that goes on retrying alternates between these.
RETRY_STATUSES = ("retrying", "active")


class UnfinishedRow(TypedDict):
    id: str
    queue: str
    name: str
    status: str
    status_since: int
    created_at: int
    due_at: int | None
    attempts: int  # Those that have failed.
    max_attempts: int | None
    last_error: str
    worker: str
    trace_id: str
    payload: str
    data: str
    deduplication_id: str
    kept_id: str
    count: int
    key: str
    instance: NotRequired[str]


class UnfinishedDetail(UnfinishedRow):
    opts: str
    stacktrace: list[str]
    runs: list[Run]
    logs: list[str]
    progress: str
    dropped_ids: list[str]
    parent: JobRef | None
    root: JobRef | None
    scheduler_id: str
    stalls: int
    error_group: str
    otel_trace_id: str


def unfinished_query(filters: Filters, statuses: tuple[str, ...] | None) -> Query:
    """None of these jobs has a state or a duration."""
    if filters.state or filters.min_duration_ms is not None:
        return NO_ROW
    terms: list[Query] = [from_filters(replace(filters, id=None, since_ms=None, until_ms=None))]
    if filters.since_ms is not None:
        terms.append(Compare("open_until", "gte", filters.since_ms))
    if filters.until_ms is not None:
        terms.append(Compare("created_at", "lt", filters.until_ms))
    if statuses:
        terms.append(OneOf("status", statuses))
    if filters.id is not None:
        terms.insert(0, AnyOf((OneOf("id", (filters.id,)), _dropped(filters.id))))
    return AllOf(tuple(terms))


def _dropped(id: str) -> Query:
    """The rows of deduplicated jobs that list this id."""
    terms: list[Query] = [OneOf("status", ("deduplicated",)), has_element("dropped_ids", id)]
    if words := tuple(tokens(id)):
        terms.append(Words("any", Phrase(words, is_prefix=False)))
    return AllOf(tuple(terms))


class UnfinishedJobs:
    """A time range keeps the jobs that existed in it, so it never hides one that is still open."""

    def __init__(self, table: Table) -> None:
        self.table = table

    def search(
        self,
        filters: Filters,
        statuses: tuple[str, ...] | None,
        limit: int,
        before: int | None = None,
        budget: Budget = ENDLESS,
    ) -> Page[UnfinishedRow]:
        """The matches that were stored last. `before` is the previous page's last key."""
        return self.table.page(self.keys(filters, statuses, limit + 1, before, budget), limit)

    def keys(
        self,
        filters: Filters,
        statuses: tuple[str, ...] | None,
        limit: int,
        before: int | None = None,
        budget: Budget = ENDLESS,
    ) -> list[int]:
        return self.table.keys(unfinished_query(filters, statuses), limit, before, budget)

    def previews(self, keys: Sequence[int], data_length: int) -> list[UnfinishedRow]:
        """These jobs in the order given, each with the start of its payload."""
        return list(self.table.read(UnfinishedRow.__annotations__, keys, data_length).values())

    def get(self, key: int) -> UnfinishedDetail | None:
        """One job, or None if it has finished or expired meanwhile."""
        fields = (*UnfinishedRow.__annotations__, *DETAILS, "dropped_ids")
        if not (row := self.table.read(fields, [key]).get(key)):
            return None
        row["dropped_ids"] = orjson.loads(row["dropped_ids"] or "[]")
        return cast(UnfinishedDetail, decoded(row))

    def dropped_for(self, jobs: Sequence[Mapping[str, Any]]) -> list[list[UnfinishedRow]]:
        """For each finish or unfinished job, the rows of those that were dropped in its favour."""
        ids = OneOf("kept_id", tuple({job["id"] for job in jobs}))
        kept = AllOf((ids, OneOf("queue", tuple({job["queue"] for job in jobs}))))
        rows = defaultdict(list)
        for row in self.previews(self.table.keys(kept, sys.maxsize)[::-1], 0) if jobs else ():
            rows[row.get("instance"), row["queue"], row["kept_id"]].append(row)
        return [
            [
                row
                for row in rows[job.get("instance"), job["queue"], job["id"]]
                if row["status_since"] >= job["created_at"] and job.get("kept_id") != job["id"]
            ]
            for job in jobs
        ]
