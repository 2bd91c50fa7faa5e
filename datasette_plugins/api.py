"""Plugin: the JSON API under /v1. It has a route for each of history/endpoints.py."""

import logging
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from difflib import get_close_matches
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import orjson
import yaml
from datasette import Request, Response, hookimpl

from collector.history import History
from collector.history.budget import ASIDE_SECONDS, LONGEST_SECONDS, Budget
from collector.history.facets import Facet
from collector.history.page import Page
from collector.history.statement import Subject, read_coverage
from collector.history.suspects import Findings
from collector.query.filters import PARAMETERS, STATUSES, FilterError, Filters
from datasette_plugins.history import parameters
from datasette_plugins.history.endpoints import ENDPOINTS, Arguments, Endpoint, refuse_other_filters
from datasette_plugins.history.pools import REQUEST
from datasette_plugins.refusal import OUR_FAULT, Refusal
from datasette_plugins.site import Site
from datasette_plugins.web import access_log
from datasette_plugins.web.asgi import json_response, next_link
from datasette_plugins.writing import guard
from datasette_plugins.writing.writes import WRITES

log = logging.getLogger(__name__)

View = Callable[[Site, Request], Awaitable[Response]]

ROUTES = {endpoint.path: name for name, endpoint in ENDPOINTS.items()}
INSTANCES = "/v1/instances"  # It has no canned query, since a file has no instances.
# What other APIs call our parameters, where the spelling is no guide.
_SYNONYMS = {
    "search": "q",
    "order": "sort",
    "_sort_desc": "sort",
    "from": "since_ms",
    "start": "since_ms",
    "to": "until_ms",
    "end": "until_ms",
}
_LEAST_LIKENESS = 0.7
# The routes whose empty reply states the coverage, by their canned query.
_SUBJECTS: dict[str, Subject] = {
    "search": "finishes",
    "history_facets": "finishes",
    "history_unfinished": "unfinished",
    "history_attempts": "attempts",
    "flow": "flow",
    **dict.fromkeys(("job_names", "durations", "errors"), "counts"),
}


@hookimpl  # type: ignore[untyped-decorator]
def register_routes() -> list[tuple[str, Any]]:
    # Writes come first, since a field in a reading route's path may hold slashes.
    views: dict[str, dict[str, View]] = defaultdict(dict)
    for name, write in WRITES.items():
        views[write.path][write.method] = partial(_write, name)
    readers: dict[str, View] = {
        path: partial(_answer, ENDPOINTS[name]) for path, name in ROUTES.items()
    }
    for path, view in (readers | {INSTANCES: _instances}).items():
        views[path] |= {"GET": view, "HEAD": view}
    return [
        *((re.sub(r"\{(\w+)\}", r"(?P<\1>.+)", f"^{path}$"), _view(views[path])) for path in views),
        (r"^/v1/openapi\.json$", _openapi),
        (r"^/v1(?P<unknown>/.*|)$", _unknown),
    ]


async def _openapi(datasette: Site) -> Response:
    description = _description()
    return json_response(description | {"servers": [{"url": datasette.settings.base_url}]})


@cache
def _description() -> dict[str, Any]:
    return dict(yaml.safe_load(Path(__file__).with_name("openapi.yml").read_bytes()))


async def _unknown() -> Response:
    return json_response(
        {"error": f"No such route. There are {', '.join((*ROUTES, INSTANCES))}."}, 404
    )


def _view(by_method: dict[str, View]) -> View:
    async def view(datasette: Site, request: Request) -> Response:
        if request.method not in by_method:
            allowed = ", ".join(by_method)
            return json_response({"error": f"This route takes {allowed}."}, 405, allow=allowed)
        try:
            return await by_method[request.method](datasette, request)
        except FilterError as error:
            return json_response({"error": str(error)}, 400)
        except Refusal as refusal:
            return json_response({"error": refusal.message} | refusal.error_dict, refusal.status)
        except Exception:
            log.exception("%s failed", request.path)
            return json_response({"error": OUR_FAULT}, 500)

    return view


