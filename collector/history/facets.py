"""Facets: the values that a field has among the matches of a search, and hints for a search box."""

from dataclasses import dataclass
from typing import NamedTuple, TypedDict

from collector.history.page import Page
from collector.query.filters import FilterError
from collector.query.parser import EXACT_FIELDS, NUMBER_FIELDS, parse
from collector.query.payloads import Keys
from collector.query.tree import AtPath

SECONDS = 0.6
DEFAULT_FIELD = "name"
MAX_VALUES = 10_000
# The column behind each field. A field has its name in `query`, and also the column's own name.
COLUMNS = EXACT_FIELDS | {name: column for name, column in NUMBER_FIELDS.items() if name != "size"}
COLUMNS |= {
    column: column
    for column in (
        *COLUMNS.values(),
        *("state", "errored", "stalls", "error_group", "last_error", "payload", "source"),
        *("execution_depth", "parent_queue", "parent_id", "otel_trace_id"),
    )
}
_OF_FINISHES_ONLY = ("duration_ms", "wait_ms", "errored", "source")


class FacetRow(TypedDict):
    value: str | int  # A payload's values are text, as 42 and "42" are one value to `query`.
    count: int  # Where `sampled`, the value has at least this many matches.
    sampled: int  # 1 or 0, as in SQL.
    counted: int  # The matches that were read.
    matches: int | None  # None if there was no time to count them.


@dataclass(frozen=True)
class Facet(Page[FacetRow]):
    """The most common values first. The other fields are those of a row, also if there is none."""

    sampled: bool = False
    counted: int = 0
    matches: int | None = 0
    is_newest: bool = False  # The sample has none of the older matches.

    @property
    def note(self) -> str:
        if not self.sampled:
            return ""
        if self.matches is None:
            return f"Counted in {self.counted:,} of the newest matches. There may be more."
        if self.is_newest:
            return f"Counted in {self.counted:,} of the newest among {self.matches:,} matches."
        return f"Counted in a sample of {self.counted:,} of {self.matches:,} matches."


class Hint(NamedTuple):
    text: str  # A path as `query` writes it, or a value for `query_text.term`.
    jobs: int  # How many of the sampled jobs have it.


class Field(NamedTuple):
    column: str
    keys: Keys = ()  # The path within the column, which is then `data` or `result`.


def parse_field(text: str) -> Field:
    """A column, or a path as `query` writes it."""
    name = text.strip().removesuffix(":")
    if name in COLUMNS:
        return Field(COLUMNS[name])
    if name == "instance":
        return Field(name)
    try:
        term = parse(f"{name}:*")
    except FilterError:
        term = None
    if isinstance(term, AtPath):
        return Field(term.root, term.keys)
    raise FilterError(
        f"field takes a path such as data.customer.id or result.status, or one of "
        f"{', '.join(COLUMNS)}, not {text[:80]!r}."
    )


def parse_unfinished_field(text: str) -> Field:
    """An unfinished job has a status in place of a state, and no run, wait or result yet."""
    if text.strip().removesuffix(":") in ("status", "state"):
        return Field("status")
    field = parse_field(text)
    if field.column in (*_OF_FINISHES_ONLY, "result"):
        raise FilterError(
            f"An unfinished job has no {field.column}. Count by status, queue, name or a path "
            "such as data.customer.id."
        )
    return field
