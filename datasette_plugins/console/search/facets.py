"""A search's facets and its columns from the payload.

A page first counts the matches of its window, which is quick. Where there are more, it then fetches
itself with `_wait`, and that counts them all or says that it took a sample.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from collector.history import History
from collector.history.facets import COLUMNS, Facet, Field, parse_field
from collector.history.finishes import WINDOW_SIZE, ResultWindow
from collector.model.record import storable
from collector.query import payloads
from collector.query.filters import FilterError, Filters, exact
from collector.query.tree import Value
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.search.search import parse_search
from datasette_plugins.console.search.search_box import (
    requires,
    value_term,
    with_term,
    without_term,
)

_ALWAYS = ("state", "errored", "queue", "name")
_SIZE = 30
_QUEUES_OFFERED = 50
_MOST_PATHS = 8
_UNFINISHED_SECONDS = 0.15


class FacetValue(NamedTuple):
    label: str
    jobs: int | None
    toggle: PageUrl
    is_selected: bool
    term: str | None = None  # What the link adds to the query.


class FacetList(NamedTuple):
    values: list[FacetValue]
    has_more: bool
    note: str  # Set where the counts are from a sample, and so are lower bounds.


class Counts(NamedTuple):
    facets: dict[str, FacetList]
    matches: int | None  # All of them, if they were counted.
    can_count_more: bool  # Whether the page with `_wait` would know more.


class UnfinishedCounts(NamedTuple):
    facets: dict[str, FacetList]
    chosen: Facet  # By status, as is the next.
    of_any_status: Facet


def count(
    history: History, here: PageUrl, window: ResultWindow, *, waits: bool, is_fleet: bool
) -> Counts:
    filters, size = here.filters(), _size(here)
    added = _added(here, "_facet")
    always = ("instance", *_ALWAYS) if is_fleet else _ALWAYS
    columns = history.finishes.fields() if added else always
    paths = [field for field in added if field not in columns and _path("_facet", field)]
    fields = list(dict.fromkeys((*always, *added)))
    is_whole = window.covers == "all" and not here.get("_next")
    counts_all = waits and not is_whole
    asked = [
        field for field in fields if field in paths or (counts_all and field in (*COLUMNS, *always))
    ]
    also = parse_search(history, here, Filters()) if here.column_filters() else None
    found = history.facets.count(filters, asked, size, also=also) if asked else {}
    note = f"Counted in {len(window.keys):,} of the matches." if counts_all else ""

    def of_window(field: str) -> FacetList:
        page = history.finishes.facet(window.keys, field, size)
        counts: dict[Value, int | None] = dict(page.rows)
        if window.covers != "all":
            for name in _beyond_window(history, filters, field)[:_QUEUES_OFFERED]:
                counts.setdefault(name, None)
        return FacetList(_values(here, field, counts), page.has_more, note)

    facets = {
        field: _listed(here, field, found[field]) if field in found else of_window(field)
        for field in fields
    }
    matches = found["state"].matches if counts_all else None
    return Counts(facets, matches, not (is_whole or waits))


def count_unfinished(
    history: History, here: PageUrl, statuses: tuple[str, ...] | None, *, is_fleet: bool
) -> UnfinishedCounts:
    fields = ["instance"] * is_fleet + ["queue", "name", *_added(here, "_facet")]
    count = partial(history.facets.count_unfinished, here.filters(), seconds=_UNFINISHED_SECONDS)
    found = count(statuses, [*fields, "status"], _size(here))
    every = count(None, ["status"], _SIZE) if statuses else found
    facets = {field: _listed(here, field, found[field]) for field in fields}
    return UnfinishedCounts(facets, found["status"], every["status"])


def _beyond_window(history: History, filters: Filters, field: str) -> list[str]:
    """A quiet queue or instance may have older matches, and must stay one click away."""
    if field == "queue" and filters.queue is None:
        return history.coverage.followed_queues(filters.instance)
    if field == "instance" and filters.instance is None:
        return [row["instance"] for row in history.coverage.instances()]
    return []


def columns(
    history: History, here: PageUrl, keys: Sequence[int]
) -> dict[str, dict[str, list[str]]]:
    """For each path that `_column` names, the values of each row by its `record`."""
    paths = {name: _path("_column", name) for name in _added(here, "_column")}
    cells: dict[str, dict[str, list[str]]] = {name: {} for name in paths}
    unread: Sequence[int] = sorted(keys, reverse=True) if paths else ()
    while unread:
        rows, unread = history.finishes.export(unread)
        for row in rows:
            documents = {root: payloads.decode(row[root] or "{}") for root in ("data", "result")}
            for name, path in paths.items():
                values = sorted(payloads.values_at(documents[path.column], path.keys))
                cells[name][row["record"]] = list(map(storable, values))
    return cells


def _added(here: PageUrl, option: str) -> list[str]:
    names = list(dict.fromkeys(filter(None, (name.strip(" :") for name in here.all(option)))))
    if sum("." in name for name in names) > _MOST_PATHS:
        raise FilterError(f"{option} takes up to {_MOST_PATHS} paths. Remove one.")
    return names


def _path(option: str, name: str) -> Field:
    if name.startswith(("data.", "result.")):
        return parse_field(name)
    others = " or a column of the jobs table" if option == "_facet" else ""
    raise FilterError(f"{option} takes a path such as data.customer.id{others}, not {name[:80]!r}.")


def _size(here: PageUrl) -> int:
    text = here.get("_facet_size")
    if text.isdecimal() and len(text) < 10:
        return min(int(text), WINDOW_SIZE)
    return WINDOW_SIZE if text == "max" else _SIZE


def _listed(here: PageUrl, field: str, facet: Facet) -> FacetList:
    counts = {row["value"]: row["count"] for row in facet.rows}
    return FacetList(_values(here, field, counts), facet.has_more, facet.note)


def _values(here: PageUrl, field: str, counts: Mapping[Any, int | None]) -> list[FacetValue]:
    if "." in field:
        return [_of_path(here, field, str(value), jobs) for value, jobs in counts.items()]
    in_force = vars(here.filters()).get(field, here.get(field) or None)
    values = []
    for value, jobs in counts.items():
        label = text = str(value)
        if field == "errored":
            label, text = ("Yes", "true") if value else ("No", "false")
        elif field in ("instance", "queue", "name"):
            text = exact(text)
        is_selected = in_force in (value, (value,), str(value))
        toggle = here.replace(**{field: None if is_selected else text})
        values.append(FacetValue(label, jobs, toggle, is_selected))
    return values


def _of_path(here: PageUrl, field: str, value: str, jobs: int | None) -> FacetValue:
    label, term = value[: payloads.MAX_VALUE_LENGTH] or '""', value_term(field, value)
    if requires(here, term):
        return FacetValue(label, jobs, without_term(here, term), True)
    return FacetValue(label, jobs, with_term(here, term), False, term)
