"""Plugin: the JSON API under /v1. It has a route for each of history/endpoints.py."""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace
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
from collector.query.filters import PARAMETERS, FilterError, Filters
from datasette_plugins.history import parameters
from datasette_plugins.history.endpoints import ENDPOINTS, Arguments, Endpoint, refuse_others
from datasette_plugins.history.pools import REQUEST
from datasette_plugins.refusal import Refusal
from datasette_plugins.site import Site
from datasette_plugins.web import access
from datasette_plugins.web.asgi import json_error, json_response
from datasette_plugins.web.visit import visit_of
from datasette_plugins.writing.writes import WRITES

View = Callable[[Site, Request], Awaitable[Response]]

ROUTES = {endpoint.path: name for name, endpoint in ENDPOINTS.items()}
INSTANCES = "/v1/instances"  # It has no canned query, since a file has no instances.
_READING = ("GET", "HEAD")


@hookimpl  # type: ignore[untyped-decorator]
def register_routes() -> list[tuple[str, Any]]:
    # Writes come first, since a field in a reading route's path may hold slashes.
    views: dict[str, dict[str, View]] = defaultdict(dict)
    for name, write in WRITES.items():
        views[write.path][write.method] = partial(_write, name)
    for path, name in ROUTES.items():
        views[path] |= dict.fromkeys(_READING, partial(_answer, ENDPOINTS[name]))
    views[INSTANCES] = dict.fromkeys(_READING, _instances)
    return [
        *((re.sub(r"\{(\w+)\}", r"(?P<\1>.+)", f"^{path}$"), _view(views[path])) for path in views),
        (r"^/v1/openapi\.json$", _openapi),
        (r"^/v1(?P<unknown>/.*|)$", _unknown),
    ]


async def _openapi(datasette: Site) -> Response:
    return json_response(_description() | {"servers": [{"url": datasette.settings.base_url}]})


@cache
def _description() -> dict[str, Any]:
    return dict(yaml.safe_load(Path(__file__).with_name("openapi.yml").read_bytes()))


async def _unknown() -> Response:
    raise Refusal(404, f"No such route. There are {', '.join((*ROUTES, INSTANCES))}.")


def _view(by_method: dict[str, View]) -> View:
    async def view(datasette: Site, request: Request) -> Response:
        if request.method not in by_method:
            allowed = ", ".join(by_method)
            return json_error(405, f"This route takes {allowed}.", allow=allowed)
        return await by_method[request.method](datasette, request)

    return view


async def _write(name: str, site: Site, request: Request) -> Response:
    who = access.author_of(site.settings, request)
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
    visit_of(request).event = name
    write = WRITES[name]
    return json_response(await write.carry_out(site, who, in_query | body | in_path), write.status)


async def _instances(site: Site, request: Request) -> Response:
    refuse_others(["instance"], REQUEST.get().arguments)
    chosen = parameters.parse("instance", REQUEST.get().arguments)
    rows = await site.history.read(lambda history: history.coverage.instances(), "instances")
    return json_response([row for row in rows if not chosen or row["instance"] in chosen])


async def _answer(endpoint: Endpoint, site: Site, request: Request) -> Response:
    in_path = {name: [unquote(text)] for name, text in request.url_vars.items()}
    arguments = endpoint.parse(REQUEST.get().arguments | in_path)
    if endpoint.query == "search" and arguments.sort == "newest" and arguments.filters.is_empty():
        names = (name for name in PARAMETERS if name != "instance")
        raise FilterError(f"Give at least one filter: {', '.join(names)}.")

    def read(history: History) -> tuple[Arguments, Page[Any]]:
        timed = replace(arguments, budget=Budget(LONGEST_SECONDS))
        return timed, endpoint.read(history, timed)

    arguments, page = await site.history.read(read, endpoint.operation)
    subject = "unfinished" if arguments.of == "unfinished" else endpoint.subject
    if endpoint.missing:
        if page.rows:
            return json_response(page.rows[0])
        notes = [await _coverage(site, arguments.filters, subject)] if subject else []
        raise Refusal(404, " ".join([endpoint.missing, *notes]))
    REQUEST.get().next_page = endpoint.next_page(arguments, page)
    headers = {}
    # A list is a bare array, and an empty one has no row that could tell what it rests on.
    if isinstance(page, Facet | Findings) and page.note:
        headers["hoofprint-note"] = page.note
    elif stop := arguments.budget.stop:
        headers["hoofprint-note"] = f"{stop} Follow the Link header."
    elif subject and not page.rows:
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
