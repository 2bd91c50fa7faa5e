"""Schedulers, from the view `present_schedulers`."""

import orjson

from collector.fleet.read.scope import scope
from collector.fleet.read.topic import Topic
from collector.history.page import Page
from collector.history.schedulers import SchedulerRow, Schedulers
from collector.query.filters import Filters

_SEARCH = """
select queue, scheduler_id, name, pattern, every_ms, tz, status, next_run_at, last_run_at,
  last_state, nullIf(problem, '') as problem, removed_at, recent_runs, instance
from present_schedulers
where (empty({statuses:Array(String)}) or has({statuses:Array(String)}, status))
"""
_ORDER = """
order by status != 'overdue', status != 'ok', status, removed_at desc, queue, scheduler_id, instance
"""


class ClickHouseSchedulers(Topic, Schedulers):
    def search(
        self, filters: Filters, limit: int, offset: int = 0, statuses: tuple[str, ...] | None = None
    ) -> Page[SchedulerRow]:
        chosen = scope(filters, "queue", "name")
        sql = f"{_SEARCH} and {chosen.sql} {_ORDER}"
        found = self._page(sql, limit, offset, statuses=list(statuses or ()), **chosen.values)
        for row in found.rows:
            row["recent_runs"] = orjson.loads(row["recent_runs"])
        return found
