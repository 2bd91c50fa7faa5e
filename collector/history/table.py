"""What a store gives for each searched table: finishes, unfinished jobs and failed attempts."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from collector.history.budget import ENDLESS, Budget
from collector.history.page import Page
from collector.query.tree import Query


class Table(Protocol):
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
