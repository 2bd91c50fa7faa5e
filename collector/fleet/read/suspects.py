"""Suspects in a fleet. A job is compared with others of its own instance."""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from collector.core.clock import SECOND
from collector.fleet.connection import ClickHouse
from collector.fleet.read import keys as fleet_keys
from collector.fleet.read.coverage import ClickHouseCoverage
from collector.fleet.read.search import Search
from collector.fleet.read.topic import Topic
from collector.fleet.read.unfinished import ClickHouseUnfinishedJobs
from collector.fleet.search.bound import Bound
from collector.fleet.search.searched_tables import ATTEMPTS, JOBS, UNFINISHED
from collector.history.budget import Budget
from collector.history.causes.samples import KIND_FIELDS, Kind, Population, Sample, Selected
from collector.history.causes.strata import StratifiedSuspects
from collector.model.keys import LAST_MS, first_seq
from collector.model.record import COMPLETED
from collector.query.filters import Filters
from collector.query.search import from_filters
from collector.query.tree import OneOf, Query

# A budget here is time on the clock, and includes the round trips to a much larger history.
_PATIENCE = 10
_PAYLOADS_PER_READ = 400
_FIRST_SPAN, _GROWTH = 2 * SECOND, 64
_JOB = ("instance", "queue", "id", "created_at")


class ClickHouseSuspects(StratifiedSuspects):
    def __init__(self, store: ClickHouse) -> None:
        super().__init__(_Fleet(store))


class _Fleet(Topic, Population):
    kind_fields = KIND_FIELDS

    def _search(self, table: str) -> Search:
        return Search(self._store, JOBS if table == JOBS.name else UNFINISHED)

    def budget(self, seconds: float) -> Budget:
        return Budget(seconds * _PATIENCE, time.monotonic)

    def first_key(self, time_ms: int) -> int:
        return fleet_keys.join(first_seq(time_ms), 0)

    def completed_expired_to(self, filters: Filters) -> int:
        return ClickHouseCoverage(self._store).expired_to(COMPLETED, filters.instance)

    def finishes(
        self, budget: Budget, query: Query, limit: int, before: int | None = None
    ) -> tuple[Sequence[int], bool]:
        return self._search("jobs").keys(query, limit, before, budget), not budget.stop

    def unfinished(self, filters: Filters, limit: int) -> list[int]:
        return ClickHouseUnfinishedJobs(self._store).keys(filters, None, limit)

    def jobs_of_attempts(self, filters: Filters, limit: int) -> Iterator[tuple[str, int]]:
        search = Search(self._store, ATTEMPTS)
        keys = search.keys(from_filters(filters, "ended_at"), limit)
        attempts = search.rows(f"outcome, {', '.join(_JOB)}", keys).values()
        threw = {
            tuple(row[name] for name in _JOB) for row in attempts if row["outcome"] != "stalled"
        }
        if not threw:
            return
        # The times take less room in a parameter than the ids, and they have an index.
        created = OneOf("created_at", tuple({job[-1] for job in threw}))
        for table in (JOBS, UNFINISHED):
            where = Search(self._store, table).where(created)
            sql = f"select seq, file, {', '.join(_JOB)} from {table.source} where {where.sql}"
            for seq, file, *job in self._store.tuples(sql, **where.values):
                if tuple(job) in threw:
                    yield table.name, fleet_keys.join(seq, file)

    def nearest(self, budget: Budget, sample: Sample, count: int) -> dict[Selected, Sequence[int]]:
        """All jobs at once, looking ever further back for those that have too few others."""
        found: dict[Selected, Sequence[int]] = {}
        pending, span_ms = sample.jobs, _FIRST_SPAN
        while pending and not (found and budget.is_spent()):
            others = self._others_near(sample, pending, span_ms, count)
            for job in pending:
                start_ms, keys = (job.time_ms // span_ms - 1) * span_ms, others[job.kind]
                start = bisect_left(keys, self.first_key(start_ms))
                end = bisect_left(keys, self.first_key(job.time_ms + 1))
                if end - start >= count or start_ms <= 0:
                    found[job] = keys[start:end][::-1][:count]
            pending = [job for job in pending if job not in found]
            span_ms = min(span_ms * _GROWTH, LAST_MS)
        return found

    def _others_near(
        self, sample: Sample, jobs: list[Selected], span_ms: int, count: int
    ) -> defaultdict[Kind, list[int]]:
        """By kind, the last few others before each job, in its span or the one before."""
        where, bind = self._search("jobs").where(sample.others), Bound("near")
        kinds = list({job.kind for job in jobs})
        spans = list({job.time_ms // span_ms - back for job in jobs for back in (0, 1)})
        ends = sorted({0, *(first_seq(job.time_ms + 1) for job in jobs)})
        listed = bind(kinds, "Array(Tuple(String, String, String))")
        is_other = "true"
        if sample.slow_from_ms:
            slow_from = [sample.slow_from_ms[kind] for kind in kinds]
            is_other = f"duration_ms < {bind(slow_from, 'Array(Int64)')}[kind]"
        sql = f"""
        select indexOf({listed}, ({", ".join(KIND_FIELDS)})) as kind, seq, file from jobs
        where {where.sql} and ({", ".join(KIND_FIELDS)}) in {listed} and {is_other}
          and seq < {bind(ends[-1], "Int64")}
          and intDiv(seq, {bind(first_seq(span_ms), "Int64")}) in {bind(spans, "Array(Int64)")}
        order by seq desc, file desc
        limit {bind(count, "UInt32")} by kind, roundDown(seq, {bind(ends, "Array(Int64)")})"""
        others = defaultdict(list)
        for kind, seq, file in reversed(self._store.tuples(sql, **where.values, **bind.values)):
            others[kinds[kind - 1]].append(fleet_keys.join(seq, file))
        return others

    def columns(self, table: str, names: Sequence[str], keys: list[int]) -> Iterable[Sequence[Any]]:
        rows = self._search(table).rows(", ".join(names), sorted(keys))
        return [(key, *row.values()) for key, row in rows.items()]

    def payloads(self, rows: Sequence[tuple[str, int]]) -> Iterator[Sequence[str] | None]:
        for start in range(0, len(rows), _PAYLOADS_PER_READ):
            some = rows[start : start + _PAYLOADS_PER_READ]
            found = {
                (table, key): row
                for table in {table for table, _ in some}
                for key, *row in self.columns(
                    table, ("worker", "data", "last_error"), [k for t, k in some if t == table]
                )
            }
            yield from map(found.get, some)
