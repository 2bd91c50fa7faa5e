"""Reading a list a page at a time."""

from typing import Any

from collector.fleet.connection import ClickHouse
from collector.history.page import Page


def page(store: ClickHouse, sql: str, limit: int, offset: int, /, **values: object) -> Page[Any]:
    """A page of an ordered select's rows."""
    sql += " limit {limit:UInt64} offset {offset:UInt64}"
    # One row beyond the page tells whether another page follows.
    rows = store.rows(sql, limit=limit + 1, offset=offset, **values)
    return Page(rows[:limit], has_more=len(rows) > limit)
