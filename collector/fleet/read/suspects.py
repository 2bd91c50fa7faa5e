"""The jobs that suspects are drawn from. In a fleet, each is compared within its own instance."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

from collector.core.clock import SECOND
from collector.fleet.read import keys as fleet_keys
from collector.fleet.read.coverage import ClickHouseCoverage
from collector.fleet.read.rows import ClickHouseRows
from collector.fleet.search.bound import Bound
from collector.history.budget import Budget
from collector.history.causes.samples import KIND_FIELDS, Kind, Population, Sample, Selected
from collector.model.keys import LAST_MS, first_seq
from collector.model.record import COMPLETED
from collector.query.filters import Filters

_FIRST_SPAN, _GROWTH = 2 * SECOND, 64


class ClickHousePopulation(ClickHouseRows, Population):
    # A budget here is time on the clock, and includes the round trips to a much larger history.
    patience = 10

    def completed_expired_to(self, filters: Filters) -> int:
        expired = ClickHouseCoverage(self._store).expired(Filters(instance=filters.instance))
        return expired.get(COMPLETED, 0)

    def nearest(self, budget: Budget, sample: Sample, count: int) -> dict[Selected, Sequence[int]]:
        """All jobs at once, looking ever further back for those that have too few others."""
        found: dict[Selected, Sequence[int]] = {}
        pending, span_ms = sample.jobs, _FIRST_SPAN
        oldest = ClickHouseCoverage(self._store).oldest_finish() or 0
        while pending and not (found and budget.is_spent()):
            others = self._others_near(sample, pending, span_ms, count)
            for job in pending:
                start_ms, keys = (job.time_ms // span_ms - 1) * span_ms, others[job.kind]
                start = bisect_left(keys, self.first_key(start_ms))
                end = bisect_left(keys, self.first_key(job.time_ms + 1))
                if end - start >= count or start_ms <= oldest:
                    found[job] = keys[start:end][::-1][:count]
            pending = [job for job in pending if job not in found]
            span_ms = min(span_ms * _GROWTH, LAST_MS)
        return found

    def _others_near(
        self, sample: Sample, jobs: list[Selected], span_ms: int, count: int
    ) -> defaultdict[Kind, list[int]]:
        """By kind, the last few others before each job, in its span or the one before."""
        where, bind = self.table("jobs").where(sample.others), Bound("near")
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
