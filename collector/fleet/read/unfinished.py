"""Unfinished jobs, from the view `present_unfinished`."""

from collections.abc import Sequence
from typing import cast

import orjson

from collector.fleet.read.job_details import DETAILS, decoded
from collector.fleet.read.keys import KEY_TEXT
from collector.fleet.read.scope import scope
from collector.fleet.read.search import Search
from collector.fleet.read.topic import Topic
from collector.fleet.search.searched_tables import UNFINISHED
from collector.history.budget import ENDLESS, Budget
from collector.history.page import Page
from collector.history.unfinished import (
    UnfinishedDetail,
    UnfinishedJobs,
    UnfinishedRow,
    dropped_query,
    unfinished_query,
)
from collector.query.filters import Filters
from collector.query.tree import AllOf, AnyOf, OneOf, Query


def _row(data: str = "data") -> str:
    return f"""id, queue, name, status, status_since, created_at, due_at, attempts, max_attempts,
    last_error, worker, trace_id, payload, {data}, deduplication_id, kept_id, count,
    {KEY_TEXT} as key, instance"""


def wanted_jobs(filters: Filters, statuses: tuple[str, ...] | None) -> Query:
    query = unfinished_query(filters, statuses)
    if filters.id is None:
        return query
    return AllOf((query, AnyOf((OneOf("id", (filters.id,)), dropped_query(filters.id)))))


class ClickHouseUnfinishedJobs(Topic, UnfinishedJobs):
    def _search(self) -> Search:
        return Search(self._store, UNFINISHED)

    def page(self, keys: Sequence[int], limit: int) -> Page[UnfinishedRow]:
        return self._search().page(_row(), keys, limit)

    def keys(
        self,
        filters: Filters,
        statuses: tuple[str, ...] | None,
        limit: int,
        before: int | None = None,
        budget: Budget = ENDLESS,
    ) -> list[int]:
        return self._search().keys(wanted_jobs(filters, statuses), limit, before, budget)

    def previews(self, keys: Sequence[int], data_length: int) -> list[UnfinishedRow]:
        columns = _row("leftUTF8(data, {length:UInt32}) as data")
        return list(self._search().rows(columns, keys, length=data_length).values())

    def get(self, key: int) -> UnfinishedDetail | None:
        columns = f"{_row()}, {DETAILS}, dropped_ids, otel_trace_id"
        if not (row := self._search().rows(columns, [key]).get(key)):
            return None
        row["dropped_ids"] = orjson.loads(row["dropped_ids"] or "[]")
        return cast(UnfinishedDetail, decoded(row))

    def with_kept_ids(self, jobs: Sequence[tuple[str, str]]) -> list[int]:
        queues, ids = (list(set(column)) for column in zip(*jobs, strict=True))
        sql = f"""select {KEY_TEXT} from present_unfinished where kept_id != ''
          and queue in {{queues:Array(String)}} and kept_id in {{ids:Array(String)}} order by seq"""
        return [int(key) for (key,) in self._store.tuples(sql, queues=queues, ids=ids)]

    def retrying(self, filters: Filters) -> dict[str, int]:
        where = scope(filters, "queue")
        sql = f"""select queue, count() from present_unfinished
        where {where.sql} and (status = 'retrying' or status = 'active' and attempts > 0)
        group by queue order by queue"""
        return dict(map(tuple, self._store.tuples(sql, **where.values)))

    def problems(self, filters: Filters) -> dict[str, list[str]]:
        where = scope(filters, "queue")
        sql = f"""select unfinished_problem, arraySort(groupUniqArray(queue)) from queues final
        where {where.sql} and unfinished_problem is not null
          and claim global in (select claim from instances)
        group by unfinished_problem order by unfinished_problem"""
        return dict(map(tuple, self._store.tuples(sql, **where.values)))
