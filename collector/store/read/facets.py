"""Facets and hints, from the table `totals` where it holds them, and else from the rows."""

import random
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from collector.history.budget import Budget
from collector.history.facets import (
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
from collector.query.tree import AllOf, OneOf, Query
from collector.store.read.connection import Topic
from collector.store.search.compiler import column_sql
from collector.store.search.search import AMONG_KEYS, NO_LIMIT, matches
from collector.store.search.searched_tables import JOBS, UNFINISHED, SearchedTable

_IN_TOTALS = ("name", "queue", "state")
# How the time is shared: finding the matches, reading them, and looking for rare names.
_FINDING, _READING, _LOOKING = 0.5, 0.35, 0.15
_NEIGHBOURS = 25  # Rows that are sampled together, since they share pages of the file.
_ROWS_PER_READ = 500
_PAYLOADS_PER_READ = 100
_MOST_CHARACTERS = 2**24  # Of the different values that are held while counting.
_HINT_SECONDS = 0.05
_TOTALS = """
with parts as materialized (
  select
    {{part_columns}}
  from json_each(stored_parts(:since_ms, :until_ms))
),
counts as (
  select name, queue, state, stored
  {{from_totals}} 'name' and stored > 0
  union all
  select name, queue, state, 1
  {{from_rows}}
)
select name, queue, state, sum(stored) as stored from counts group by name, queue, state
"""
_UNFINISHED_TOTALS = """
select queue, status, jobs from unfinished_totals
where jobs and {{in_queue}}
  and (:statuses is null or status in (select value from json_each(:statuses)))
"""


class SqliteFacets(Topic, Facets):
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
        wanted = {name: _of_a_file(parse_field(name)) for name in fields}
        query = AllOf((from_filters(filters), also or AllOf()))
        tallies: dict[Field, Tally] = {}
        total, is_whole = None, True
        if filters == totals_scope(filters) and also in (None, AllOf()):
            tallies = self._totals(filters)
            total = tallies[Field("name")].counted
        if unread := set(wanted.values()) - tallies.keys():
            keys, is_whole = self._find(JOBS, query, NO_LIMIT, Budget(seconds * _FINDING))
            tallies |= self._read(JOBS, keys, unread, seconds * _READING)
            total = len(keys) if is_whole else total
            sampled = [each for each in unread if tallies[each].counted != total]
            if names := [each for each in sampled if each.column in _IN_TOTALS]:
                known, budget = self._totals(filters), Budget(seconds * _LOOKING)
                for each in sorted(names, key=lambda each: len(known[each].values)):
                    self._add_rare(tallies[each], each.column, known[each].values, query, budget)
        # A count from the totals is no sample, even if rows have arrived since they were read.
        return {
            name: tally.facet(total if each in unread else tally.counted, is_whole, limit, offset)
            for name, each in wanted.items()
            for tally in [tallies[each]]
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
        wanted = {name: _of_a_file(parse_unfinished_field(name)) for name in fields}
        tallies: dict[Field, Tally] = {}
        total, is_whole = None, True
        if filters == Filters(queue=filters.queue):
            rows = self._connection.select(
                _UNFINISHED_TOTALS, queue=filters.queue, statuses=statuses
            )
            tallies = tallies_of(("queue", "status"), rows)
            total = tallies[Field("queue")].counted
        if unread := set(wanted.values()) - tallies.keys():
            query = unfinished_query(filters, statuses)
            keys, is_whole = self._find(UNFINISHED, query, NO_LIMIT, Budget(seconds * _FINDING))
            tallies |= self._read(UNFINISHED, keys, unread, seconds * (1 - _FINDING))
            total = len(keys) if is_whole else total
        return {
            name: tally.facet(total if each in unread else tally.counted, is_whole, limit, offset)
            for name, each in wanted.items()
            for tally in [tallies[each]]
        }

    def _find(
        self, table: SearchedTable, query: Query, limit: int, budget: Budget
    ) -> tuple[Sequence[int], bool]:
        keys = array("q", matches(self._connection.db, table, query, limit, None, budget))
        return keys, not budget.stop

    def _totals(self, filters: Filters) -> dict[Field, Tally]:
        """The stored finishes of the filters' queues, names, state and time."""
        return tallies_of(_IN_TOTALS, self._connection.select(_TOTALS, **vars(filters)))

    def _read(
        self, table: SearchedTable, keys: Sequence[int], fields: set[Field], seconds: float
    ) -> dict[Field, Tally]:
        """Columns are read apart from payloads, which take many times as long."""
        tallies = {each: Tally() for each in fields}
        paths = {each: tally for each, tally in tallies.items() if each.keys}
        columns = {each: tally for each, tally in tallies.items() if not each.keys}
        share = seconds / 2 if paths and columns else seconds
        if columns:
            self._read_columns(table, keys, columns, Budget(share))
        if paths:
            self._read_paths(table, keys, paths, Budget(share))
        return tallies

    def _read_columns(
        self, table: SearchedTable, keys: Sequence[int], tallies: dict[Field, Tally], budget: Budget
    ) -> None:
        columns = ", ".join(each.column for each in tallies)
        sql = f"select {columns} from {table.name} where {AMONG_KEYS}"
        for some in _in_random_order(keys):
            rows = self._connection.select(sql, keys=some).fetchall()
            for place, tally in enumerate(tallies.values()):
                tally.values.update([row[place] for row in rows if row[place] is not None])
                tally.counted += len(some)
            if budget.is_spent():
                return

    def _read_paths(
        self, table: SearchedTable, keys: Sequence[int], tallies: dict[Field, Tally], budget: Budget
    ) -> None:
        roots = sorted({each.column for each in tallies})
        characters = 0
        for some in _in_random_order(keys, _PAYLOADS_PER_READ):
            for documents in self._documents(table, some, roots):
                for each, tally in tallies.items():
                    for value in payloads.values_at(documents[each.column], each.keys):
                        characters += 0 if value in tally.values else len(value)
                        tally.values[value] += 1
            for tally in tallies.values():
                tally.counted += len(some)
            if budget.is_spent() or characters > _MOST_CHARACTERS:
                return

    def _documents(
        self, table: SearchedTable, keys: Sequence[int], roots: Sequence[str]
    ) -> Iterator[dict[str, Any]]:
        sql = f"select {', '.join(roots)} from {table.details} where {AMONG_KEYS} order by seq desc"
        for row in self._connection.select(sql, keys=list(keys)):
            yield {root: payloads.decode(row[root] or "{}") for root in roots}

    def _add_rare(
        self, tally: Tally, column: str, known: Iterable[str], query: Query, budget: Budget
    ) -> None:
        """Look for one match of each value that the totals have and the sample does not."""
        for value in sorted(set(known) - tally.values.keys()):
            keys: Sequence[int] = ()
            is_whole = False
            if not budget.is_spent():
                with_value = AllOf((query, OneOf(column, (value,))))
                keys, is_whole = self._find(JOBS, with_value, 1, budget)
            if keys or not is_whole:
                tally.values[value] = len(keys)

    def paths(self, filters: Filters, prefix: str, limit: int) -> list[Hint]:
        return path_hints(self._recent_documents(filters), prefix, limit)

    def _recent_documents(self, filters: Filters) -> Iterator[dict[str, Any]]:
        keys, budget = self._recent(filters), Budget(_HINT_SECONDS)
        # In no order, so that a short sample does not consist of one burst of jobs.
        for some in _in_random_order(keys, _NEIGHBOURS):
            yield from self._documents(JOBS, some, ("data", "result"))
            if budget.is_spent():
                return

    def values(self, filters: Filters, field: str, prefix: str, limit: int) -> list[Hint]:
        wanted = _of_a_file(parse_field(field))
        if wanted.column in _IN_TOTALS:
            tally = self._totals(totals_scope(filters))[wanted]
        else:
            tally = self._read(JOBS, self._recent(filters), {wanted}, _HINT_SECONDS)[wanted]
        return value_hints(tally, prefix, limit)

    def _recent(self, filters: Filters) -> Sequence[int]:
        query = from_filters(totals_scope(filters))
        return self._find(JOBS, query, HINT_ROWS, Budget(_HINT_SECONDS))[0]


def _of_a_file(wanted: Field) -> Field:
    column_sql(JOBS, wanted.column)  # Refuses the field that only a fleet has.
    return wanted


def _in_random_order(keys: Sequence[int], size: int = _ROWS_PER_READ) -> Iterator[list[int]]:
    """All keys, a few at a time, so that stopping early leaves a sample from the whole range."""
    starts = list(range(0, len(keys), _NEIGHBOURS))
    random.Random(0).shuffle(starts)
    for first in range(0, len(starts), size // _NEIGHBOURS):
        chosen = starts[first : first + size // _NEIGHBOURS]
        yield [key for start in chosen for key in keys[start : start + _NEIGHBOURS]]
