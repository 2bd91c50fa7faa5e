"""Plugin: /-/mcp, at which assistants read the history. docs/assistants.md describes it.

The SDK is an extra and is slow to import, so the other modules load at the first request.
"""

import asyncio
from importlib import import_module
from typing import Any

from datasette import Request, Response, hookimpl

from collector.core import extras
from datasette_plugins.site import Site
from datasette_plugins.web.access import MCP, is_from_elsewhere
from datasette_plugins.web.asgi import Scope, Send, json_response

_NEEDS_POST = "This address is for an MCP client, which sends POST (Streamable HTTP)."


@hookimpl  # type: ignore[untyped-decorator]
def register_routes() -> list[tuple[str, Any]]:
    return [(MCP.pattern, _view)]


@hookimpl  # type: ignore[untyped-decorator]
def skip_csrf(scope: Scope) -> bool:
    """A client may hold a cookie, but it never has a form's token. `_view` checks the origin."""
    return bool(MCP.match(scope["path"]))


async def _view(datasette: Site, request: Request, send: Send) -> Response | None:
    try:
        extras.require("/-/mcp", "mcp")
    except extras.MissingExtra as error:
        return json_response({"error": str(error)}, 501)
    if request.method != "POST":
        return json_response({"error": _NEEDS_POST}, 405, allow="POST")
    if is_from_elsewhere(datasette.settings, request):  # The protocol requires this check.
        message = "A web page of another site may not call /-/mcp. Send no Origin header."
        return json_response({"error": message}, 403)
    # In a thread, so that pages and probes are answered meanwhile.
    server = await asyncio.to_thread(import_module, f"{__name__}.server")
    await server.answer(datasette, request, send)
    return None
