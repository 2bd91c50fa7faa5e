"""Turning the values that a store has counted into facets and hints."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from heapq import nsmallest
from itertools import islice
from typing import Any

from collector.history.facets import Facet, FacetRow, Field, Hint
from collector.model.record import storable
from collector.query import payloads, query_text
from collector.query.filters import Filters
from collector.redaction.cutting import own_fields
from collector.redaction.privacy import REDACTED

HINT_ROWS = 1000
_MOST_ENTRIES = 1000  # Of one payload, for hints.


@dataclass
class Tally:
    """One field's values among `counted` finishes."""

    values: Counter[Any] = field(default_factory=Counter)
    counted: int = 0

    def facet(self, matches: int | None, is_whole: bool, limit: int, offset: int) -> Facet:
        """`is_whole` is whether the older matches had their chance of being counted."""
        counted, sampled = self.counted, self.counted != matches
        rows = [
            FacetRow(
                value=value, count=count, sampled=int(sampled), counted=counted, matches=matches
            )
            for value, count in _most_common(self.values, offset + limit)[offset:]
        ]
        has_more = len(self.values) > offset + limit
        return Facet(rows, has_more, sampled, counted, matches, sampled and not is_whole)


def tallies_of(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> dict[Field, Tally]:
    """Each row has a value of each column, and then the number of jobs that have those."""
    tallies = {Field(column): Tally() for column in columns}
    for *values, jobs in rows:
        for tally, value in zip(tallies.values(), values, strict=True):
            tally.values[value] += jobs
            tally.counted += jobs
    return tallies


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


def value_hints(tally: Tally, prefix: str, limit: int) -> list[Hint]:
    fitting = {
        text: jobs
        for value, jobs in tally.values.items()
        if (text := str(value)).lower().startswith(prefix.lower())
        and 0 < len(text) <= payloads.MAX_VALUE_LENGTH
        and text != REDACTED
    }
    return [Hint(*pair) for pair in _most_common(fitting, limit)]


def _most_common(counts: dict[Any, int], limit: int) -> list[tuple[Any, int]]:
    first = nsmallest(limit, counts.items(), key=lambda pair: (-pair[1], pair[0]))
    return [(storable(value) if type(value) is str else value, jobs) for value, jobs in first]
