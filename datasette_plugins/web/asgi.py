"""What the layers share: ASGI's types, a few paths, and replies that are made outside Datasette."""

import re
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

import orjson
from datasette import Response

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]
Headers = list[tuple[bytes, bytes]]

LOGIN, LOGOUT = "/-/login", "/-/logout"
MCP = re.compile(r"^/-/mcp/?$")
STATIC = re.compile(r"/favicon\.ico$|(/-)?/static/")


def on_start(send: Send, edit: Callable[[int, Headers], Headers]) -> Send:
    """Let `edit` see a reply's status and replace its headers, whose names are in lower case."""

    async def edited(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = [(name.lower(), value) for name, value in message.get("headers", ())]
            message = {**message, "headers": edit(message["status"], headers)}
        await send(message)

    return edited


def json_response(value: object, status: int = 200, **headers: str) -> Response:
    body = orjson.dumps(value)
    headers |= {"content-length": str(len(body)), "cache-control": "no-store"}
    headers = {name.replace("_", "-"): text for name, text in headers.items()}
    return Response(body, status, headers, "application/json; charset=utf-8")


def json_error(status: int, message: str, **headers: str) -> Response:
    return json_response({"error": message}, status, **headers)


def is_from_browser(scope: Scope) -> bool:
    return b"text/html" in dict(scope["headers"]).get(b"accept", b"")


def local_path(wanted: str) -> str:
    """Where a form may lead afterwards, which is never another site."""
    return wanted if re.fullmatch(r"/(?![/\\])[!-~]*", wanted) else "/"
