"""A search in the console: the API's filters, and filters on any other column as in Datasette."""

import json
from dataclasses import replace
from typing import cast, get_args

from collector.history import HistoryReader
from collector.model.record import storable
from collector.query.filters import PARAMETERS, FilterError, Filters
from collector.query.query_text import bare_id
from collector.query.tree import AllOf, Compare, Operator, Query, Value, from_filters
from datasette_plugins.console.page_url import PageUrl


def parse_search(reader: HistoryReader, here: PageUrl, filters: Filters | None = None) -> Query:
    """The page's search, or its column filters together with other `filters`."""
    pairs = here.column_filters()
    fields = reader.finishes.fields() if pairs else []
    columns = (_column_filter(name, text, fields) for name, text in pairs)
    return AllOf((from_filters(filters or here.filters()), *columns))


def id_search(filters: Filters) -> Filters | None:
    """If the query may be a bare job id, the search for the job with exactly that id."""
    id = bare_id(filters.query) if filters.query and filters.id is None else None
    return replace(filters, query=None, id=id) if id else None


def _column_filter(name: str, text: str, fields: list[str]) -> Compare:
    """`worker=mailer-2`, or with an operator as in `attempts__gte=3`."""
    field, operator = name.rsplit("__", 1) if "__" in name else (name, "exact")
    if field not in fields or operator not in get_args(Operator):
        raise FilterError(
            f"{field[:80]!r} is no filter. Use {', '.join(PARAMETERS)} "
            "or a column of the jobs table."
        )
    value: Value | tuple[Value, ...] = text
    if operator in ("in", "notin"):
        value = _listed(text)
    elif operator in ("gt", "gte", "lt", "lte") and text.isdecimal():
        if len(text) > 18:
            raise FilterError(f"The number in {name} is too large. Give one of up to 18 digits.")
        value = int(text)
    return Compare(field, cast(Operator, operator), value)


def _listed(text: str) -> tuple[Value, ...]:
    if not text.startswith("["):
        return tuple(item.strip() for item in text.split(","))
    try:
        items = json.loads(text)
        if any(isinstance(item, list | dict) for item in items):
            raise ValueError("a list may hold only strings and numbers")
    except (ValueError, RecursionError) as error:
        raise FilterError(f"A column filter's value is malformed: {error}.") from None
    return tuple(storable(item) if isinstance(item, str) else item for item in items)
