"""Which matches a view of the jobs covers. /console and /history/jobs share these parameters."""

import math
import re
from typing import NamedTuple
from urllib.parse import parse_qsl

from collector.history import History
from collector.history.finishes import ResultWindow
from collector.query.filters import FilterError
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.search.search import parse_search
from datasette_plugins.history.parameters import is_key

# A page shows what this much searching finds, and then fetches itself again with `_wait`.
SEARCH_SECONDS = 0.3
_SORTS = ("seq", "duration_ms", "wait_ms")
# These options of Datasette's would search outside the window, at any cost.
_UNBOUNDED = re.compile("_(where|through|timelimit|search_.*|fts_.*|filter_.*)")
_CURSOR = re.compile(r"(?P<value>-?[0-9]{1,29}|\$null)(?:,(?P<key>[0-9]{1,29}))?")


class Order(NamedTuple):
    field: str
    is_descending: bool


class Cursor(NamedTuple):
    """The last row of the previous page, written as Datasette writes `_next`."""

    value: int | None  # Of the field that the rows are sorted by.
    key: int

    def __str__(self) -> str:
        return f"{'$null' if self.value is None else self.value},{self.key}"


def search_url(asked: PageUrl) -> PageUrl:
    """The search's own URL: `_search` is spelled `q`, and what `_filters` holds is unpacked."""
    pairs = []
    for name, text in asked.pairs:
        if _UNBOUNDED.fullmatch(name):
            raise FilterError(f"The jobs table does not take {name[:40]}. Use q, or the SQL page.")
        if name == "_filters":
            pairs += parse_qsl(text)
        elif name != "_wait":
            pairs.append(("q" if name == "_search" else name, text))
    return PageUrl(asked.path, tuple(pairs))


def order_of(here: PageUrl) -> Order:
    ascending, descending = here.get("_sort"), here.get("_sort_desc")
    if ascending and descending:
        raise FilterError("The jobs table takes one order: _sort or _sort_desc.")
    field = ascending or descending or "seq"
    if field not in _SORTS:
        name = "_sort" if ascending else "_sort_desc"
        raise FilterError(f"{name} takes {', '.join(_SORTS)}. The SQL page sorts by anything.")
    return Order(field, is_descending=not ascending)


def cursor_of(here: PageUrl) -> Cursor | None:
    if not (text := here.get("_next")):
        return None
    parts = _CURSOR.fullmatch(text)
    if not (parts and all(map(is_key, re.findall("[0-9]+", text)))):
        raise FilterError("_next takes the value from a page's link to the next.")
    value = None if parts["value"] == "$null" else int(parts["value"])
    return Cursor(value, int(parts["key"] or value or 0))


def find(history: History, here: PageUrl, seconds: float = math.inf) -> ResultWindow:
    query, order = parse_search(history, here), order_of(here)
    if order == ("duration_ms", True):
        return history.finishes.slowest_window(query, seconds)
    # In the default order the window moves along with the pages, so that they reach every match.
    cursor = cursor_of(here) if order == ("seq", True) else None
    return history.finishes.newest_window(query, cursor.value if cursor else None, seconds)


def page_of_window(
    history: History, here: PageUrl, window: ResultWindow, size: int
) -> tuple[list[int], PageUrl | None]:
    """The keys on this page of the window, and the URL of the next page."""
    order = order_of(here)

    def rank(row: Cursor) -> tuple[int, int, int]:
        """As in SQL, an unknown value is the least. Of equal values, the older row is first."""
        sign = -1 if order.is_descending else 1
        return sign * (row.value is not None), sign * (row.value or 0), row.key

    if order.field == "seq":
        rows = [Cursor(key, key) for key in window.keys]
    else:
        numbers = history.finishes.values(window.keys, order.field)
        rows = [Cursor(value, key) for key, value in numbers.items()]
    rows.sort(key=rank)
    if previous := cursor_of(here):
        rows = [row for row in rows if rank(row) > rank(previous)]
    keys = [row.key for row in rows[:size]]
    window_moves_on = order == ("seq", True) and window.covers != "all" and not window.is_partial
    if not keys or (len(rows) <= size and not window_moves_on):
        return keys, None
    descending = order.field if order.is_descending else None
    return keys, here.replace(_sort_desc=descending, _next=rows[len(keys) - 1])
