"""What a store provides for finding suspects: searches that keep to a budget, and rows by key."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from collector.history.budget import Budget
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


class Population(ABC):
    """The stored jobs that a sample is drawn from."""

    kind_fields: tuple[str, ...]

    @abstractmethod
    def budget(self, seconds: float) -> Budget:
        """For work that may take so long on a single file."""

    @abstractmethod
    def first_key(self, time_ms: int) -> int:
        """The lowest key that a finish of this time can have."""

    @abstractmethod
    def completed_expired_to(self, filters: Filters) -> int:
        """The time of the newest completed job that retention has deleted, or 0."""

    @abstractmethod
    def finishes(
        self, budget: Budget, query: Query, limit: int, before: int | None = None
    ) -> tuple[Sequence[int], bool]:
        """The keys of the newest matches, and whether the search ended in time."""

    @abstractmethod
    def unfinished(self, filters: Filters, limit: int) -> list[int]:
        """The keys of the matching unfinished jobs."""

    @abstractmethod
    def jobs_of_attempts(self, filters: Filters, limit: int) -> Iterator[tuple[str, int]]:
        """The table and key of each job that threw in one of the newest matching attempts."""

    @abstractmethod
    def nearest(self, budget: Budget, sample: Sample, count: int) -> dict[Selected, Sequence[int]]:
        """For each job that there is time for, the keys of the others that finished just before."""

    @abstractmethod
    def columns(self, table: str, names: Sequence[str], keys: list[int]) -> Iterable[Sequence[Any]]:
        """Each row's key and these columns, by rising key. `payloads` reads the large ones."""

    @abstractmethod
    def payloads(self, rows: Sequence[tuple[str, int]]) -> Iterator[Sequence[str] | None]:
        """In order, each row's `worker`, `data` and `last_error`, or None if it is gone."""
