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
