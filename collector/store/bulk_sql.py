"""Moving many rows with each statement, for the paths that every finish takes.

Python's sqlite3 gives up the GIL at every row, which repair and the scan share with the reader.
sqlite-utils' `insert_all` is about half as fast here, so it serves only the small tables.
"""

import sqlite3
from collections.abc import Callable, Sequence
from functools import reduce
from operator import iconcat
from typing import Any, TypeVar

import orjson

# More is no faster, and a cached statement keeps its program and its last values in memory.
_MAX_ROWS = 16

T = TypeVar("T")


def insert_rows(
    db: sqlite3.Connection, head: str, rows: Sequence[Sequence[Any]], tail: str = ""
) -> None:
    """Run `head values (…), (…) tail` over all rows."""
    start = 0
    while start < len(rows):
        width = len(rows[0])
        # Powers of two, so that the statement cache holds every size.
        count = 1 << (min(len(rows) - start, _MAX_ROWS).bit_length() - 1)
        marks = ",".join([f"({','.join('?' * width)})"] * count)
        values: list[Any] = reduce(iconcat, rows[start : start + count], [])
        db.execute(f"{head} values {marks} {tail}", values)
        start += count


def select_rows(
    db: sqlite3.Connection, columns: str, source: str, /, *values: Any, **named: Any
) -> list[Any]:
    """The rows of `select columns from source`, as lists, fetched in one step."""
    sql = f"select json_group_array(json_array({columns})) from {source}"
    rows: list[Any] = orjson.loads(db.execute(sql, named or values).fetchone()[0])
    return rows


def not_found(
    db: sqlite3.Connection, items: list[T], values: Callable[[T], object], lookup: str
) -> list[T]:
    """The items for which a query finds no row. `value` there is a JSON array of their values."""
    given = orjson.dumps(list(map(values, items))).decode()
    found = {place for (place,) in select_rows(db, "key", f"json_each(?) {lookup}", given)}
    return [item for place, item in enumerate(items) if place not in found]
