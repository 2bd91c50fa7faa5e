"""What flows, facets and suspects need of a store: many rows at once, from several tables."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from collector.history.table import Table
from collector.query.tree import Query


class Rows(ABC):
    """The tables are `jobs`, `unfinished` and `attempts`."""

    time_shift: int  # A finish's key, shifted right by so many bits, is its time.
    payloads_per_read: int  # More take memory, and fewer take round trips.

    @abstractmethod
    def table(self, name: str) -> Table: ...

    @abstractmethod
    def newest(
        self, table: str, query: Query, fields: Sequence[str], limit: int
    ) -> Iterable[Sequence[Any]]:
        """Each match's key, its instance or None, and these fields, the newest first."""

    @abstractmethod
    def same_jobs(self, table: str, keys: Sequence[int], other: str) -> list[tuple[int, int]]:
        """Each of these keys, with the key of each row that its job has in another table."""
