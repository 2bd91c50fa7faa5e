"""Finishes, from the tables `jobs` and `job_details` and their search index."""

from collections.abc import Sequence
from heapq import nlargest
from typing import Any, cast

import orjson

from collector.history.budget import ENDLESS, Budget
from collector.history.finishes import (
    EXPORT_CHARACTERS,
    EXPORT_FIELDS,
    EXPORT_ROWS,
    SLOWEST_WINDOW_SIZE,
    WINDOW_SIZE,
    Finishes,
    JobDetail,
    Preview,
    ResultWindow,
    SearchRow,
)
from collector.history.instances import Instances
from collector.history.page import Page
from collector.query.filters import Filters
from collector.query.tree import AllOf, Compare, Query
from collector.store.read.budget import finishes_within
from collector.store.read.connection import Topic
from collector.store.search.compiler import column_sql
from collector.store.search.search import AMONG_KEYS
from collector.store.search.searched_tables import JOBS

_PREVIEWS = f"""
select {{{{search_row}}}}, stalls, errored, resolved_at, substr(data, 1, :length) as data
from jobs join job_details using (seq) where {AMONG_KEYS}
"""
_EXPORT = f"""
select {", ".join(EXPORT_FIELDS)}, stacktrace
from (select *, cast(seq as text) as record from job_records) where {AMONG_KEYS} order by seq desc
"""


class SqliteFinishes(Topic, Finishes):
    def page(self, keys: Sequence[int], limit: int) -> Page[SearchRow]:
        return self._connection.canned("search", Filters(), limit, keys=keys)

    def get(
        self,
        id: str | None,
        queues: tuple[str, ...] | None = None,
        record: int | None = None,
        instance: Instances = None,
    ) -> JobDetail | None:
        if id is None:
            sql = "select (select id from jobs where seq = :record)"
            (id,) = self._connection.select(sql, record=record).fetchone()
        found = self._connection.canned("job", Filters(queue=queues, id=id), record=record)
        return next((row | {"redacted": bool(row["redacted"])} for row in found.rows), None)

    def fields(self) -> list[str]:
        return [column["name"] for column in self._connection.select("pragma table_info(jobs)")]

    def keys(
        self, query: Query, limit: int, before: int | None = None, budget: Budget = ENDLESS
    ) -> list[int]:
        return list(finishes_within(budget, self._connection.db, query, limit, before)[0])

    def newest_window(self, query: Query, before: int | None, seconds: float) -> ResultWindow:
        keys = self.keys(query, WINDOW_SIZE + 1, before, budget := Budget(seconds))
        return ResultWindow.of_newest(keys, budget.stop)

    def slowest_window(self, query: Query, seconds: float) -> ResultWindow:
        """Goes back through the matches, asking only for runs longer than those it already has."""
        db, budget = self._connection.db, Budget(seconds)
        first = self.newest_window(query, None, seconds)
        if first.covers == "all" or first.is_partial:
            return first
        ranked: list[tuple[int, int]] = []
        keys, is_whole = first.keys, True
        while is_whole:
            durations = self.values(keys, "duration_ms").items()
            timed = [(-1 if ms is None else ms, key) for key, ms in durations]
            ranked = nlargest(SLOWEST_WINDOW_SIZE, ranked + timed)
            if len(keys) < SLOWEST_WINDOW_SIZE or not ranked:
                break
            slower = AllOf((query, Compare("duration_ms", "gte", ranked[-1][0] + 1)))
            found, is_whole = finishes_within(budget, db, slower, SLOWEST_WINDOW_SIZE, keys[-1])
            keys = list(found)
        return ResultWindow([key for _, key in ranked], "slowest", is_partial=not is_whole)

    def values(self, keys: Sequence[int], field: str) -> dict[int, Any]:
        sql = f"select seq, {column_sql(JOBS, field)} from jobs where {AMONG_KEYS}"
        return dict(map(tuple, self._connection.select(sql, keys=keys)))

    def previews(self, keys: Sequence[int], data_length: int) -> list[Preview]:
        found = self._connection.select(_PREVIEWS, keys=keys, length=data_length)
        rows = {int(row["record"]): cast(Preview, dict(row)) for row in found}
        return [rows[key] for key in keys if key in rows]

    def export(
        self, keys: Sequence[int], with_stacks: bool = False
    ) -> tuple[list[dict[str, Any]], Sequence[int]]:
        rows = []
        size = 0
        for row in self._connection.select(_EXPORT, keys=keys[:EXPORT_ROWS]):
            rows.append(dict(row))
            stacks = rows[-1].pop("stacktrace") or "[]"
            if with_stacks:
                rows[-1]["stacktrace"] = orjson.loads(stacks)
            size += len(row["data"] or "") + len(row["result"] or "") + len(stacks)
            if size > EXPORT_CHARACTERS:
                return rows, keys[keys.index(int(row["record"])) + 1 :]
        return rows, keys[EXPORT_ROWS:]
