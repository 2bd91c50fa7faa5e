"""Schedulers, from the view `present_schedulers`."""

import orjson

from collector.fleet.read.topic import Topic, scope
from collector.history.page import Page
from collector.history.schedulers import SchedulerRow, Schedulers
from collector.query.filters import Filters

# Two collectors of one queue both list its schedulers. Both are shown only while they disagree.
_SEARCH = """
select queue, scheduler_id, name, pattern, every_ms, tz, status, next_run_at, last_run_at,
  last_state, nullIf(problem, '') as problem, removed_at, recent_runs, instance
from {} where empty(:statuses) or has(:statuses, status)
qualify 1 = row_number() over (
  partition by source, queue, scheduler_id, status order by last_run_at desc, instance
)
order by status != 'overdue', status != 'ok', status, removed_at desc, queue, scheduler_id, instance
"""


class ClickHouseSchedulers(Topic, Schedulers):
    def search(
        self, filters: Filters, limit: int, offset: int = 0, statuses: tuple[str, ...] | None = None
    ) -> Page[SchedulerRow]:
        chosen = f"present_schedulers where {scope(filters, 'queue', 'name')}"
        sql = _SEARCH.format(self._by_source(chosen))
        found = self._page(sql, filters, limit, offset=offset, statuses=statuses or ())
        for row in found.rows:
            row["recent_runs"] = orjson.loads(row["recent_runs"])
        return found
