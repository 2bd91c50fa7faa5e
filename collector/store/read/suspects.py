"""Suspects, drawn from the tables `jobs`, `unfinished` and `attempts`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from collector.history.budget import Budget
from collector.history.causes.samples import TABLES, Population, Sample, Selected
from collector.history.causes.strata import StratifiedSuspects
from collector.model.keys import first_seq
from collector.model.record import COMPLETED
from collector.query.filters import Filters
from collector.query.search import from_filters
from collector.query.tree import Query
from collector.store import swept
from collector.store.read.connection import Connection, Topic
from collector.store.read.unfinished import SqliteUnfinishedJobs
from collector.store.search.search import AMONG_KEYS, matches
from collector.store.search.searched_tables import ATTEMPTS, JOBS

_DETAILS = {"jobs": "job_details", "unfinished": "unfinished_details"}
_JOBS_OF_ATTEMPTS = f"""
select distinct job.seq
from attempts cross join {{table}} as job using (id, queue, created_at)
where attempts.{AMONG_KEYS} and outcome != 'stalled'
"""


class SqliteSuspects(StratifiedSuspects):
    def __init__(self, connection: Connection) -> None:
        super().__init__(_File(connection))


class _File(Topic, Population):
    kind_fields = ("queue", "name")

    def budget(self, seconds: float) -> Budget:
        return Budget(seconds)

    def first_key(self, time_ms: int) -> int:
        return first_seq(time_ms)

    def completed_expired_to(self, filters: Filters) -> int:
        return swept.newest(self._connection.db, COMPLETED, filters.queue)

    def finishes(
        self, budget: Budget, query: Query, limit: int, before: int | None = None
    ) -> tuple[Sequence[int], bool]:
        return list(
            matches(self._connection.db, JOBS, query, limit, before, budget)
        ), not budget.stop

    def unfinished(self, filters: Filters, limit: int) -> list[int]:
        return SqliteUnfinishedJobs(self._connection).keys(filters, None, limit)

    def jobs_of_attempts(self, filters: Filters, limit: int) -> Iterator[tuple[str, int]]:
        attempts = list(
            matches(self._connection.db, ATTEMPTS, from_filters(filters, "ended_at"), limit)
        )
        for table in TABLES:
            rows = self._connection.select(_JOBS_OF_ATTEMPTS.format(table=table), keys=attempts)
            yield from ((table, key) for (key,) in rows)

    def nearest(self, budget: Budget, sample: Sample, count: int) -> dict[Selected, Sequence[int]]:
        found = {}
        for job in sample.jobs:
            query, before = sample.others_of(job.kind), first_seq(job.time_ms + 1)
            keys, is_whole = self.finishes(budget, query, count, before)
            if is_whole:
                found[job] = keys
            if budget.is_spent():
                break
        return found

    def columns(self, table: str, names: Sequence[str], keys: list[int]) -> Iterable[Sequence[Any]]:
        source = f"{table} join {_DETAILS[table]} using (seq)" if "runs" in names else table
        sql = f"select seq, {', '.join(names)} from {source} where {AMONG_KEYS} order by seq"
        return self._connection.select(sql, keys=keys)

    def payloads(self, rows: Sequence[tuple[str, int]]) -> Iterator[Sequence[str] | None]:
        for table, key in rows:
            sql = f"""select worker, data, last_error
            from {table} join {_DETAILS[table]} using (seq) where seq = ?"""
            yield self._connection.db.execute(sql, (key,)).fetchone()
