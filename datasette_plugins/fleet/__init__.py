"""Plugin: what a fleet's console has in place of the live pages and Datasette's own."""

from functools import partial
from typing import Any

from datasette import Request, Response, hookimpl

from datasette_plugins.console.parts.pages import page
from datasette_plugins.console.queue import queue_of_a_fleet
from datasette_plugins.fleet.sql_page import sql_page
from datasette_plugins.live import redirect_to_search
from datasette_plugins.refusal import Refusal
from datasette_plugins.site import Site

_NO_SOURCE = (
    "This page shows what BullMQ holds now, and a fleet's console reads only ClickHouse. "
    "Open it in the console of the instance itself."
)
_NO_FILE = (
    "This page belongs to a history file, and a fleet's console reads only ClickHouse. "
    "Use the Jobs page, the SQL page or /v1 instead."
)


@hookimpl  # type: ignore[untyped-decorator]
def register_routes(datasette: Site) -> list[tuple[str, Any]]:
    if not datasette.is_fleet:
        return []
    needs_source = (r"^/queues$", r"^/job/live$", r"^/job/detail$")
    return [
        *((path, page(partial(_absent, _NO_SOURCE))) for path in needs_source),
        (r"^/queue/(?P<name>.+)$", page(queue_of_a_fleet)),
        (r"^/history$", page(sql_page)),
        (r"^/history\.(?P<format>csv|json)$", page(sql_page)),
        (r"^/history/(?P<name>.*)$", page(partial(_absent, _NO_FILE))),
        (r"^/search$", page(redirect_to_search)),
        (r"^/-/search$", page(redirect_to_search)),
    ]


async def _absent(reason: str, site: Site, request: Request) -> Response:
    raise Refusal(404, reason)
