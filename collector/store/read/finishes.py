"""Finishes, from the tables `jobs` and `job_details` and their search index."""

from collections.abc import Sequence
from heapq import nlargest
from typing import Any

import orjson

from collector.history.budget import Budget
from collector.history.finishes import (
    EXPORT_CHARACTERS,
    EXPORT_FIELDS,
    EXPORT_ROWS,
    SLOWEST_WINDOW_SIZE,
    Finishes,
    JobDetail,
)
from collector.history.instances import Instances
from collector.query.filters import Filters
from collector.query.tree import AllOf, Compare, Query
from collector.store.read.connection import Topic
from collector.store.read.table import SqliteTable
from collector.store.search.search import AMONG_KEYS
from collector.store.search.searched_tables import JOBS

_EXPORT = f"""
select {", ".join(EXPORT_FIELDS)}, stacktrace
from (select *, cast(seq as text) as record from job_records) where {AMONG_KEYS} order by seq desc
"""


class SqliteFinishes(Topic, Finishes):
    @property
    def table(self) -> SqliteTable:
        return SqliteTable(self._connection, JOBS)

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

    def _slowest(self, query: Query, newest: list[int], budget: Budget) -> list[int]:
        """Goes back through the matches, asking only for runs longer than those it already has."""
        ranked: list[tuple[int, int]] = []
        keys = newest
        while True:
            durations = self.values(keys, "duration_ms").items()
            timed = [(-1 if ms is None else ms, key) for key, ms in durations]
            ranked = nlargest(SLOWEST_WINDOW_SIZE, ranked + timed)
            if len(keys) < SLOWEST_WINDOW_SIZE or budget.stop or not ranked:
                return [key for _, key in ranked]
            slower = AllOf((query, Compare("duration_ms", "gte", ranked[-1][0] + 1)))
            keys = self.keys(slower, SLOWEST_WINDOW_SIZE, keys[-1], budget)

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
