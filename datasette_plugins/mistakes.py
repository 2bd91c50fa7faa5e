"""Plugin: a 400 for the mistaken requests that would fail where no error page is made."""

import re
from collections.abc import Callable

from datasette import Request, hookimpl

from datasette_plugins.web.asgi import App, Receive, Scope, Send, json_response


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
