"""Finding the keys of a query's newest matches, and reading rows by their keys."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from collector.core.clock import HOUR
from collector.fleet.connection import ClickHouse, ClickHouseError
from collector.fleet.read import keys as fleet_keys
from collector.fleet.read.keys import AMONG_KEYS, KEY_TEXT, MAX_KEYS
from collector.fleet.search.bound import Bound
from collector.fleet.search.compiler import Condition, compile_query
from collector.fleet.search.searched_tables import JOBS, UNKNOWN, SearchedTable
from collector.history.attempts import AttemptRow
from collector.history.budget import ENDLESS, Budget, Stop
from collector.history.finishes import SearchRow
from collector.history.page import MAX_PAGE_BYTES, Page
from collector.history.rows import Table
from collector.history.unfinished import UnfinishedRow
from collector.model.keys import SEQ_BITS, first_seq
from collector.query.tree import AllOf, AnyOf, Compare, Query, key_range

# ClickHouse opens every partition in a statement's range, also where the newest would fill the
# page. So a search takes the newest hours first, and then ever longer periods.
_FIRST_PERIOD = 3 * HOUR
_GROWTH = 32  # Each statement costs about as much as 30 partitions without a match.
_RARE = 8  # After periods that filled less than this part of the page, the next hardly will.
_MOST_SPELLINGS = 200
_ROWS_PER_READ = 250
_LISTED = {"jobs": SearchRow, "unfinished": UnfinishedRow, "attempts": AttemptRow}
_TOKENS = """
select distinct token from mergeTreeTextIndex(currentDatabase(), {table:String}, 'by_term')
"""


class Search(Table):
    def __init__(self, store: ClickHouse, table: SearchedTable) -> None:
        self._store = store
        self._table = table
        self.source = table.source
        self._spellings: dict[tuple[str, str], list[str] | None] = {}

    def where(self, *terms: Query) -> Condition:
        """Compiling once tells which prefixes there are, so that one statement spells them all."""
        asked: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
        compile_query(AllOf(terms), self._table, lambda table, p: asked[table].setdefault(p, []))
        for table, prefixes in asked.items():
            self._spell(table, [each for each in prefixes if (table, each) not in self._spellings])
        return compile_query(AllOf(terms), self._table, lambda *key: self._spellings[key])

    def budget(self, seconds: float) -> Budget:
        return Budget(seconds, time.monotonic)

    def keys(
        self, query: Query, limit: int, before: int | None = None, budget: Budget = ENDLESS
    ) -> list[int]:
        query = AllOf((query, _before(before)))
        keys: list[int] = []
        for number, period in enumerate(self.periods(query, budget)):
            is_rare = number > 0 and len(keys) * _RARE < limit
            keys += self._newest(self.where(query, period), limit - len(keys), is_rare)
            if len(keys) >= limit:
                break
        return keys

    def _newest(self, where: Condition, limit: int, is_rare: bool) -> list[int]:
        """Asking for an order nearly doubles the cost of each partition that has no match."""
        sql = f"select seq, file from {self.source} where {where.sql}"
        for order in ("", "order by seq desc, file desc")[not is_rare :]:
            rows = self._store.tuples(
                f"{sql} {order} limit {{limit:UInt64}}", limit=limit + 1, **where.values
            )
            if len(rows) <= limit:
                break
        return sorted((fleet_keys.join(*row) for row in rows), reverse=True)[:limit]

    def periods(self, query: Query, budget: Budget = ENDLESS) -> Iterator[AllOf]:
        """Ranges of keys that hold every match, newest first. The terms are its start and end.

        They end early once the budget is spent, but the newest is always given.
        """
        self._spellings.clear()  # They hold for one search, since new rows bring new words.
        self.where(query)  # Reports a fault in the query even if there is no row to try.
        if not self._table.time_field:
            yield AllOf()
            return
        ((low, newest),) = self._store.tuples(f"select min(seq), max(seq) from {self._table.name}")
        wanted_low, wanted_high = key_range(query, self._table.time_field)
        low, high = max(low, wanted_low), min(newest + 1, wanted_high)
        length = first_seq(_FIRST_PERIOD)
        while low < high:
            start = max(low, high - length)
            yield AllOf((Compare("seq", "gte", start), Compare("seq", "lt", high)))
            high, length = start, length * _GROWTH
            if low < high and budget.is_spent():
                budget.stop = Stop(fleet_keys.join(high, 0), high >> SEQ_BITS)
                return

    def read(
        self, fields: Iterable[str], keys: Sequence[int], data_length: int | None = None
    ) -> dict[int, Any]:
        known = {**self._table.fields, "record": KEY_TEXT, "key": KEY_TEXT}
        known["resolved_at"] = UNKNOWN
        if data_length is not None:
            known["data"] = f"leftUTF8(data, {data_length:d})"
        columns = {name: known[name] for name in fields}
        rows = self.rows(", ".join(f"{sql} as {name}" for name, sql in columns.items()), keys)
        if "resolved_at" in columns and self._table is JOBS:  # It has a table of its own.
            errored = [key for key, row in rows.items() if row.get("errored", True)]
            for key, resolved in self.rows("resolved_at", errored, "resolutions final").items():
                rows[key] |= resolved
        return rows

    def rows(self, columns: str, keys: Sequence[int], source: str = "") -> dict[int, Any]:
        """Like `read`, for columns in SQL, and perhaps of another table with the same keys."""
        source = source or self.source
        sql = f"select seq as key_seq, file as key_file, {columns} from {source} where {AMONG_KEYS}"
        found = {
            fleet_keys.join(row.pop("key_seq"), row.pop("key_file")): row
            for start in range(0, len(keys), MAX_KEYS)
            for row in self._store.rows(sql, keys=fleet_keys.among(keys[start : start + MAX_KEYS]))
        }
        return {key: found[key] for key in keys if key in found}

    def page(self, keys: Sequence[int], limit: int, fields: Iterable[str] = ()) -> Page[Any]:
        """The rows of the first `limit` keys, or fewer if they reach MAX_PAGE_BYTES."""
        fields = fields or _LISTED[self._table.name].__annotations__
        rows: list[Any] = []
        size = 0
        for start in range(0, limit, _ROWS_PER_READ):
            for row in self.read(fields, keys[:limit][start : start + _ROWS_PER_READ]).values():
                size += sum(len(cell) if isinstance(cell, str) else 8 for cell in row.values())
                if size > MAX_PAGE_BYTES and rows:
                    return Page(rows, has_more=True)
                rows.append(row)
        return Page(rows, len(keys) > limit)

    def _spell(self, table: str, prefixes: list[str]) -> None:
        """The index's dictionary is sorted, but ClickHouse's own `like` reads all of it."""
        found = self._look_up(table, prefixes) if prefixes else []
        for prefix in prefixes:
            if found is None and prefixes[1:]:
                self._spell(table, [prefix])
            else:
                words = found and [word for word in found if word.startswith(prefix)]
                self._spellings[table, prefix] = words

    def _look_up(self, table: str, prefixes: list[str]) -> list[str] | None:
        bind, most = Bound(), _MOST_SPELLINGS + len(prefixes)
        starts = " or ".join(f"startsWith(token, {bind(prefix)})" for prefix in prefixes)
        try:
            sql = f"{_TOKENS} where {starts} limit {most}"
            rows = self._store.tuples(sql, table=table, **bind.values)
        except ClickHouseError as error:
            if error.name is None:
                raise
            return None  # A Distributed table has no index, and a user may be barred from it.
        return [token for (token,) in rows] if len(rows) < most else None


def _before(key: int | None) -> Query:
    if key is None:
        return AllOf()
    seq, file = fleet_keys.split(key)
    is_earlier = AnyOf((Compare("seq", "lt", seq), Compare("file", "lt", file)))
    return AllOf((Compare("seq", "lt", seq + 1), is_earlier))
