"""Finding the keys of a query's newest matches, and reading rows by their keys."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from collector.core.clock import HOUR
from collector.fleet.connection import ClickHouse, ClickHouseError
from collector.fleet.read import keys as fleet_keys
from collector.fleet.read.keys import AMONG_KEYS, MAX_KEYS
from collector.fleet.search.bound import Bound
from collector.fleet.search.compiler import Condition, compile_query
from collector.fleet.search.searched_tables import SearchedTable
from collector.history.budget import ENDLESS, Budget, Stop
from collector.history.page import MAX_PAGE_BYTES, Page
from collector.model.keys import LAST_MS, SEQ_BITS, first_seq
from collector.query.tree import AllOf, AnyOf, Compare, Query, all_terms

# ClickHouse opens every partition in a statement's range, also where the newest would fill the
# page. So a search takes the newest hours first, and then ever longer periods.
_FIRST_PERIOD = 3 * HOUR
_GROWTH = 32  # Each statement costs about as much as 30 partitions without a match.
_RARE = 8  # After periods that filled less than this part of the page, the next hardly will.
_MOST_SPELLINGS = 200
_ROWS_PER_READ = 250
_TOKENS = """
select distinct token from mergeTreeTextIndex(currentDatabase(), {table:String}, 'by_term')
"""


class Search:
    """One question's searches of one table."""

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

    def keys(
        self, query: Query, limit: int, before: int | None = None, budget: Budget = ENDLESS
    ) -> list[int]:
        """The keys of the newest matches, newest first."""
        return self.keys_within(budget, query, limit, before)[0]

    def keys_within(
        self, budget: Budget, query: Query, limit: int, before: int | None = None
    ) -> tuple[list[int], bool]:
        """The same, and whether the search ended in time. The newest period is always read."""
        query = AllOf((query, _before(before)))
        keys: list[int] = []
        for number, period in enumerate(self.periods(query)):
            if len(keys) >= limit:
                break
            if number and budget.is_spent():
                high = self._range(period)[1]
                budget.stop = Stop(fleet_keys.join(high, 0), high >> SEQ_BITS)
                return keys, False
            is_rare = number > 0 and len(keys) * _RARE < limit
            keys += self._newest(self.where(query, period), limit - len(keys), is_rare)
        return keys, True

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

    def periods(self, query: Query) -> Iterator[AllOf]:
        """Ranges of keys that hold every match, newest first. The terms are its start and end."""
        self.where(query)  # Reports a fault in the query even if there is no row to try.
        if not self._table.time_field:
            yield AllOf()
            return
        ((low, newest),) = self._store.tuples(f"select min(seq), max(seq) from {self._table.name}")
        wanted_low, wanted_high = self._range(query)
        low, high = max(low, wanted_low), min(newest + 1, wanted_high)
        length = first_seq(_FIRST_PERIOD)
        while low < high:
            start = max(low, high - length)
            yield AllOf((Compare("seq", "gte", start), Compare("seq", "lt", high)))
            high, length = start, length * _GROWTH

    def _range(self, query: Query) -> tuple[int, int]:
        low, high = 0, first_seq(LAST_MS)
        for term in all_terms(query):
            match term:
                case Compare(field, "gte", int(time_ms)) if field == self._table.time_field:
                    low = max(low, first_seq(time_ms))
                case Compare(field, "lt", int(time_ms)) if field == self._table.time_field:
                    high = min(high, first_seq(time_ms))
                case Compare("seq", "lt", int(seq)):
                    high = min(high, seq)
        return low, high

    def rows(self, columns: str, keys: Sequence[int], **values: object) -> dict[int, Any]:
        """These rows by key, in the order given, without any that has been deleted meanwhile."""
        sql = f"""select seq as key_seq, file as key_file, {columns}
        from {self.source} where {AMONG_KEYS}"""
        found = {
            fleet_keys.join(row.pop("key_seq"), row.pop("key_file")): row
            for start in range(0, len(keys), MAX_KEYS)
            for row in self._store.rows(
                sql, keys=fleet_keys.among(keys[start : start + MAX_KEYS]), **values
            )
        }
        return {key: found[key] for key in keys if key in found}

    def page(self, columns: str, keys: Sequence[int], limit: int) -> Page[Any]:
        """The rows of the first `limit` keys, or fewer if they reach MAX_PAGE_BYTES."""
        rows: list[Any] = []
        size = 0
        for start in range(0, limit, _ROWS_PER_READ):
            for row in self.rows(
                columns, keys[start : min(start + _ROWS_PER_READ, limit)]
            ).values():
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
                self._spellings[table, prefix] = found and [
                    t for t in found if t.startswith(prefix)
                ]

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
