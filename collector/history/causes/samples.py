"""The jobs that suspects are drawn from, and a sample of them."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from collector.history.budget import Budget
from collector.history.rows import Rows
from collector.model.keys import LAST_MS
from collector.query.filters import Filters
from collector.query.tree import AllOf, Compare, OneOf, Query

TABLES = ("jobs", "unfinished")
# A job is compared only with others that have the same values in these fields.
KIND_FIELDS = ("queue", "name", "instance")
Kind = tuple[str, ...]  # On a single file it lacks the instance.


class Selected(NamedTuple):
    table: str
    key: int
    kind: Kind
    time_ms: int  # When the run in question ended.
    worker: str  # The one of that run.


@dataclass
class Sample:
    jobs: list[Selected]  # In random order.
    found: int  # How many jobs it was drawn from.
    is_partial: bool
    # What the others must match, beside being of the same kind.
    others: Query
    slow_from_ms: dict[Kind, int] = field(default_factory=dict)

    def others_of(self, kind: Kind) -> Query:
        terms = [self.others]
        terms += (OneOf(name, (value,)) for name, value in zip(KIND_FIELDS, kind, strict=False))
        if kind in self.slow_from_ms:
            terms.append(Compare("duration_ms", "lt", self.slow_from_ms[kind]))
        return AllOf(tuple(terms))


def kind_of(row: dict[str, Any]) -> Kind:
    return tuple(row[name] for name in KIND_FIELDS if name in row)


class Population(Rows):
    """The stored jobs that a sample is drawn from."""

    patience = 1  # How many times as long as a single file it may take.

    def budget(self, seconds: float) -> Budget:
        return self.table("jobs").budget(seconds * self.patience)

    def finishes_before(self, time_ms: int, query: Query, limit: int, budget: Budget) -> list[int]:
        return self.table("jobs").keys(query, limit, self.first_key(time_ms), budget)

    def first_key(self, time_ms: int) -> int:
        """The lowest key that a finish of this time can have."""
        return min(time_ms, LAST_MS) << self.time_shift

    def read(self, rows: Sequence[tuple[str, int]], fields: Sequence[str]) -> Iterator[Any]:
        """For each table and key in turn, these fields, or None if the row is gone."""
        for start in range(0, len(rows), self.payloads_per_read):
            some = rows[start : start + self.payloads_per_read]
            found = {
                table: self.table(table).read(fields, [k for t, k in some if t == table])
                for table in {table for table, _ in some}
            }
            yield from (found[table].get(key) for table, key in some)

    @abstractmethod
    def completed_expired_to(self, filters: Filters) -> int:
        """The time of the newest completed job that retention has deleted, or 0."""

    @abstractmethod
    def nearest(self, budget: Budget, sample: Sample, count: int) -> dict[Selected, Sequence[int]]:
        """For each job that there is time for, the keys of the others that finished just before."""
