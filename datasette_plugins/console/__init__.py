"""Plugin: the console's history pages, and the look that every Datasette page wears."""

import zlib
from functools import cache, partial
from pathlib import Path
from typing import Any

from datasette import hookimpl
from jinja2 import Environment

from datasette_plugins.console import (
    charts,
    coverage,
    display,
    errors,
    export,
    flow,
    job,
    jobs_table,
    names,
)
from datasette_plugins.console.address import Address
from datasette_plugins.console.cells import render_cell
from datasette_plugins.console.giving_way import YieldingTemplate
from datasette_plugins.console.job_rows import OUTCOME_FILTERS, newest_rows
from datasette_plugins.console.jobs_table import filters_from_request
from datasette_plugins.console.json_tree import json_tree
from datasette_plugins.console.overview import overview
from datasette_plugins.console.pages import QUICK_RANGES, link, page
from datasette_plugins.console.second_try import second_try
from datasette_plugins.console.spreadsheets import asgi_wrapper
from datasette_plugins.site import Site

__all__ = ["asgi_wrapper", "filters_from_request", "render_cell"]

_LIVE = ("Live queues", "/queues")
_SECTIONS = (
    *(("Overview", "/"), ("Jobs", "/console"), ("Errors", "/errors"), ("Names", "/names")),
    *(_LIVE, ("SQL", "/history")),
)
_LIST_PARAMETERS = (
    *("contains", "queue", "name", "state", "since_ms", "until_ms"),
    *("sort", "page", "offset"),
)


@hookimpl  # type: ignore[untyped-decorator]
def register_routes() -> list[tuple[str, Any]]:
    return [
        (r"^/$", page(overview)),
        (r"^/console$", page(jobs_table.table)),
        (r"^/history/jobs(\.(?P<format>\w+))?$", page(jobs_table.table)),
        (r"^/console\.(?P<format>csv|json)$", page(export.export)),
        (r"^/job$", page(job.job)),
        (r"^/flow$", page(flow.flow)),
        (r"^/errors$", page(errors.errors, *_LIST_PARAMETERS, "new_since_ms", "error_group")),
        (r"^/names$", page(names.names, *_LIST_PARAMETERS)),
    ]


@hookimpl  # type: ignore[untyped-decorator]
def prepare_jinja2_environment(env: Environment, datasette: Site) -> None:
    env.template_class = YieldingTemplate
    # Globals, not `extra_template_vars`, which reach neither macros nor error pages.
    has_history = datasette.settings.store_enabled
    env.filters |= {function.__name__: function for function in (*display.FILTERS, json_tree)}
    env.globals |= {
        "link": partial(link, datasette),
        "asset": partial(_asset, datasette),
        "newest_rows": partial(newest_rows, datasette),
        "second_try": partial(second_try, datasette),
        "away_since": partial(coverage.away_since, datasette),
        "charts": charts,
        "has_history": has_history,
        "sections": _SECTIONS if has_history else (_LIVE,),
        "quick_ranges": QUICK_RANGES,
        "outcome_filters": OUTCOME_FILTERS,
    }


@cache
def _asset(site: Site, name: str) -> Address:
    """A static file's URL, which changes with its content so that no upgrade meets a stale copy."""
    version = zlib.crc32((Path(__file__).parent / "static" / name).read_bytes())
    return link(site, f"/static/{name}", v=version)
