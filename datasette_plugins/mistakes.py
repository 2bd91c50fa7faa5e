"""Plugin: the requests on which Datasette would stumble, each given a clean reply."""

import re
from collections.abc import Callable
from typing import Any

from datasette import NotFound, Request, hookimpl

from datasette_plugins.web.asgi import App, Receive, Scope, Send, json_response

# Tools for those who configure Datasette itself. Hoofprint takes nothing that they make.
_DEVELOPER_TOOLS = ("allow-debug", "messages", "password-tool", "patterns")


@hookimpl  # type: ignore[untyped-decorator]
def register_routes() -> list[tuple[str, Any]]:
    async def not_found() -> None:
        raise NotFound("404")

    return [(f"^/-/{tool}$", not_found) for tool in _DEVELOPER_TOOLS]


@hookimpl  # type: ignore[untyped-decorator]
def skip_csrf(scope: Scope) -> bool:
    """A restart voids the token of a login page left open, and the password is proof enough."""
    return bool(scope["path"] == "/-/login")


@hookimpl  # type: ignore[untyped-decorator]
def asgi_wrapper() -> Callable[[App], App]:
    def wrap(app: App) -> App:
        async def checked(scope: Scope, receive: Receive, send: Send) -> None:
            if not (mistake := _mistake(Request(scope, receive))):
                try:
                    await app(scope, receive, send)
                except UnicodeDecodeError:  # From the CSRF check, which is outside the router.
                    mistake = "A form is taken in UTF-8 only."
            if mistake:
                await json_response({"error": mistake}, 400).asgi_send(send)

        return checked

    return wrap


def _mistake(request: Request) -> str | None:
    if request.path in ("/history.csv", "/history.blob") and not request.args.get("sql"):
        return "This format needs a query. Give one in the sql parameter."
    if not re.fullmatch("[0-9]{0,9}", request.args.get("_timelimit", "")):
        return "_timelimit takes a whole number of milliseconds."
    if request.headers.get("content-type", "").startswith("multipart/"):
        return "A form is taken as application/x-www-form-urlencoded only."
    return None