async def _write(name: str, site: Site, request: Request) -> Response:
    who = guard.author_of(site.settings, request)
    try:  # Whatever its stated type, since `curl -d` calls every body a form.
        body = orjson.loads((await request.post_body()).strip() or b"{}")
    except orjson.JSONDecodeError:
        body = None
    if not isinstance(body, dict):
        raise FilterError('The body must be one JSON object, with its names and texts in "quotes".')
    in_query = {
        key: texts[0] if len(texts) == 1 else texts
        for key, texts in REQUEST.get().arguments.items()
    }
    in_path = {key: unquote(text) for key, text in request.url_vars.items()}
    access_log.note(request, name)
    write = WRITES[name]
    return json_response(await write.carry_out(site, who, in_query | body | in_path), write.status)


async def _instances(site: Site, request: Request) -> Response:
    refuse_other_filters(["instance"], REQUEST.get().arguments)
    chosen = parameters.parse("instance", REQUEST.get().arguments)
    rows = await site.history.read(lambda history: history.coverage.instances(), "instances")
    return json_response([row for row in rows if not chosen or row["instance"] in chosen])


async def _answer(endpoint: Endpoint, site: Site, request: Request) -> Response:
    in_path = {name: [unquote(text)] for name, text in request.url_vars.items()}
    given = REQUEST.get().arguments | in_path
    _refuse_near_misses(endpoint, given)
    arguments = endpoint.parse(given)
    if endpoint.query == "search" and arguments.sort == "newest" and arguments.filters.is_empty():
        names = (name for name in PARAMETERS if name != "instance")
        raise FilterError(f"Give at least one filter: {', '.join(names)}.")

    def read(history: History) -> tuple[Arguments, Page[Any]]:
        timed = replace(arguments, budget=Budget(LONGEST_SECONDS))
        return timed, endpoint.read(history, timed)

    arguments, page = await site.history.read(read, endpoint.operation)
    if endpoint.query == "incident" and not page.rows:
        raise Refusal(404, "No incident has this id. It may have expired.")
    if endpoint.query in ("job", "incident"):
        if not page.rows:
            message = "No finish of this job is stored. Check its id and queue."
            raise Refusal(404, f"{message} {await _coverage(site, arguments.filters, 'finishes')}")
        return json_response(page.rows[0])
    headers = {}
    if changes := endpoint.next_page(arguments, page):
        headers["link"] = next_link(site, request, changes)
    # A list is a bare array, and an empty one has no row that could tell what it rests on.
    if isinstance(page, Facet | Findings) and page.note:
        headers["hoofprint-note"] = page.note
    elif stop := arguments.budget.stop:
        headers["hoofprint-note"] = f"{stop} Follow the Link header."
    elif not page.rows and (subject := _SUBJECTS.get(endpoint.query)):
        subject = "unfinished" if arguments.of == "unfinished" else subject
        headers["hoofprint-note"] = await _coverage(site, arguments.filters, subject)
    return json_response(page.rows, 200, **headers)


async def _coverage(site: Site, filters: Filters, subject: Subject) -> str:
    """What an empty reply could not see."""

    def read(history: History) -> list[str]:
        of_jobs = subject == "finishes"
        coverage = read_coverage(history, filters, subject, with_unfinished=of_jobs, is_empty=True)
        aside = Budget(ASIDE_SECONDS)
        if of_jobs and history.unfinished.keys(filters, None, 1, None, aside):
            return ["An unfinished job matches, which /v1/unfinished lists.", *coverage.texts()]
        if aside.stop:
            return ["An unfinished job may match. Ask /v1/unfinished.", *coverage.texts()]
        return coverage.texts()

    return " ".join(await site.history.read(read))


def _refuse_near_misses(endpoint: Endpoint, given: dict[str, list[str]]) -> None:
    """Refuse a parameter like `status=failed`: ignored, it gives a wrong answer that looks right.

    Other unknown ones pass, since clients add cache busters.
    """
    taken = endpoint.takes
    for name in given:
        if name in taken:
            continue
        if name in ("page", "offset") and "limit" in taken:
            raise FilterError(f"This route does not take {name}. Follow a reply's Link header.")
        if name == "state" and "status" in taken and set(STATUSES) & {*map(str.lower, given[name])}:
            raise FilterError("An unfinished job has no state. Did you mean status?")
        if name != "status" and any(name in other.takes for other in ENDPOINTS.values()):
            continue
        spelled = _SYNONYMS.get(name, name[:80].lower())
        for meant in get_close_matches(spelled, taken, 1, _LEAST_LIKENESS):
            raise FilterError(f"{name[:80]!r} is no parameter. Did you mean {meant}?")
