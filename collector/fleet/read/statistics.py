"""Statistics, from the projections of `jobs`. They expire together with the rows."""

from collections.abc import Mapping
from typing import Any, cast

from collector.core.clock import HOUR
from collector.fleet.read import queue_series
from collector.fleet.read.error_groups import ids_of
from collector.fleet.read.topic import Topic
from collector.fleet.read.totals import timeline, totals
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
from collector.model.record import FAILED
from collector.query.filters import Filters

_STEPS = 180  # About so many, as in the canned query `timeseries`.
_FAILED = f"sumIf(seen, state = '{FAILED}')"
_STEP_FIGURES = (
    *("seen", "with_error", "run_count", "run_sum", "run_max"),
    *("wait_count", "wait_sum", "wait_max"),
)
_PER_STEP = f"""
select step, sum(seen) - failed as completed, {_FAILED} as failed,
  sum(with_error) - failed as recovered,
  intDivOrNull(sum(run_sum), sum(run_count)) as duration_avg_ms, max(run_max) as duration_max_ms,
  intDivOrNull(sum(wait_sum), sum(wait_count)) as wait_avg_ms, max(wait_max) as wait_max_ms
"""
_EMPTY_STEP = dict.fromkeys(("completed", "failed", "recovered"), 0) | dict.fromkeys(
    ("duration_avg_ms", "duration_max_ms", "wait_avg_ms", "wait_max_ms")
)
_DURATION_FIGURES = ("seen", "run_max", "run_buckets", "wait_max", "wait_buckets")
_TIMES = """sumMap(run_buckets) as durations, max(run_max) as longest_duration,
  sumMap(wait_buckets) as waits, max(wait_max) as longest_wait"""
_PER_NAME = f"select queue, name, sum(seen) as count, {_FAILED} as failed, {_TIMES}"


class ClickHouseStatistics(Topic, Statistics):
    def job_names(self, filters: Filters, limit: int, offset: int = 0) -> Page[NameCount]:
        counts = totals("jobs", filters, ("name", "queue", "state"), ("seen",))
        sql = f"select name, queue, state, seen as count from ({counts.sql})"
        sql += " order by count desc, name, queue, state"
        return self._page(sql, limit, offset, **counts.values)

    def finishes_per_step(self, filters: Filters, step_ms: int | None = None) -> list[FinishStep]:
        return self._finishes(filters, timeline(self._store, filters, step_ms, _STEPS))

    def timeseries(self, filters: Filters, step_ms: int | None = None) -> Page[Step]:
        steps = timeline(self._store, filters, step_ms, _STEPS)
        times = {} if filters.error_group else self._p95(filters, "step", steps.step_ms)
        rows = self._finishes(filters, steps)
        series = queue_series.per_step(self._store, filters, steps)
        filled = [
            {**row, **times.get(row["time_ms"], QueueTimes())._asdict(), **figures}
            for row, figures in zip(rows, series, strict=True)
        ]
        return Page(cast(list[Step], filled))

    def _finishes(self, filters: Filters, steps: Timeline) -> list[FinishStep]:
        groups = ids_of(self._store, filters.error_group)
        sums = totals(
            "jobs", filters, ("state",), _STEP_FIGURES, step_ms=steps.step_ms, groups=groups
        )
        rows = self._store.rows(f"{_PER_STEP} from ({sums.sql}) group by step", **sums.values)
        found = {row.pop("step"): row for row in rows}
        filled = [
            {"time_ms": time_ms, "step_ms": steps.step_ms, **found.get(time_ms, _EMPTY_STEP)}
            for time_ms in range(*steps)
        ]
        return cast(list[FinishStep], filled)

    def durations(self, filters: Filters, limit: int, offset: int = 0) -> Page[Durations]:
        sums = totals("jobs", filters, ("queue", "name", "state"), _DURATION_FIGURES)
        sql = f"{_PER_NAME} from ({sums.sql}) group by queue, name order by count desc, queue, name"
        found = self._page(sql, limit, offset, **sums.values)
        for row in found.rows:
            for kind in ("duration", "wait"):
                row.update(_times(kind, row.pop(f"{kind}s"), row.pop(f"longest_{kind}")))
        return found

    def per_queue(self, filters: Filters, step_ms: int = HOUR) -> dict[str, QueueCount]:
        counts = totals("jobs", filters, ("queue", "state"), ("seen",))
        sql = f"select queue, sum(seen), {_FAILED} from ({counts.sql}) group by queue"
        rows = self._store.tuples(sql, **counts.values)
        return {queue: QueueCount(finished, failed) for queue, finished, failed in rows}

    def times_per_queue(self, filters: Filters) -> dict[str, QueueTimes]:
        return self._p95(filters, "queue")

    def _p95(self, filters: Filters, key: str, step_ms: int | None = None) -> dict[Any, QueueTimes]:
        keys = ("state",) if step_ms else (key,)
        sums = totals("jobs", filters, keys, _DURATION_FIGURES, step_ms=step_ms)
        sql = f"select {key}, {_TIMES} from ({sums.sql}) group by {key}"
        return {
            value: QueueTimes(_percentiles(runs, run)[1], _percentiles(waits, wait)[1])
            for value, runs, run, waits, wait in self._store.tuples(sql, **sums.values)
        }


def _percentiles(buckets: Mapping[int, int], longest: int | None) -> list[int | None]:
    if sum(buckets.values()) < len(histogram.FIRSTS):  # So few are quicker as samples.
        stored = b"".join(bytes([histogram.bucket(ms)]) * n for ms, n in buckets.items() if ms >= 0)
    else:
        stored = histogram.of_counts([buckets.get(least, 0) for least in histogram.FIRSTS])
    return usual_percentiles(stored, longest)


def _times(kind: str, buckets: Mapping[int, int], longest: int | None) -> dict[str, Any]:
    names = (f"{kind}_{figure}_ms" for figure in ("p50", "p95", "p99", "max"))
    return dict(zip(names, [*_percentiles(buckets, longest), longest], strict=True))
