"""A searched table of the file, as `History` asks it."""

from collections.abc import Iterable, Sequence
from typing import Any

from collector.history.budget import ENDLESS, Budget
from collector.history.page import Page
from collector.history.rows import Table
from collector.query.filters import Filters
from collector.query.tree import Query
from collector.store.read.connection import Connection
from collector.store.search.compiler import column_sql
from collector.store.search.search import AMONG_KEYS, matches
from collector.store.search.searched_tables import SearchedTable

_CANNED = {"jobs": "search", "unfinished": "history_unfinished", "attempts": "history_attempts"}


class SqliteTable(Table):
    def __init__(self, connection: Connection, table: SearchedTable) -> None:
        self._connection = connection
        self._table = table

    def budget(self, seconds: float) -> Budget:
        return Budget(seconds)

    def keys(
        self, query: Query, limit: int, before: int | None = None, budget: Budget = ENDLESS
    ) -> list[int]:
        return list(matches(self._connection.db, self._table, query, limit, before, budget))

    def page(self, keys: Sequence[int], limit: int) -> Page[Any]:
        return self._connection.canned(_CANNED[self._table.name], Filters(), limit, keys=keys)

    def read(
        self, fields: Iterable[str], keys: Sequence[int], data_length: int | None = None
    ) -> dict[int, Any]:
        table = self._table
        columns = {name: column_sql(table, name) for name in fields if name != "instance"}
        if data_length is not None:
            columns["data"] = f"substr(data, 1, {data_length:d})"
        sql = f"""select seq, {", ".join(columns.values())}
        from {table.name} {table.joins if table.details else ""} where {AMONG_KEYS}"""
        found = {seq: row for seq, *row in self._connection.select(sql, keys=list(keys))}
        return {key: dict(zip(columns, found[key], strict=True)) for key in keys if key in found}
