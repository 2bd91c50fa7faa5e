"""A searched table of the file, as `History` asks it."""

import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any

from collector.history.budget import ENDLESS, Budget
from collector.history.table import Table
from collector.query.tree import Query
from collector.store.database import as_json
from collector.store.search.compiler import column_sql
from collector.store.search.search import AMONG_KEYS, matches
from collector.store.search.searched_tables import SearchedTable


class SqliteTable(Table):
    def __init__(self, db: sqlite3.Connection, table: SearchedTable) -> None:
        self._db = db
        self._table = table

    def budget(self, seconds: float) -> Budget:
        return Budget(seconds)

    def keys(
        self, query: Query, limit: int, before: int | None = None, budget: Budget = ENDLESS
    ) -> list[int]:
        return list(matches(self._db, self._table, query, limit, before, budget))

    def read(
        self, fields: Iterable[str], keys: Sequence[int], data_length: int | None = None
    ) -> dict[int, Any]:
        table = self._table
        columns = {name: column_sql(table, name) for name in fields if name != "instance"}
        if data_length is not None:
            columns["data"] = f"substr(data, 1, {data_length:d})"
        sql = f"""select seq, {", ".join(columns.values())}
        from {table.name} {table.joins if table.details else ""} where {AMONG_KEYS}"""
        found = {seq: row for seq, *row in self._db.execute(sql, {"keys": as_json(list(keys))})}
        return {key: dict(zip(columns, found[key], strict=True)) for key in keys if key in found}
