"""Statistics, from the projections of `jobs`. They expire together with the rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from collector.core.clock import HOUR
from collector.fleet.read.queue_series import QueueSeries
from collector.fleet.read.topic import scope
from collector.fleet.read.totals import WithTimes, totals
from collector.history.page import Page
from collector.history.statistics import (
    Durations,
    FinishStep,
    NameCount,
    QueueCount,
    QueueTimes,
    Statistics,
    Step,
    usual_percentiles,
)
from collector.history.time_ranges import Timeline
from collector.model import histogram
from collector.query.filters import Filters

_STEPS = 180  # About so many, as in the canned query `timeseries`.
_SUMS = ("seen", "failed", "with_error", "run_count", "run_sum", "wait_count", "wait_sum")
_LONGEST, _BUCKETS = ("run_max", "wait_max"), ("run_buckets", "wait_buckets")
_PER_STEP = """
select step as time_ms, :step_ms as step_ms, seen - failed as completed, failed,
  with_error - failed as recovered,
  intDivOrNull(run_sum, run_count) as duration_avg_ms, run_max as duration_max_ms,
  intDivOrNull(wait_sum, wait_count) as wait_avg_ms, wait_max as wait_max_ms {buckets}
from (
  select * from ({totals}) where step < :end_ms
  order by step with fill from :first_ms to :end_ms step :step_ms
)
"""


class ClickHouseStatistics(WithTimes, Statistics):
    def stored(self, filters: Filters, by: Sequence[str]) -> Sequence[Sequence[Any]]:
        return self._tuples(totals("jobs", filters, by, ("seen", "with_payload")), filters)

    def job_names(self, filters: Filters, limit: int, offset: int = 0) -> Page[NameCount]:
        counts = totals("jobs", filters, ("name", "queue", "state"), ("seen",))
        sql = f"select name, queue, state, seen as count from ({counts})"
        sql += " order by count desc, name, queue, state"
        return self._page(sql, filters, limit, offset=offset)

    def finishes_per_step(self, filters: Filters, step_ms: int | None = None) -> list[FinishStep]:
        return self._per_step(filters, self._timeline(filters, step_ms, _STEPS))

    def timeseries(self, filters: Filters, step_ms: int | None = None) -> Page[Step]:
        steps = self._timeline(filters, step_ms, _STEPS)
        rows = self._per_step(filters, steps, () if filters.error_group else _BUCKETS)
        for row, depths in zip(rows, QueueSeries(self._store).of(filters, steps), strict=True):
            runs, waits = (row.pop(name, {}) for name in _BUCKETS)
            row |= _p95(runs, waits, row["duration_max_ms"], row["wait_max_ms"])._asdict() | depths
        return Page(rows)

    def _per_step(
        self, filters: Filters, steps: Timeline, buckets: Sequence[str] = ()
    ) -> list[Any]:
        first_ms, end_ms, step_ms = steps
        groups = self.actions.selected_by(filters.error_group)
        sums = totals("jobs", filters, (), (*_SUMS, *_LONGEST, *buckets), step_ms, groups)
        sql = _PER_STEP.format(totals=sums, buckets="".join(f", {name}" for name in buckets))
        times = {"first_ms": first_ms, "end_ms": end_ms, "step_ms": step_ms}
        return self._rows(sql, filters, groups=groups, **times) if first_ms < end_ms else []

    def durations(self, filters: Filters, limit: int, offset: int = 0) -> Page[Durations]:
        sums = totals("jobs", filters, ("queue", "name"), ("seen", "failed", *_BUCKETS, *_LONGEST))
        sql = f"select queue, name, seen as count, * except (queue, name, seen) from ({sums})"
        found = self._page(f"{sql} order by count desc, queue, name", filters, limit, offset=offset)
        for row in found.rows:
            for kind, buckets, most in zip(("duration", "wait"), _BUCKETS, _LONGEST, strict=True):
                figures = (*_percentiles(row.pop(buckets), row[most]), row.pop(most))
                names = (f"{kind}_{figure}_ms" for figure in ("p50", "p95", "p99", "max"))
                row.update(zip(names, figures, strict=True))
        return found

    def per_queue(self, filters: Filters, step_ms: int = HOUR) -> dict[str, QueueCount]:
        rows = self._tuples(totals("jobs", filters, ("queue",), ("seen", "failed")), filters)
        return {queue: QueueCount(*counts) for queue, *counts in rows}

    def failed_attempts(self, filters: Filters) -> int:
        return sum(n for (n,) in self._tuples(totals("attempts", filters, (), ("seen",)), filters))

    def retrying(self, filters: Filters) -> dict[str, int]:
        sql = f"""select queue, count() from present_unfinished
        where {scope(filters, "queue")}
          and (status = 'retrying' or status = 'active' and attempts > 0)
        group by queue order by queue"""
        return dict(self._tuples(sql, filters))

    def times_per_queue(self, filters: Filters) -> dict[str, QueueTimes]:
        rows = self._tuples(totals("jobs", filters, ("queue",), (*_BUCKETS, *_LONGEST)), filters)
        return {queue: _p95(*times) for queue, *times in rows}


def _p95(runs: Any, waits: Any, longest_run: int | None, longest_wait: int | None) -> QueueTimes:
    return QueueTimes(_percentiles(runs, longest_run)[1], _percentiles(waits, longest_wait)[1])


def _percentiles(buckets: Mapping[int, int], longest: int | None) -> list[int | None]:
    if sum(buckets.values()) < len(histogram.FIRSTS):  # So few are quicker as samples.
        stored = b"".join(bytes([histogram.bucket(ms)]) * n for ms, n in buckets.items() if ms >= 0)
    else:
        stored = histogram.of_counts([buckets.get(least, 0) for least in histogram.FIRSTS])
    return usual_percentiles(stored, longest)
