"""Statistics, from the table `totals`, and from the rows at the edges of a time range."""

from collections.abc import Sequence
from typing import Any, cast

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
from collector.model.record import PAYLOAD_KEPT
from collector.query.filters import Filters
from collector.store.read.connection import Topic
from collector.store.search.compiler import column_sql
from collector.store.search.searched_tables import JOBS

_COUNTS = f"""
with parts as materialized (
  select
    {{{{part_columns}}}}
  from json_each(iif(
    :step_ms is null, stored_parts(:since_ms, :until_ms), seen_parts(:since_ms, :until_ms, :step_ms)
  ))
),
counts as (
  select queue, name, state, seen, stored, with_payload
  {{{{from_totals}}}} iif(:name is null and not :by_name, 'error', 'name')
  union all
  select queue, name, state, 1, 1, payload in {PAYLOAD_KEPT}
  {{{{from_rows}}}}
)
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
_FAILED_ATTEMPTS = """
with steps (step_ms) as (select 3600000),
{{attempt_counts}}
select coalesce(sum(attempts), 0) from attempt_counts
"""
_RETRYING = """
select queue, sum(iif(status = 'retrying', jobs, (
  select count(*) from unfinished
  where queue = counted.queue and status = 'active' and attempts > 0
)))
from unfinished_totals as counted
where status in ('retrying', 'active') and jobs and {{in_queue}}
group by queue
"""


class SqliteStatistics(Topic, Statistics):
    def stored(self, filters: Filters, by: Sequence[str]) -> Sequence[Sequence[Any]]:
        columns = ", ".join(column_sql(JOBS, name) for name in by)
        sql = f"""{_COUNTS} select {columns}, sum(stored), sum(with_payload) from counts
        where stored > 0 group by {columns}"""
        found = self._connection.select(sql, step_ms=None, by_name="name" in by, **vars(filters))
        return found.fetchall()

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
        sql = f"""{_COUNTS} select queue, sum(seen), sum(iif(state = 'Failed', seen, 0))
        from counts group by queue"""
        rows = self._connection.select(sql, step_ms=step_ms, by_name=False, **vars(filters))
        return {queue: QueueCount(finished, failed) for queue, finished, failed in rows}

    def failed_attempts(self, filters: Filters) -> int:
        return int(self._connection.select(_FAILED_ATTEMPTS, **vars(filters)).fetchone()[0])

    def retrying(self, filters: Filters) -> dict[str, int]:
        rows = self._connection.select(_RETRYING, queue=filters.queue)
        return {queue: jobs for queue, jobs in rows if jobs}

    def times_per_queue(self, filters: Filters) -> dict[str, QueueTimes]:
        rows = self._connection.select(_TIMES_PER_QUEUE, **vars(filters))
        return {queue: QueueTimes(*times) for queue, *times in rows}
