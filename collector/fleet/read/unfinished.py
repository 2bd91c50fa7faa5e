"""Unfinished jobs, from the view `present_unfinished`."""

from collections.abc import Sequence

from collector.fleet.read.keys import KEY_TEXT
from collector.fleet.read.search import Search
from collector.fleet.read.topic import Topic, scope
from collector.fleet.search.searched_tables import UNFINISHED
from collector.history.page import Page
from collector.history.unfinished import (
    UnfinishedJobs,
    UnfinishedRow,
)
from collector.query.filters import Filters


class ClickHouseUnfinishedJobs(Topic, UnfinishedJobs):
    @property
    def table(self) -> Search:
        return Search(self._store, UNFINISHED)

    def page(self, keys: Sequence[int], limit: int) -> Page[UnfinishedRow]:
        return self.table.page(UnfinishedRow.__annotations__, keys, limit)

    def with_kept_ids(self, jobs: Sequence[tuple[str, str]]) -> list[int]:
        queues, ids = (list(set(column)) for column in zip(*jobs, strict=True))
        sql = f"""select {KEY_TEXT} from present_unfinished where kept_id != ''
          and queue in {{queues:Array(String)}} and kept_id in {{ids:Array(String)}} order by seq"""
        return [int(key) for (key,) in self._store.tuples(sql, queues=queues, ids=ids)]

    def retrying(self, filters: Filters) -> dict[str, int]:
        sql = f"""select queue, count() from present_unfinished
        where {scope(filters, "queue")}
          and (status = 'retrying' or status = 'active' and attempts > 0)
        group by queue order by queue"""
        return dict(self._tuples(sql, filters))

    def problems(self, filters: Filters) -> dict[str, list[str]]:
        sql = f"""select unfinished_problem, arraySort(groupUniqArray(queue)) from queues final
        where {scope(filters, "queue")} and unfinished_problem is not null
          and claim global in (select claim from instances)
        group by unfinished_problem order by unfinished_problem"""
        return dict(self._tuples(sql, filters))
