"""A search as one query tree: its filters, its words and its query."""

from collections.abc import Iterator

from collector.query.filters import Filters
from collector.query.tree import CHOSEN_INSTANCE, AllOf, Compare, OneOf, Query
from collector.query.words import parse_words

# The filters that name a field and give its value, or several values of which one must fit.
_EXACT_FILTERS = (
    *("queue", "name", "trace_id", "error_group", "state", "errored", "stalled"),
    *("id", "worker", "scheduler_id"),
)


def from_filters(filters: Filters, time_field: str = "finished_at") -> AllOf:
    """The filters as a tree. `since_ms` and `until_ms` apply to `time_field`."""
    return AllOf(tuple(_terms(filters, time_field)))


def _terms(filters: Filters, time_field: str) -> Iterator[Query]:
    for field in _EXACT_FILTERS:
        if (value := getattr(filters, field)) not in (None, "", ()):
            yield OneOf(field, value if isinstance(value, tuple) else (value,))
    if filters.instance:
        yield OneOf(CHOSEN_INSTANCE, filters.instance)
    if filters.min_duration_ms is not None:
        yield Compare("duration_ms", "gte", filters.min_duration_ms)
    if filters.since_ms is not None:
        yield Compare(time_field, "gte", filters.since_ms)
    if filters.until_ms is not None:
        yield Compare(time_field, "lt", filters.until_ms)
    if filters.q is not None:
        yield parse_words(filters.q)
    if filters.query is not None:
        # Imported here, so that the collector, which parses no query, does not load the parser.
        from collector.query.parser import parse

        yield parse(filters.query)
