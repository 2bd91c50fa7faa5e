"""Failed attempts, from the table `attempts`."""

from dataclasses import replace
from typing import cast

from collector.fleet.read.keys import KEY_TEXT
from collector.fleet.read.search import Search
from collector.fleet.read.topic import Topic
from collector.fleet.read.totals import totals
from collector.fleet.search.searched_tables import ATTEMPTS
from collector.history.attempts import AttemptDetail, AttemptRow, Attempts
from collector.history.budget import ENDLESS, Budget
from collector.history.page import Page
from collector.query.filters import Filters
from collector.query.search import from_filters
from collector.query.tree import Compare, OneOf

_ROW = f"""id, queue, name, attempt, outcome, started_at, ended_at, worker, error, error_group,
created_at, {KEY_TEXT} as key, instance"""


class ClickHouseAttempts(Topic, Attempts):
    def search(
        self, filters: Filters, limit: int, before: int | None = None, budget: Budget = ENDLESS
    ) -> Page[AttemptRow]:
        heeded = replace(filters, state=None, errored=None, stalled=None, min_duration_ms=None)
        search = Search(self._store, ATTEMPTS)
        keys = search.keys(from_filters(heeded, "ended_at"), limit + 1, before, budget)
        return search.page(_ROW, keys, limit)

    def of_job(
        self, queue: str, id: str, created_at: int, limit: int, instance: str | None = None
    ) -> Page[AttemptDetail]:
        where = Search(self._store, ATTEMPTS).where(
            from_filters(Filters(queue=(queue,), instance=(instance,) if instance else None)),
            OneOf("id", (id,)),
            Compare("created_at", "exact", created_at),
        )
        sql = f"""select {_ROW}, stack from attempts where {where.sql}
        order by seq desc, file desc limit {{limit:UInt32}}"""
        rows = cast(list[AttemptDetail], self._store.rows(sql, limit=limit + 1, **where.values))
        return Page.of(rows, limit)

    def newest_with_stack(self, keys: list[int]) -> AttemptDetail | None:
        search = Search(self._store, ATTEMPTS)
        rows = search.rows("stack != '' as has_stack", keys)
        newest = sorted(key for key, row in rows.items() if row["has_stack"])[-1:]
        return next(iter(search.rows(f"{_ROW}, stack", newest).values()), None)

    def per_queue(self, filters: Filters) -> dict[str, int]:
        counts = totals("attempts", filters, ("queue",), ("seen",))
        return dict(map(tuple, self._store.tuples(f"{counts.sql} order by queue", **counts.values)))
