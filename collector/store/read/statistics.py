"""Statistics, from the table `totals`, and from the rows at the edges of a time range."""

from collector.core.clock import HOUR
from collector.history.page import Page
from collector.history.statistics import Durations, NameCount, QueueCount, Statistics, Step
from collector.query.filters import Filters
from collector.store.read.connection import Connection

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


class SqliteStatistics(Statistics):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def job_names(self, filters: Filters, limit: int, offset: int = 0) -> Page[NameCount]:
        return self._connection.canned("job_names", filters, limit, offset=offset)

    def timeseries(self, filters: Filters, step_ms: int | None = None) -> Page[Step]:
        return self._connection.canned("timeseries", filters, step_ms=step_ms)

    def durations(self, filters: Filters, limit: int, offset: int = 0) -> Page[Durations]:
        return self._connection.canned("durations", filters, limit, offset=offset)

    def per_queue(self, filters: Filters, step_ms: int = HOUR) -> dict[str, QueueCount]:
        rows = self._connection.select(_PER_QUEUE, step_ms=step_ms, **vars(filters))
        return {queue: QueueCount(finished, failed) for queue, finished, failed in rows}
