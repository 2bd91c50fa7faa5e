"""A part of a list of rows."""

from dataclasses import dataclass
from typing import Generic, TypeVar

# A page ends early at this size, so that no answer needs much memory.
MAX_PAGE_BYTES = 8 * 2**20

Row_co = TypeVar("Row_co", covariant=True)


@dataclass(frozen=True)
class Page(Generic[Row_co]):
    rows: list[Row_co]
    has_more: bool = False

    @staticmethod
    def of(rows: list[Row_co], limit: int, offset: int = 0) -> "Page[Row_co]":
        """One row beyond the page tells that another page follows."""
        return Page(rows[offset : offset + limit], len(rows) > offset + limit)
