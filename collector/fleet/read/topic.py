"""The base of the classes that answer one topic of `History` from ClickHouse."""

from typing import Any

from collector.fleet.connection import ClickHouse
from collector.history.page import Page


class Topic:
    def __init__(self, store: ClickHouse) -> None:
        self._store = store

    def _page(self, sql: str, limit: int, offset: int, /, **values: object) -> Page[Any]:
        """A page of an ordered select's rows."""
        sql += " limit {limit:UInt64} offset {offset:UInt64}"
        return Page.of(self._store.rows(sql, limit=limit + 1, offset=offset, **values), limit)
