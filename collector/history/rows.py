"""The few ways in which a store gives its rows. The topics answer their questions from these."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from collector.history.budget import ENDLESS, Budget
from collector.history.page import Page
from collector.query.tree import Query


class Table(Protocol):
    """The finishes, the unfinished jobs or the failed attempts."""

    def budget(self, seconds: float) -> Budget:
        """On the clock that counts this store's work."""

    def keys(
        self, query: Query, limit: int, before: int | None = None, budget: Budget = ENDLESS
    ) -> list[int]:
        """The keys of the newest matches, newest first, until the budget is spent.

        `before` is the previous page's last key.
        """

    def page(self, keys: Sequence[int], limit: int) -> Page[Any]:
        """The first of these rows, as the API lists them. Only finishes may come in any order."""

    def read(
        self, fields: Iterable[str], keys: Sequence[int], data_length: int | None = None
    ) -> dict[int, Any]:
        """These rows by key, in the order given, without any that has been deleted meanwhile.

        A file leaves out the field `instance`. `data` is cut to so many characters.
        """


class Rows(ABC):
    """Many rows at once, from the tables `jobs`, `unfinished` and `attempts`."""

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
    def jobs_of(self, attempts: Sequence[int], table: str) -> list[int]:
        """The keys of the rows that these attempts' jobs have in a table."""
