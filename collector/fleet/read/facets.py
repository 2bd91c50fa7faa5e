"""Facets and hints, which ClickHouse counts."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from collector.fleet.read.search import Search
from collector.fleet.read.topic import Topic
from collector.fleet.read.totals import totals
from collector.fleet.search import paths
from collector.fleet.search.bound import Bound
from collector.fleet.search.searched_tables import JOBS, UNFINISHED
from collector.history.budget import Budget
from collector.history.facets import (
    MAX_VALUES,
    SECONDS,
    Facet,
    Facets,
    Field,
    Hint,
    parse_field,
    parse_unfinished_field,
)
from collector.history.tallies import (
    HINT_ROWS,
    Tally,
    path_hints,
    tallies_of,
    totals_scope,
    value_hints,
)
from collector.history.unfinished import unfinished_query
from collector.query import payloads
from collector.query.filters import Filters
from collector.query.search import from_filters
from collector.query.tree import AllOf, Query

_IN_TOTALS = ("name", "queue", "state", "instance")
_OF_UNFINISHED = ("name", "queue", "status", "instance")
# Any other field is counted among so many of the newest matches.
_MOST_ROWS = 500_000
_MOST_PAYLOADS = 20_000
_HINT_PAYLOADS_PER_READ = 250
_HINT_SECONDS = 0.2


class ClickHouseFacets(Topic, Facets):
    def count(
        self,
        filters: Filters,
        fields: Sequence[str],
        limit: int,
        offset: int = 0,
        *,
        also: Query | None = None,
        seconds: float = SECONDS,
    ) -> dict[str, Facet]:
        wanted = {name: parse_field(name) for name in fields}
        search = Search(self._store, JOBS)
        query = AllOf((from_filters(filters), also or AllOf()))
        if filters == totals_scope(filters) and also in (None, AllOf()):
            tallies, is_whole = self._totals(filters), True
        else:
            tallies, query, is_whole = self._by_period(search, query, seconds)
        found = tallies[Field("name")].counted
        if not is_whole:
            for each, known in self._totals(filters).items():
                tallies[each].values.update(dict.fromkeys(known.values, 0))
        for each in set(wanted.values()) - tallies.keys():
            tallies[each] = self._tally(search, query, each, found, offset + limit + 1)
        matches = found if is_whole else None
        return {
            name: tallies[each].facet(matches, False, limit, offset)
            for name, each in wanted.items()
        }

    def count_unfinished(
        self,
        filters: Filters,
        statuses: tuple[str, ...] | None,
        fields: Sequence[str],
        limit: int,
        offset: int = 0,
        *,
        seconds: float = SECONDS,
    ) -> dict[str, Facet]:
        wanted = {name: parse_unfinished_field(name) for name in fields}
        search, query = Search(self._store, UNFINISHED), unfinished_query(filters, statuses)
        where = search.where(query)
        sql = f"""select {", ".join(_OF_UNFINISHED)}, count() from {search.source}
        where {where.sql} group by all"""
        tallies = tallies_of(_OF_UNFINISHED, self._store.tuples(sql, **where.values))
        found = tallies[Field("name")].counted
        for each in set(wanted.values()) - tallies.keys():
            tallies[each] = self._tally(search, query, each, found, offset + limit + 1)
        return {
            name: tallies[each].facet(found, False, limit, offset) for name, each in wanted.items()
        }

    def _tally(self, search: Search, query: Query, field: Field, found: int, limit: int) -> Tally:
        most = _MOST_PAYLOADS if field.keys else _MOST_ROWS
        newest = most if found > most else None
        values = self._values(search, query, field, newest, limit) if found else {}
        return Tally(Counter(values), min(found, most))

    def _totals(self, filters: Filters) -> dict[Field, Tally]:
        """The finishes of the filters' instances, queues, names, state and time."""
        select = totals("jobs", filters, _IN_TOTALS, ["seen"])
        return tallies_of(_IN_TOTALS, self._store.tuples(select.sql, **select.values))

    def _by_period(
        self, search: Search, query: Query, seconds: float
    ) -> tuple[dict[Field, Tally], AllOf, bool]:
        """The tallies, the query for the matches that are in them, and whether those are all."""
        budget = Budget(seconds, time.monotonic)
        rows: list[Sequence[Any]] = []
        counted = AllOf()
        for period in search.periods(query):
            if counted.terms and budget.is_spent():
                return tallies_of(_IN_TOTALS, rows), AllOf((query, counted)), False
            where = search.where(query, period)
            sql = (
                f"select {', '.join(_IN_TOTALS)}, count() from jobs where {where.sql} group by all"
            )
            rows += self._store.tuples(sql, **where.values)
            counted = AllOf((period.terms[0], (counted.terms or period.terms)[1]))
        return tallies_of(_IN_TOTALS, rows), AllOf((query, counted)), True

    def _values(
        self, search: Search, query: Query, field: Field, newest: int | None, limit: int
    ) -> dict[Any, int]:
        """The most common values among all matches, or among so many of the newest."""
        where, bind = search.where(query), Bound("field")
        rows = f"select {field.column} from {search.source} where {where.sql}"
        if newest:
            rows += f" order by seq desc, file desc limit {bind(newest, 'UInt32')}"
        value = field.column
        if field.keys:
            value = f"arrayJoin({paths.scalars(bind, field.column, field.keys)})"
        sql = f"""select {value} as value, count() as jobs from ({rows}) where value is not null
        group by value order by jobs desc, value limit {bind(limit, "UInt64")}"""
        return dict(map(tuple, self._store.tuples(sql, **where.values, **bind.values)))

    def paths(self, filters: Filters, prefix: str, limit: int) -> list[Hint]:
        return path_hints(self._recent_documents(filters), prefix, limit)

    def _recent_documents(self, filters: Filters) -> Iterable[dict[str, Any]]:
        search = Search(self._store, JOBS)
        keys = search.keys(from_filters(totals_scope(filters)), HINT_ROWS)
        budget = Budget(_HINT_SECONDS)
        reads = HINT_ROWS // _HINT_PAYLOADS_PER_READ
        # Each read spans all the keys, so that a short sample does not consist of one burst.
        for first in range(reads):
            for row in search.rows("data, result", keys[first::reads]).values():
                yield {root: payloads.decode(text or "{}") for root, text in row.items()}
                if budget.is_spent():
                    return

    def values(self, filters: Filters, field: str, prefix: str, limit: int) -> list[Hint]:
        wanted = parse_field(field)
        if wanted.column in _IN_TOTALS:
            return value_hints(self._totals(filters)[wanted], prefix, limit)
        query = from_filters(totals_scope(filters))
        values = self._values(Search(self._store, JOBS), query, wanted, HINT_ROWS, MAX_VALUES)
        return value_hints(Tally(Counter(values)), prefix, limit)
