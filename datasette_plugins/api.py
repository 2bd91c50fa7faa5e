"""Plugin: the JSON API under /v1. Each route runs a canned query from metadata.yml."""

import logging
import re
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import unquote

from datasette import Request, Response, hookimpl

from collector.history.filters import PARAMETERS, FilterError, parse_filters
from datasette_plugins.history.lanes import VISIT
from datasette_plugins.refusal import Refusal
from datasette_plugins.site import Site
from datasette_plugins.web.asgi import json_response, next_link

log = logging.getLogger(__name__)

ROUTES = {
    "/v1/search": "search",
    "/v1/jobs/{id}": "job",
    "/v1/stats/job-names": "job_names",
    "/v1/stats/timeseries": "timeseries",
    "/v1/stats/durations": "durations",
    "/v1/errors": "errors",
    "/v1/flows/{trace_id}": "flow",
    "/v1/queues": "queues",
    "/v1/gaps": "history_gaps",
}


@hookimpl  # type: ignore[untyped-decorator]
def register_routes() -> list[tuple[str, Any]]:
    return [
        ("^" + re.sub(r"\{(\w+)\}", r"(?P<\1>.+)", path) + "$", _view(query))
        for path, query in ROUTES.items()
    ]


def _view(query: str) -> Callable[[Site, Request], Awaitable[Response]]:
    async def view(datasette: Site, request: Request) -> Response:
        if request.method not in ("GET", "HEAD"):
            return json_response({"error": "The API only reads. Use GET."}, 405, allow="GET, HEAD")
        in_path = {name: [unquote(text)] for name, text in request.url_vars.items()}
        given = VISIT.get().arguments | in_path
        if query == "search":
            _require_filter(given)
        page = await datasette.history.query(query, given)
        if query == "job":
            if not page.rows:
                raise Refusal(404, "No finish of this job is stored. Check its id and queue.")
            return json_response(page.rows[0])
        if page.next:
            return json_response(page.rows, link=next_link(datasette, request, page.next))
        return json_response(page.rows)

    return view


def _require_filter(given: dict[str, list[str]]) -> None:
    try:
        is_empty = parse_filters(given).is_empty()
    except FilterError as error:
        raise Refusal(400, str(error)) from error
    if is_empty:
        raise Refusal(400, f"Give at least one filter: {', '.join(PARAMETERS)}.")


@hookimpl(tryfirst=True)  # type: ignore[untyped-decorator]
def handle_exception(request: Request, exception: Exception) -> Response | None:
    if not re.match("/v1(/|$)", request.path):
        return None
    if isinstance(exception, Refusal):
        return json_response({"error": exception.message} | exception.error_dict, exception.status)
    if getattr(exception, "status", None) == 404:
        return json_response({"error": f"No such route. There are {', '.join(ROUTES)}."}, 404)
    log.error("%s failed", request.path, exc_info=exception)
    return json_response({"error": "Hoofprint failed. Its log has the cause."}, 500)
