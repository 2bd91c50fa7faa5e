"""The matches that one view of the jobs table covers, so that its cost follows the page."""

import sqlite3
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from datasette.filters import Filters as ColumnFilters

from collector.history.database import as_json
from collector.history.filters import PARAMETERS, FilterError, Filters
from collector.history.schema import LAST_MS, first_seq
from collector.history.search import newest
from datasette_plugins.console.address import Address

SIZE = 1000
AMONG = "seq in (select value from json_each(:keys))"
_BETWEEN = "seq >= :low and seq < :high"
_SPARSE_BATCH = 32
_NARROW_TO = 200


class Window(NamedTuple):
    keys: list[int]
    # `all` of the matches, or only the `newest` or the `slowest`.
    covers: str


@dataclass(frozen=True)
class Search:
    """The search parameters, and Datasette's filters on any other column."""

    filters: Filters
    columns: list[tuple[str, str]] = field(default_factory=list)

    @classmethod
    def at(cls, here: Address) -> "Search":
        columns = [pair for pair in here.pairs if pair[0] not in PARAMETERS and pair[0][:1] != "_"]
        return cls(here.filters(), columns)

    def newest(self, db: sqlite3.Connection, limit: int, before: int | None = None) -> list[int]:
        if not self.columns:
            return newest(db, self.filters, limit, before)
        where, values = self._column_conditions(db)
        values["low"] = first_seq(self.filters.since_ms or 0)
        high = first_seq(LAST_MS if self.filters.until_ms is None else self.filters.until_ms)

        def select(condition: str, count: int, **more: Any) -> list[int]:
            sql = f"select seq from jobs where {where} and {condition} order by seq desc limit :n"
            try:
                return [seq for (seq,) in db.execute(sql, values | more | {"n": count})]
            except sqlite3.Error as error:
                # Any other code is about the file or the time limit.
                if getattr(error, "sqlite_errorcode", None) not in (None, sqlite3.SQLITE_ERROR):
                    raise
                raise _malformed(error) from None

        if replace(self.filters, since_ms=None, until_ms=None).is_empty():
            return select(_BETWEEN, limit, high=before or high)
        # Columns have no index, so the two kinds of filter take turns in skipping ahead.
        found: list[int] = []
        batch = limit
        while keys := newest(db, self.filters, batch, before):
            hits = select(AMONG, batch, keys=as_json(keys))
            found += hits
            if len(keys) < batch or len(found) >= limit:
                break
            if not (candidate := select(_BETWEEN, 1, high=keys[-1])):
                break
            before = candidate[0] + 1
            batch = limit if len(hits) * _SPARSE_BATCH > batch else _SPARSE_BATCH
        return found[:limit]

    def _column_conditions(self, db: sqlite3.Connection) -> tuple[str, dict[str, Any]]:
        known = [column[1] for column in db.execute("pragma table_info(jobs)")]
        filters = ColumnFilters(self.columns)
        lookups = [key for key, *_ in filters.lookups()]
        for column, lookup, _ in filters.selections():
            if column not in known or lookup not in lookups:
                raise FilterError(
                    f"{column[:80]!r} is no filter. Use {', '.join(PARAMETERS)} "
                    "or a column of the jobs table."
                )
        try:
            conditions, values = filters.build_where_clauses("jobs")
        except ValueError as error:
            raise _malformed(error) from None
        return " and ".join(conditions), values

    def window(self, db: sqlite3.Connection, before: int | None = None) -> Window:
        return _window(self.newest(db, SIZE + 1, before))

    def slowest(self, db: sqlite3.Connection) -> Window:
        """The slowest of all matches: raise the least duration until those left fit the window."""
        window = self.window(db)
        covers, least = "all", -1
        while window.covers != "all":
            sql = f"select seq, duration_ms from jobs where {AMONG} and duration_ms is not null"
            durations = dict(map(tuple, db.execute(sql, {"keys": as_json(window.keys)})))
            bar = sorted(durations.values())[-_NARROW_TO - 1] if len(durations) > _NARROW_TO else 0
            # Where most durations are equal, the bar has to pass them to get anywhere.
            least = max(bar, least + 1)
            # The window's own range need not be searched again.
            kept = [key for key in window.keys if durations.get(key, -1) >= least]
            slower = replace(self, filters=replace(self.filters, min_duration_ms=least))
            higher = _window(kept + slower.newest(db, SIZE + 1 - len(kept), window.keys[-1]))
            if len(higher.keys) < _NARROW_TO and higher.covers == "all":
                ties = [key for key in window.keys if key not in higher.keys]
                return Window([*higher.keys, *ties][:SIZE], "slowest")
            window, covers = higher, "slowest"
        return Window(window.keys, covers)


def _window(keys: list[int]) -> Window:
    return Window(keys[:SIZE], "all" if len(keys) <= SIZE else "newest")


def _malformed(error: Exception) -> FilterError:
    return FilterError(f"A column filter's value is malformed: {error}.")
