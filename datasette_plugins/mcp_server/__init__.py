"""Plugin: /-/mcp, at which assistants read the history. docs/assistants.md describes it.

The SDK is an extra and is slow to import, so the other modules load at the first request.
"""

import asyncio
from importlib import import_module
from typing import Any

from datasette import Request, Response, hookimpl

from collector.core import extras
from datasette_plugins.site import Site
from datasette_plugins.web.asgi import MCP, Send, json_error

_NEEDS_POST = "This address is for an MCP client, which sends POST (Streamable HTTP)."


@hookimpl  # type: ignore[untyped-decorator]
def register_routes() -> list[tuple[str, Any]]:
    return [(MCP.pattern, _view)]


async def _view(datasette: Site, request: Request, send: Send) -> Response | None:
    try:
        extras.require("/-/mcp", "mcp")
    except extras.MissingExtra as error:
        return json_error(501, str(error))
    if request.method != "POST":
        return json_error(405, _NEEDS_POST, allow="POST")
    # In a thread, so that pages and probes are answered meanwhile.
    server = await asyncio.to_thread(import_module, f"{__name__}.server")
    await server.answer(datasette, request, send)
    return None
