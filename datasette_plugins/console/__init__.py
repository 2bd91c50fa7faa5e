"""Plugin: the console's history pages, and the look of Datasette's own."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from datasette import hookimpl
from jinja2 import Environment, FileSystemBytecodeCache

from collector.history.statement import lateness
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
from datasette_plugins.console.parts import assets, charts, display, instances, time_charts
from datasette_plugins.console.parts.json_tree import json_tree
from datasette_plugins.console.parts.marks import chart_marks
from datasette_plugins.console.parts.pages import (
    QUICK_RANGES,
    history_page,
    link,
    page,
    retry_url,
    trace_url,
)
from datasette_plugins.console.parts.timeline import Axis
from datasette_plugins.console.queue import queue_link
from datasette_plugins.console.search import export, hints, jobs, search_box
from datasette_plugins.console.search.job_rows import OUTCOME_FILTERS, job_link, newest_rows
from datasette_plugins.console.search.replay import replay_command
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
# Templates call these without their first argument, which is the site.
_OF_THE_SITE: tuple[Callable[..., Any], ...] = (
    *(link, job_link, queue_link, retry_url, trace_url, suspects.suspects_url, job.list_before),
    *(assets.asset, instances.silences, instances.page_for_any_instance),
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
def register_routes(datasette: Site) -> list[tuple[str, Any]]:
    return [
        (r"^/static/(?P<file>.*)$", assets.serve),
        (r"^/$", page(overview)),
        (r"^/console$", history_page(partial(jobs.jobs, datasette))),
        (r"^/console\.(?P<format>csv|json)$", page(export.export)),
        (r"^/console/hints$", history_page(partial(hints.hints, datasette))),
        (r"^/console/suspects$", history_page(suspects.suspects, *suspects.PARAMETERS)),
        (r"^/job$", history_page(job.job)),
        (r"^/flow$", history_page(flow.flow)),
        (r"^/errors$", history_page(errors.errors, *_LIST_PARAMETERS, *errors.PARAMETERS)),
        (
            r"^/error$",
            history_page(partial(error_group.error_group, datasette), *error_group.PARAMETERS),
        ),
        (r"^/incidents$", history_page(incidents.incidents, *incidents.PARAMETERS)),
        (r"^/incident$", history_page(partial(incident.incident, datasette), *incident.PARAMETERS)),
        (r"^/schedulers$", history_page(schedulers.schedulers, *schedulers.PARAMETERS)),
        (r"^/attempts$", history_page(attempts.attempts, *attempts.PARAMETERS)),
        (r"^/names$", history_page(names.names, *_LIST_PARAMETERS)),
    ]


@hookimpl  # type: ignore[untyped-decorator]
def prepare_jinja2_environment(env: Environment, datasette: Site) -> None:
    def read(ask: Callable[..., Any]) -> Callable[..., Any]:
        """A template's call of `ask`, which also gets the history, on a query thread."""
        return lambda *given: datasette.history.read(lambda history: ask(history, *given))

    # Globals, not `extra_template_vars`, which reach neither macros nor error pages.
    env.filters |= {function.__name__: function for function in _FILTERS}
    env.tests["is_stack"] = display.is_stack
    source = "PostgreSQL" if datasette.settings.postgres_url else "Redis"
    env.globals |= {
        "source_name": "BullMQ" if datasette.is_fleet else source,  # A fleet may have both.
        **{function.__name__: partial(function, datasette) for function in _OF_THE_SITE},
        "newest_rows": read(newest_rows),
        "late_notes": read(lambda history, here: list(lateness(history, here.filters()))),
        "error_pattern": read(lambda history, id: history.error_groups.pattern(id)),
        "attention": read(incidents.attention),
        "chart_marks": read(partial(chart_marks, datasette)),
        "axis_of": Axis.of,
        "replay_command": replay_command,
        "charts": charts,
        "time_charts": time_charts,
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
