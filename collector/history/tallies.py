"""Facets and hints: from the totals where those hold them, and else from the matching rows."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from heapq import nsmallest
from itertools import islice
from typing import Any, NamedTuple

from collector.history.budget import Budget
from collector.history.facets import (
    SECONDS,
    Facet,
    FacetRow,
    Field,
    Hint,
    parse_field,
    parse_unfinished_field,
)
from collector.history.rows import Rows
from collector.history.unfinished import unfinished_query
from collector.model.record import storable
from collector.query import payloads, query_text
from collector.query.filters import Filters
from collector.query.search import from_filters
from collector.query.tree import AllOf, OneOf, Query
from collector.redaction.cutting import own_fields
from collector.redaction.privacy import REDACTED

_IN_TOTALS = ("instance", "queue", "state", "name")
_LOOKING = 0.15  # The share of the time for values that a sample lacks.
_HINT_ROWS = 1000
_HINT_SECONDS = 0.05
_MOST_ENTRIES = 1000  # Of one payload, for hints.


@dataclass
class Tally:
    """One field's values among `counted` of the `matches`."""

    values: Counter[Any] = field(default_factory=Counter)
    counted: int = 0
    matches: int | None = 0
    is_newest: bool = False  # The older matches had no chance of being counted.

    def facet(self, limit: int, offset: int) -> Facet:
        counted, matches, sampled = self.counted, self.matches, self.counted != self.matches
        rows = [
            FacetRow(
                value=value, count=count, sampled=int(sampled), counted=counted, matches=matches
            )
            for value, count in _most_common(self.values, offset + limit)[offset:]
        ]
        has_more = len(self.values) > offset + limit
        return Facet(rows, has_more, sampled, counted, matches, sampled and self.is_newest)


Tallies = dict[Field, Tally]


class Counting(NamedTuple):
    table: str
    query: Query
    values: int  # How many of a field's most common values are needed.
    seconds: float


class Facets(Rows):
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
        """Each field's values among the finishes that match the filters and `also`.

        Counts are exact if totals hold them, or if the matches can be read in about so many
        seconds. Even in a sample, no queue, name or state drops out. One that there was no time
        to look for has the count 0.
        """
        wanted = {name: parse_field(name) for name in fields}
        query = AllOf((from_filters(filters), also or AllOf()))
        has_totals = filters == totals_scope(filters) and also in (None, AllOf())
        known = self._totals(filters, wanted.values()) if has_totals else {}
        asked = Counting("jobs", query, offset + limit + 1, seconds)
        tallies = self._completed(known, asked, wanted.values())
        sampled = [each for each, tally in tallies.items() if tally.counted != tally.matches]
        if labels := [each for each in sampled if each.column in _IN_TOTALS]:
            known = self._totals(filters, labels)
            budget = self.table("jobs").budget(seconds * _LOOKING)
            for each in sorted(labels, key=lambda each: len(known[each].values)):
                for value in sorted(known[each].values.keys() - tallies[each].values.keys()):
                    with_value = AllOf((query, OneOf(each.column, (value,))))
                    if (count := self._at_least(with_value, budget)) is not None:
                        tallies[each].values[value] = count
        return {name: tallies[each].facet(limit, offset) for name, each in wanted.items()}

    def _at_least(self, query: Query, budget: Budget) -> int | None:
        """1 if some finish matches, None if none does, and 0 if there is no time to tell."""
        if budget.is_spent():
            return 0
        return len(self.table("jobs").keys(query, 1, None, budget)) or (0 if budget.stop else None)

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
        """Like `count`, among the jobs that `UnfinishedJobs.keys` finds."""
        wanted = {name: parse_unfinished_field(name) for name in fields}
        query = unfinished_query(filters, statuses)
        asked = Counting("unfinished", query, offset + limit + 1, seconds)
        tallies = self._completed(
            self._unfinished_totals(filters, statuses), asked, wanted.values()
        )
        return {name: tallies[each].facet(limit, offset) for name, each in wanted.items()}

    def paths(self, filters: Filters, prefix: str, limit: int) -> list[Hint]:
        """The paths of recent payloads and results that start so, or have a key that does."""
        rows = self._recent(filters, ("data", "result"))
        jobs = ({root: payloads.decode(text or "{}") for root, text in row.items()} for row in rows)
        return path_hints(jobs, prefix, limit)

    def values(self, filters: Filters, field: str, prefix: str, limit: int) -> list[Hint]:
        """A field's recent values that start so, in any case. The most common come first.

        For both kinds of hint, only the filters `queue`, `name`, `state` and the times count.
        """
        wanted, tally = parse_field(field), Tally()
        if wanted.column in _IN_TOTALS:
            tally = self._totals(filters, [wanted])[wanted]
        else:
            for row in self._recent(filters, [wanted.column]):
                count_rows({wanted: tally}, [[row[wanted.column]]])
        fitting = {
            text: jobs
            for value, jobs in tally.values.items()
            if (text := str(value)).lower().startswith(prefix.lower())
            and 0 < len(text) <= payloads.MAX_VALUE_LENGTH
            and text != REDACTED
        }
        return [Hint(*pair) for pair in _most_common(fitting, limit)]

    def _recent(self, filters: Filters, fields: Sequence[str]) -> Iterator[dict[str, Any]]:
        jobs, query = self.table("jobs"), from_filters(totals_scope(filters))
        keys = jobs.keys(query, _HINT_ROWS, None, Budget(_HINT_SECONDS))
        budget, reads = Budget(_HINT_SECONDS), len(keys) // self.payloads_per_read + 1
        # Each read spans all the keys, so that a short sample does not consist of one burst.
        for first in range(reads):
            for row in jobs.read(fields, keys[first::reads]).values():
                yield row
                if budget.is_spent():
                    return

    def _totals(self, filters: Filters, fields: Iterable[Field]) -> Tallies:
        """Of those fields that the totals have, or else of one that tells the number of rows."""
        by = [name for name in _IN_TOTALS if Field(name) in fields] or ["queue"]
        return tallies_of(by, (row[:-1] for row in self._stored(filters, by)))

    def _completed(self, known: Tallies, asked: Counting, fields: Iterable[Field]) -> Tallies:
        unread, matches = set(fields) - known.keys(), (each.matches for each in known.values())
        return (self._tally(asked, unread, next(matches, None)) if unread else {}) | known

    @abstractmethod
    def _stored(self, filters: Filters, by: Sequence[str]) -> Sequence[Sequence[Any]]:
        """As `Statistics.stored`."""

    def _unfinished_totals(self, filters: Filters, statuses: tuple[str, ...] | None) -> Tallies:
        """Those that the store keeps ready, if any."""
        return {}

    @abstractmethod
    def _tally(self, asked: Counting, fields: set[Field], matches: int | None) -> Tallies:
        """From the rows. The totals may have told the number of `matches`."""


