"""Statistics, from the table `totals`, and from the rows at the edges of a time range."""

from typing import cast

from collector.core.clock import HOUR
from collector.history.page import Page
from collector.history.statistics import (
    Durations,
    FinishStep,
    NameCount,
    QueueCount,
    QueueTimes,
    Statistics,
    Step,
)
from collector.query.filters import Filters
from collector.store.read.connection import Topic

_PER_QUEUE = """
with parts as materialized (
  select
    {{part_columns}}
  from json_each(seen_parts(:since_ms, :until_ms, :step_ms))
),
counts as (
  select queue, state, seen
  {{from_totals}} iif(:name is null, 'error', 'name')
  union all
  select queue, state, 1
  {{from_rows}}
)
select queue, sum(seen), sum(iif(state = 'Failed', seen, 0)) from counts group by queue
"""
_FINISHES_PER_STEP = """
with recursive {{finishes_per_step}}
select * from finishes_per_step order by time_ms
"""
_TIMES_PER_QUEUE = """
with {{times}}
select queue, {{p95}}
from times group by queue
"""


class SqliteStatistics(Topic, Statistics):
    def job_names(self, filters: Filters, limit: int, offset: int = 0) -> Page[NameCount]:
        return self._connection.canned("job_names", filters, limit, offset=offset)

    def finishes_per_step(self, filters: Filters, step_ms: int | None = None) -> list[FinishStep]:
        rows = self._connection.select(_FINISHES_PER_STEP, step_ms=step_ms, **vars(filters))
        return [cast(FinishStep, dict(row)) for row in rows]

    def timeseries(self, filters: Filters, step_ms: int | None = None) -> Page[Step]:
        return self._connection.canned("timeseries", filters, step_ms=step_ms)

    def durations(self, filters: Filters, limit: int, offset: int = 0) -> Page[Durations]:
        return self._connection.canned("durations", filters, limit, offset=offset)

    def per_queue(self, filters: Filters, step_ms: int = HOUR) -> dict[str, QueueCount]:
        rows = self._connection.select(_PER_QUEUE, step_ms=step_ms, **vars(filters))
        return {queue: QueueCount(finished, failed) for queue, finished, failed in rows}

    def times_per_queue(self, filters: Filters) -> dict[str, QueueTimes]:
        rows = self._connection.select(_TIMES_PER_QUEUE, **vars(filters))
        return {queue: QueueTimes(*times) for queue, *times in rows}
