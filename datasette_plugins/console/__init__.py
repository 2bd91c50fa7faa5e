"""Plugin: the console's history pages, and the look of Datasette's own."""

import os
import zlib
from functools import cache, partial
from pathlib import Path
from typing import Any

from datasette import hookimpl
from jinja2 import Environment, FileSystemBytecodeCache

from datasette_plugins.console import (
    attempts,
    error_group,
    errors,
    flow,
    incident,
    incidents,
    job,
    names,
    schedulers,
    suspects,
)
from datasette_plugins.console.overview import overview
from datasette_plugins.console.parts import charts, display, instances, time_charts
from datasette_plugins.console.parts.json_tree import json_tree
from datasette_plugins.console.parts.marks import chart_marks
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import QUICK_RANGES, late_notes, link, page, trace_url
from datasette_plugins.console.queue import queue_link
from datasette_plugins.console.search import export, hints, jobs, search_box
from datasette_plugins.console.search.job_rows import OUTCOME_FILTERS, job_link, newest_rows
from datasette_plugins.console.search.replay import replay_command
from datasette_plugins.console.search.search_box import showing_faults
from datasette_plugins.site import TEMPLATES, Site

_STOCK_TEMPLATES = (
    *("table.html", "_table.html", "_facet_results.html", "_description_source_license.html"),
    *("default:query.html", "_codemirror.html", "_codemirror_foot.html", "row.html"),
    "default:table.html",
)
_FILTERS = (
    *(*display.FILTERS, json_tree),
    *(search_box.with_term, search_box.without_term, search_box.requires, search_box.value_link),
)
_LIVE = ("Live queues", "/queues")
_SECTIONS = (
    *(("Overview", "/"), ("Incidents", "/incidents"), ("Jobs", "/console")),
    *(("Errors", "/errors"), ("Names", "/names"), ("Schedulers", "/schedulers")),
    *(_LIVE, ("SQL", "/history")),
)
_LIST_PARAMETERS = (
    *("contains", "instance", "queue", "name", "state", "since_ms", "until_ms"),
    *("sort", "page", "offset"),
)


@hookimpl  # type: ignore[untyped-decorator]
def register_routes() -> list[tuple[str, Any]]:
    return [
        (r"^/$", page(overview)),
        (r"^/console$", page(showing_faults(jobs.jobs, "/console"))),
        (r"^/console\.(?P<format>csv|json)$", page(export.export)),
        (r"^/console/hints$", page(hints.hints)),
        (
            r"^/console/suspects$",
            page(showing_faults(suspects.suspects, "/console/suspects"), *suspects.PARAMETERS),
        ),
        (r"^/job$", page(job.job)),
        (r"^/flow$", page(flow.flow)),
        (r"^/errors$", page(errors.errors, *_LIST_PARAMETERS, *errors.PARAMETERS)),
        (r"^/error$", page(error_group.error_group, *error_group.PARAMETERS)),
        (r"^/incidents$", page(incidents.incidents, *incidents.PARAMETERS)),
        (r"^/incident$", page(incident.incident, *incident.PARAMETERS)),
        (r"^/schedulers$", page(schedulers.schedulers, *schedulers.PARAMETERS)),
        (
            r"^/attempts$",
            page(showing_faults(attempts.attempts, "/attempts"), *attempts.PARAMETERS),
        ),
        (r"^/names$", page(names.names, *_LIST_PARAMETERS)),
    ]


@hookimpl  # type: ignore[untyped-decorator]
def prepare_jinja2_environment(env: Environment, datasette: Site) -> None:
    # Globals, not `extra_template_vars`, which reach neither macros nor error pages.
    env.filters |= {function.__name__: function for function in _FILTERS}
    env.tests["is_stack"] = display.is_stack
    source = "PostgreSQL" if datasette.settings.postgres_url else "Redis"
    env.globals |= {
        "source_name": "BullMQ" if datasette.is_fleet else source,  # A fleet may have both.
        "link": partial(link, datasette),
        "job_link": partial(job_link, datasette),
        "queue_link": partial(queue_link, datasette),
        "trace_url": partial(trace_url, datasette),
        "suspects_url": partial(suspects.suspects_url, datasette),
        "asset": cache(partial(_asset, datasette)),
        "newest_rows": partial(newest_rows, datasette),
        "late_notes": partial(late_notes, datasette),
        "attention": partial(incidents.attention, datasette),
        "silences": partial(instances.silences, datasette),
        "page_for_any_instance": partial(instances.page_for_any_instance, datasette),
        "replay_command": replay_command,
        "charts": charts,
        "time_charts": time_charts,
        "chart_marks": partial(chart_marks, datasette),
        "has_history": datasette.has_history,
        "is_fleet": datasette.is_fleet,
        "sections": _sections(datasette),
        "quick_ranges": QUICK_RANGES,
        "outcome_filters": OUTCOME_FILTERS,
    }
    # Compile the templates now, or each page's first request would be its slowest by far.
    # That takes half of the start, so the tests, which start many consoles, share the result.
    if folder := os.environ.get("_HOOFPRINT_TEMPLATE_CACHE"):
        env.bytecode_cache = FileSystemBytecodeCache(folder)
    for name in (*(path.name for path in TEMPLATES.glob("*.html")), *_STOCK_TEMPLATES):
        env.get_template(name)


def _sections(site: Site) -> tuple[tuple[str, str], ...]:
    if site.is_fleet:
        return tuple(section for section in _SECTIONS if section != _LIVE)
    return _SECTIONS if site.has_history else (_LIVE,)


def _asset(site: Site, name: str) -> PageUrl:
    """A static file's URL, which changes with its content so that no upgrade meets a stale copy."""
    version = zlib.crc32((Path(__file__).parent / "static" / name).read_bytes())
    return link(site, f"/static/{name}", v=version)
