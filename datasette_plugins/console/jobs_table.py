"""/console: Datasette's own table view of `jobs`, narrowed to a window of the matches.

Datasette takes every plain parameter for a column filter, and `_search` collects every match.
So the filters reach it under one parameter that it ignores, and come back as a list of keys.
"""

import math
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

from datasette import Request, hookimpl
from datasette.filters import FilterArguments
from datasette.views.table import TableView

from collector.history.database import as_json
from collector.history.filters import FilterError, Filters
from datasette_plugins.console import coverage, export
from datasette_plugins.console.address import Address
from datasette_plugins.console.display import exact
from datasette_plugins.console.job_rows import job_rows
from datasette_plugins.console.pages import Row
from datasette_plugins.console.search import AMONG, Search
from datasette_plugins.console.window import SIZE, Window, newest, slowest
from datasette_plugins.site import Site

_SORTS = ("seq", "duration_ms", "wait_ms")
_FACET_ORDER = ("state", "errored", "queue", "name")
# A page shows what this much searching finds, and then fetches itself again with `_wait`.
_PATIENCE_SECONDS = 0.03
_NOT_THE_READERS = ("_filters", "_col", "_nocount", "_wait")
_UNBOUNDED = re.compile("_(where|through|timelimit|search_.*|fts_.*|filter_.*)")


class _JobsView(TableView):  # type: ignore[misc]
    async def sortable_columns_for_table(self, *_: Any, **__: Any) -> set[str]:
        return set(_SORTS)


class FacetValue(NamedTuple):
    label: str
    jobs: int | None
    toggle: Address
    is_selected: bool


async def table(site: Site, request: Request) -> Any:
    pairs = [_option(*pair) for pair in parse_qsl(request.query_string)]
    if {"_sort", "_sort_desc"} <= dict(pairs).keys():
        raise FilterError("The jobs table takes one order: _sort or _sort_desc.")
    options = [pair for pair in pairs if pair[0].startswith("_")]
    if filters := [pair for pair in pairs if pair not in options]:
        options.append(("_filters", urlencode(filters)))
    format = request.url_vars.get("format")
    if not format:
        if not dict(options).get("_size", "1").strip(" 0+-"):  # It would say that nothing matches.
            raise FilterError(f"_size takes a number of rows from 1 to {SIZE}, or max.")
        # job_rows reads the other columns, and the window is its own count.
        options += [("_col", "id"), ("_nocount", "1")]
    scope = request.scope | {
        "query_string": urlencode(options).encode(),
        "raw_path": b"/history/jobs" + (f".{format}".encode() if format else b""),
        "url_route": {"kwargs": {"database": "history", "table": "jobs", "format": format}},
    }
    return await _JobsView.as_view(site)(Request(scope, request.receive), None)


def _option(name: str, text: str) -> tuple[str, str]:
    """One of Datasette's own parameters, as far as a window can honour it."""
    if _UNBOUNDED.fullmatch(name):
        raise FilterError(f"The jobs table does not take {name[:40]}. Use q, or the SQL page.")
    if name in ("_sort", "_sort_desc") and text not in _SORTS:
        raise FilterError(f"{name} takes {', '.join(_SORTS)}. The SQL page sorts by anything.")
    if name == "_size" and text.strip().lstrip("+0") in ("max", str(SIZE)):
        text = str(SIZE - 1)  # Datasette offers a next page only if it sees one more row.
    return "q" if name == "_search" else name, text


@hookimpl  # type: ignore[untyped-decorator]
def filters_from_request(
    datasette: Site, request: Request, table: str
) -> Callable[[], Awaitable[FilterArguments]] | None:
    return partial(_narrow, datasette, request) if table == "jobs" else None


async def _narrow(site: Site, request: Request) -> FilterArguments:
    pairs = [pair for text in request.args.getlist("_filters") for pair in parse_qsl(text)]
    pairs += [pair for pair in parse_qsl(request.query_string) if pair[0] not in _NOT_THE_READERS]
    here = Address(site.urls.path("/console"), tuple(pairs))
    search = Search.at(here)
    sort = here.get("_sort_desc", "" if here.get("_sort") else "seq")
    wants_all = request.url_vars.get("format") or request.args.get("_wait")
    patience = math.inf if wants_all else _PATIENCE_SECONDS
    if sort == "duration_ms":
        window = await site.history.execute_fn(lambda db: slowest(db, search, patience))
    else:
        before = _cursor(here) if sort == "seq" else None
        window = await site.history.execute_fn(lambda db: newest(db, search, before, patience))
    context = {
        "here": here,
        "window": window,
        "window_size": SIZE,
        "whole_search": Address(here.path, (*here.pairs, ("_wait", "1"))),
        "most_exported": export.MOST_ROWS,
        "job_rows": lambda rows: job_rows(site, [row["seq"] for row in rows], search.filters.q),
        "facets": partial(_facets, site, here, window),
        "error_pattern": partial(_error_pattern, site, search.filters),
        "coverage": partial(coverage.describe, site, here),
        "unrepaired_gaps": partial(coverage.unrepaired_gaps, site, here),
    }
    return FilterArguments([AMONG], {"keys": as_json(window.keys)}, [], context)


def _cursor(here: Address) -> int | None:
    cursor = re.fullmatch(r"(?:([0-9]{1,16})(,[0-9]+)?)?", here.get("_next"))
    if not cursor:
        raise FilterError("_next takes the value from a page's link to the next.")
    return int(cursor[1]) if cursor[1] else None


async def _error_pattern(site: Site, filters: Filters) -> str | None:
    sql = "select pattern from error_groups where id = ?"
    rows = (await site.history.execute(sql, [filters.error_group])).rows
    return rows[0]["pattern"] if rows else None


async def _facets(
    site: Site, here: Address, window: Window, results: dict[str, Row]
) -> dict[str, list[FacetValue]]:
    """Datasette's facet counts, with links that speak the console's parameters."""
    counts: dict[str, dict[Any, int | None]] = {
        name: {item["value"]: item["count"] for item in results[name]["results"]}
        for name in dict.fromkeys((*_FACET_ORDER, *results))
        if name in results
    }
    filters = here.filters()
    if window.covers != "all" and filters.queue is None and "queue" in counts:
        # A quiet queue may have matches beyond the window, and must stay one click away.
        queues = await site.history.execute(
            "select distinct queue from streams order by 1 limit 50"
        )
        counts["queue"] |= {name: None for (name,) in queues if name not in counts["queue"]}
    return {
        name: [_facet_value(here, filters, name, *item) for item in found.items()]
        for name, found in counts.items()
    }


def _facet_value(
    here: Address, filters: Filters, name: str, value: Any, jobs: int | None
) -> FacetValue:
    label = text = str(value)
    if name == "errored":
        label, text = ("Yes", "true") if value else ("No", "false")
    elif name in ("queue", "name"):
        text = exact(text)
    in_force = vars(filters).get(name, here.get(name) or None)
    is_selected = in_force in (value, (value,), str(value))
    return FacetValue(label, jobs, here.but(**{name: None if is_selected else text}), is_selected)
