"""A queue's page. This is its half from the history; live/pages.py adds what it holds now."""

from dataclasses import replace
from typing import Any
from urllib.parse import quote, unquote

from datasette import Request

from collector.core.clock import HOUR, MINUTE, now_ms
from collector.history import History
from collector.history.statement import read_coverage
from collector.history.statistics import QueueTimes
from collector.model.record import OPEN_STATUSES, storable
from collector.query.filters import exact
from datasette_plugins.console.parts.figures import figures
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import Shown, link, with_time_range
from datasette_plugins.refusal import Refusal
from datasette_plugins.site import Site

_NAMES_SHOWN = 8
_ERRORS_SHOWN = 6


def queue_link(site: Site, name: str, **parameters: Any) -> PageUrl:
    if not name.strip("."):  # A browser would read it as a folder.
        return link(site, "/queue/jobs", queue=name, **parameters)
    return link(site, f"/queue/{quote(name, safe='')}", **parameters)


def queue_name(request: Request) -> str:
    name = unquote(request.url_vars.get("name", "jobs"))
    if name in ("jobs", "summary"):  # Without the parameter, these are names of queues too.
        name = request.args.get("queue") or name
    return storable(name)


async def queue_of_a_fleet(site: Site, request: Request) -> Shown:
    name = queue_name(request)
    if not (past := await queue_history(site, request, name)):
        raise Refusal(404, f"No queue named {name} is recorded. The overview lists them.")
    return Shown("queue.html", name=name, past=past)


async def queue_history(site: Site, request: Request, name: str) -> dict[str, Any] | None:
    """None if the history does not know this queue."""
    if not site.has_history:
        return None
    asked = PageUrl.of("", request)
    kept = asked.at("", "instance", "since_ms", "until_ms").pairs
    page = queue_link(site, name, instance=None)
    here = PageUrl(page.path, (*page.pairs, *kept))
    return await site.history.read(lambda history: _read(history, name, here, asked))


def _read(history: History, name: str, here: PageUrl, asked: PageUrl) -> dict[str, Any] | None:
    here = with_time_range(history, here)
    scope = here.replace(queue=exact(name))
    filters = scope.filters()
    if not history.coverage.known_queues((name,), filters.instance):
        return None
    length = (filters.until_ms or now_ms()) - (filters.since_ms or 0)
    # An hour would hide the start of most incidents.
    step_ms = 10 * MINUTE if 7 * HOUR < length < 36 * HOUR else None
    steps = history.statistics.timeseries(filters, step_ms).rows
    now = replace(filters, since_ms=None, until_ms=None)
    [statuses] = history.facets.count_unfinished(now, OPEN_STATUSES, ["status"], 9).values()
    return {
        "here": here,
        "scope": scope,
        "asked": asked,
        "steps": steps,
        "figures": figures(history, filters, steps),
        "times": history.statistics.times_per_queue(filters).get(name, QueueTimes()),
        "statuses": statuses.rows,
        "names": history.statistics.durations(filters, _NAMES_SHOWN),
        "errors": history.error_groups.seen(filters, _ERRORS_SHOWN),
        "coverage": read_coverage(history, filters),
    }