def tallies_of(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> Tallies:
    """Each row has a value of each column, and then the number of jobs that have those."""
    counts: list[Counter[Any]] = [Counter() for _ in columns]
    for *values, jobs in rows:
        for counter, value in zip(counts, values, strict=True):
            counter[value] += jobs
    total = counts[0].total()
    return {Field(name): Tally(n, total, total) for name, n in zip(columns, counts, strict=True)}


def count_rows(tallies: Tallies, rows: Sequence[Sequence[Any]]) -> int:
    """Each row has the column of each field. Returns the characters of the paths' new values."""
    characters = 0
    decode = cache(payloads.decode)  # Several fields may lie in one payload.
    for place, (each, tally) in enumerate(tallies.items()):
        values = [row[place] for row in rows if row[place] is not None]
        if each.keys:
            values = [v for text in values for v in payloads.values_at(decode(text), each.keys)]
            characters += sum(len(value) for value in values if value not in tally.values)
        tally.values.update(values)
        tally.counted += len(rows)
    return characters


def totals_scope(filters: Filters) -> Filters:
    """The filters that the totals can answer."""
    names = ("name", "queue", "state", "since_ms", "until_ms", "instance")
    return Filters(**{name: getattr(filters, name) for name in names})


def path_hints(jobs: Iterable[dict[str, Any]], prefix: str, limit: int) -> list[Hint]:
    """Each job is its decoded `data` and `result`, under those names."""
    found: Counter[tuple[str, payloads.Keys]] = Counter()
    for documents in jobs:
        for root, document in documents.items():
            entries = islice(payloads.entries(own_fields(document)), _MOST_ENTRIES)
            found.update({(root, path) for path, value in entries if value is not None})
    start = prefix.lower()
    written = {query_text.path(*path): count for path, count in found.items()}
    fitting = {path: count for path, count in written.items() if f".{start}" in f".{path.lower()}"}
    return [Hint(*pair) for pair in _most_common(fitting, limit)]


def _most_common(counts: dict[Any, int], limit: int) -> list[tuple[Any, int]]:
    first = nsmallest(limit, counts.items(), key=lambda pair: (-pair[1], pair[0]))
    return [(storable(value) if type(value) is str else value, jobs) for value, jobs in first]
