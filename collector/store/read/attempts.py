"""Failed attempts, from the tables `attempts` and `attempt_totals` and the search indexes."""

import sqlite3
from functools import partial
from typing import cast

from collector.history.attempts import AttemptDetail, AttemptRow, Attempts
from collector.history.budget import ENDLESS, Budget
from collector.history.page import Page
from collector.query.filters import Filters
from collector.query.search import from_filters
from collector.store.read.budget import within
from collector.store.read.connection import Topic
from collector.store.search.search import AMONG_KEYS, matches
from collector.store.search.searched_tables import ATTEMPTS

_OF_JOB = """
select {{attempt_row}}, stack from attempts
where seq in (
  select seq from attempts indexed by attempts_by_id
  where id = :id and queue = :queue and created_at = :created_at order by seq desc limit :limit
)
order by seq desc
"""
_WITH_STACK = f"""
select {{{{attempt_row}}}}, stack from attempts
where {AMONG_KEYS} and stack != '' order by seq desc limit 1
"""
_PER_QUEUE = """
with steps (step_ms) as (select 3600000),
{{attempt_counts}}
select queue, sum(attempts) from attempt_counts group by queue
"""


class SqliteAttempts(Topic, Attempts):
    def search(
        self, filters: Filters, limit: int, before: int | None = None, budget: Budget = ENDLESS
    ) -> Page[AttemptRow]:
        keys = newest_attempts(self._connection.db, filters, limit + 1, before, budget)
        return self._connection.canned("history_attempts", filters, limit, keys=keys)

    def of_job(
        self, queue: str, id: str, created_at: int, limit: int, instance: str | None = None
    ) -> Page[AttemptDetail]:
        rows = self._connection.select(
            _OF_JOB, queue=queue, id=id, created_at=created_at, limit=limit + 1
        )
        return Page.of([cast(AttemptDetail, dict(row)) for row in rows], limit)

    def newest_with_stack(self, keys: list[int]) -> AttemptDetail | None:
        row = self._connection.select(_WITH_STACK, keys=keys).fetchone()
        return cast(AttemptDetail, dict(row)) if row else None

    def per_queue(self, filters: Filters) -> dict[str, int]:
        return dict(map(tuple, self._connection.select(_PER_QUEUE, **vars(filters))))


def newest_attempts(
    db: sqlite3.Connection,
    filters: Filters,
    limit: int,
    before: int | None = None,
    budget: Budget = ENDLESS,
) -> list[int]:
    search = partial(matches, db, ATTEMPTS, from_filters(filters, "ended_at"), limit, before)
    return list(within(budget, search)[0])
