"""A search in the console: the shared filters, and Datasette's filters on any other column."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from datasette.filters import Filters as ColumnFilters

from collector.history import search
from collector.history.database import as_json
from collector.history.filters import PARAMETERS, FilterError, Filters
from collector.history.search import Pause, key_range
from datasette_plugins.console.address import Address

AMONG = "seq in (select value from json_each(:keys))"
_SPARSE_BATCH = 32
_SLICES = 64


@dataclass(frozen=True)
class Search:
    filters: Filters
    columns: list[tuple[str, str]] = field(default_factory=list)

    @classmethod
    def at(cls, here: Address) -> "Search":
        columns = [pair for pair in here.pairs if pair[0] not in PARAMETERS and pair[0][:1] != "_"]
        return cls(here.filters(), columns)

    def newest(self, db: sqlite3.Connection, limit: int) -> list[int]:
        return list(self.matches(db, limit, None, lambda: None))

    def matches(
        self, db: sqlite3.Connection, limit: int, before: int | None, pause: Pause
    ) -> Iterator[int]:
        """The keys of the newest matches, each as soon as it is found."""
        if not self.columns:
            return search.matches(db, self.filters, limit, before, pause)
        columns = _Columns(db, self.columns, pause)
        if replace(self.filters, since_ms=None, until_ms=None).is_empty():
            return columns.between(*key_range(self.filters, before), limit)
        return islice(self._in_turns(db, columns, limit, before, pause), limit)

    def _in_turns(
        self,
        db: sqlite3.Connection,
        columns: "_Columns",
        most: int,
        before: int | None,
        pause: Pause,
    ) -> Iterator[int]:
        """Columns have no index, so the two kinds of filter take turns in skipping ahead."""
        batch = most
        while keys := list(search.matches(db, self.filters, batch, before, pause)):
            hits = columns.among(keys)
            yield from hits
            if len(keys) < batch:
                return
            candidate = next(columns.between(*key_range(self.filters, keys[-1]), 1), None)
            if candidate is None:
                return
            before = candidate + 1
            batch = most if len(hits) * _SPARSE_BATCH > batch else _SPARSE_BATCH
            pause()


class _Columns:
    """The rows that Datasette's column filters let through."""

    def __init__(self, db: sqlite3.Connection, pairs: list[tuple[str, str]], pause: Pause) -> None:
        self._db = db
        self._pause = pause
        known = [column[1] for column in db.execute("pragma table_info(jobs)")]
        filters = ColumnFilters(pairs)
        lookups = [key for key, *_ in filters.lookups()]
        for column, lookup, _ in filters.selections():
            if column not in known or lookup not in lookups:
                raise FilterError(
                    f"{column[:80]!r} is no filter. Use {', '.join(PARAMETERS)} "
                    "or a column of the jobs table."
                )
        try:
            conditions, self._values = filters.build_where_clauses("jobs")
        except ValueError as error:
            raise _malformed(error) from None
        self._where = " and ".join(conditions)
        self._select("false", 0)  # Reports a malformed filter even if there is no row to try.
        self._oldest, self._newest = db.execute(
            "select coalesce((select min(seq) from jobs), 0),"
            " coalesce((select max(seq) from jobs), 0)"
        ).fetchone()

    def among(self, keys: list[int]) -> list[int]:
        return self._select(AMONG, len(keys), keys=as_json(keys))

    def between(self, low: int, high: int, limit: int) -> Iterator[int]:
        """A slice of the history at a time, since this may have to read every row."""
        width = (self._newest - self._oldest) // _SLICES + 1
        low, high = max(low, self._oldest), min(high, self._newest + 1)
        while low < high:
            start = max(low, high - width)
            keys = self._select("seq >= :low and seq < :high", limit, low=start, high=high)
            yield from keys
            limit, high = limit - len(keys), start
            if not limit:
                return
            self._pause()

    def _select(self, condition: str, limit: int, **values: Any) -> list[int]:
        sql = f"select seq from jobs where {self._where} and {condition} order by seq desc limit :n"
        try:
            return [seq for (seq,) in self._db.execute(sql, self._values | values | {"n": limit})]
        except sqlite3.Error as error:
            # Any other code is about the file or the time limit.
            if getattr(error, "sqlite_errorcode", None) not in (None, sqlite3.SQLITE_ERROR):
                raise
            raise _malformed(error) from None


def _malformed(error: Exception) -> FilterError:
    return FilterError(f"A column filter's value is malformed: {error}.")
