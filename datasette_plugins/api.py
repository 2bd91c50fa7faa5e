"""Plugin: the JSON API under /v1. Each route runs a canned query from metadata.yml."""

import logging
import re
from collections.abc import Awaitable, Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from datasette import Request, Response, hookimpl

from collector.history.filters import PARAMETERS, FilterError, parse_filters
from datasette_plugins.history.lanes import VISIT
from datasette_plugins.refusal import OUR_FAULT, Refusal
from datasette_plugins.site import Site, read_yaml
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
# What other APIs call our parameters, where the spelling is no guide.
_SYNONYMS = {"query": "q", "search": "q", "from": "since_ms", "start": "since_ms"}
_SYNONYMS |= {"to": "until_ms", "end": "until_ms"}
_LEAST_LIKENESS = 0.7


@hookimpl  # type: ignore[untyped-decorator]
def register_routes() -> list[tuple[str, Any]]:
    patterns = {re.sub(r"\{(\w+)\}", r"(?P<\1>.+)", path): name for path, name in ROUTES.items()}
    return [
        *((f"^{pattern}$", _view(name)) for pattern, name in patterns.items()),
        (r"^/v1/openapi\.json$", _openapi),
        (r"^/v1(?P<unknown>/.*|)$", _unknown),
    ]


async def _openapi(datasette: Site) -> Response:
    description = read_yaml(Path(__file__).with_name("openapi.yml"))
    return json_response(description | {"servers": [{"url": datasette.settings.base_url}]})


async def _unknown() -> Response:
    return json_response({"error": f"No such route. There are {', '.join(ROUTES)}."}, 404)


def _view(query: str) -> Callable[[Site, Request], Awaitable[Response]]:
    async def view(datasette: Site, request: Request) -> Response:
        if request.method not in ("GET", "HEAD"):
            return json_response({"error": "The API only reads. Use GET."}, 405, allow="GET, HEAD")
        try:
            return await _answer(datasette, request, query)
        except FilterError as error:
            return json_response({"error": str(error)}, 400)
        except Refusal as refusal:
            return json_response({"error": refusal.message} | refusal.error_dict, refusal.status)
        except Exception:
            log.exception("%s failed", request.path)
            return json_response({"error": OUR_FAULT}, 500)

    return view


async def _answer(site: Site, request: Request, query: str) -> Response:
    in_path = {name: [unquote(text)] for name, text in request.url_vars.items()}
    given = VISIT.get().arguments | in_path
    _refuse_near_misses(site, query, given)
    if query == "search" and parse_filters(given).is_empty():
        raise FilterError(f"Give at least one filter: {', '.join(PARAMETERS)}.")
    page = await site.history.query(query, given)
    if query == "job":
        if not page.rows:
            raise Refusal(404, "No finish of this job is stored. Check its id and queue.")
        return json_response(page.rows[0])
    if page.next:
        return json_response(page.rows, link=next_link(site, request, page.next))
    return json_response(page.rows)


def _refuse_near_misses(site: Site, query: str, given: dict[str, list[str]]) -> None:
    """Ignoring `status=failed` would give a wrong answer that looks right.

    Others pass, since clients add cache busters and send one set of filters to several routes.
    """
    canned = site.history.canned
    taken = canned[query]["params"]
    for name in given:
        if name in taken:
            continue
        if name in ("page", "offset") and "limit" in taken:
            raise FilterError(f"This route does not take {name}. Follow a reply's Link header.")
        if any(name in canned[other]["params"] for other in ROUTES.values()):
            continue
        spelled = _SYNONYMS.get(name, name[:80].lower())
        for meant in get_close_matches(spelled, taken, 1, _LEAST_LIKENESS):
            raise FilterError(f"{name[:80]!r} is no parameter. Did you mean {meant}?")
