"""Plugin: a 400 for the mistaken URLs that Datasette itself would answer with a 500."""

import re
from collections.abc import Callable

from datasette import Request, hookimpl

from datasette_plugins.web.asgi import App, Receive, Scope, Send, json_response


@hookimpl  # type: ignore[untyped-decorator]
def asgi_wrapper() -> Callable[[App], App]:
    def wrap(app: App) -> App:
        async def checked(scope: Scope, receive: Receive, send: Send) -> None:
            if mistake := _mistake(Request(scope, receive)):
                await json_response({"error": mistake}, 400).asgi_send(send)
            else:
                await app(scope, receive, send)

        return checked

    return wrap


def _mistake(request: Request) -> str | None:
    if request.path in ("/history.csv", "/history.blob") and not request.args.get("sql"):
        return "This format needs a query. Give one in the sql parameter."
    if not re.fullmatch("[0-9]{0,9}", request.args.get("_timelimit", "")):
        return "_timelimit takes a whole number of milliseconds."
    return None
