"""Unfinished jobs, from the tables `unfinished` and `unfinished_details` and their search index."""

from collections.abc import Sequence

import orjson

from collector.history.page import Page
from collector.history.unfinished import (
    UnfinishedJobs,
    UnfinishedRow,
)
from collector.query.filters import Filters
from collector.store.database import as_json
from collector.store.read.connection import Topic
from collector.store.read.table import SqliteTable
from collector.store.search.searched_tables import UNFINISHED

_RETRYING = """
select queue, sum(iif(status = 'retrying', jobs, (
  select count(*) from unfinished
  where queue = counted.queue and status = 'active' and attempts > 0
)))
from unfinished_totals as counted
where status in ('retrying', 'active') and jobs and {{in_queue}}
group by queue
"""


class SqliteUnfinishedJobs(Topic, UnfinishedJobs):
    @property
    def table(self) -> SqliteTable:
        return SqliteTable(self._connection.db, UNFINISHED)

    def page(self, keys: Sequence[int], limit: int) -> Page[UnfinishedRow]:
        return self._connection.canned("history_unfinished", Filters(), limit, keys=keys)

    def with_kept_ids(self, jobs: Sequence[tuple[str, str]]) -> list[int]:
        sql = """
        select seq from json_each(:jobs) cross join unfinished indexed by unfinished_by_kept_id
          on queue = value ->> 0 and kept_id = value ->> 1
        where kept_id != '' order by seq
        """
        return [seq for (seq,) in self._connection.select(sql, jobs=as_json(jobs))]

    def retrying(self, filters: Filters) -> dict[str, int]:
        rows = self._connection.select(_RETRYING, queue=filters.queue)
        return {queue: jobs for queue, jobs in rows if jobs}

    def problems(self, filters: Filters) -> dict[str, list[str]]:
        sql = """
        select problem, json_group_array(queue) from unfinished_coverage
        where problem is not null and {{in_queue}}
        group by problem
        """
        rows = self._connection.select(sql, queue=filters.queue)
        return {problem: sorted(orjson.loads(queues)) for problem, queues in rows}
