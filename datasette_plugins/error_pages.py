"""Plugin: the reply to an exception, in place of Datasette's own.

Datasette's handler answers many malformed URLs with a 500 and bypasses our log. If the package
`rich` is installed, it also prints each frame's variables, including the request's credentials.
"""

import errno
import re
from collections.abc import Generator
from functools import partial
from typing import Any

from datasette import NotFound, Request, Response, hookimpl

from datasette_plugins.history.file import TIME_LIMIT_MS, unavailable
from datasette_plugins.internals import Base400, DatasetteError, was_interrupted
from datasette_plugins.refusal import Refusal, explained
from datasette_plugins.site import DATABASE, Site
from datasette_plugins.web.asgi import Scope, is_from_browser, json_error, json_response

_API = re.compile(r"/v1(/|$)")
_STOCK_PAGE = re.compile(r"/-/|/history\b")
_JOBS_TABLE = re.compile(r"/history/jobs(\.\w+)?$")
# Tools for those who configure Datasette itself. Hoofprint takes nothing that they make.
_DEVELOPER_TOOLS = ("allow-debug", "messages", "password-tool", "patterns")
_NO_SUCH_FILE = (errno.ENOTDIR, errno.ENAMETOOLONG)
_SQL_TIME_OUT = (
    f"The query took too long; the limit is {TIME_LIMIT_MS // 1000} seconds. Narrow it with an "
    "indexed condition, such as seq >= seq_at(unixepoch('now', '-1 hour') * 1000)."
)


@hookimpl  # type: ignore[untyped-decorator]
def register_routes() -> list[tuple[str, Any]]:
    async def not_found() -> None:
        raise NotFound("404")

    return [(f"^/-/{tool}$", not_found) for tool in _DEVELOPER_TOOLS]


@hookimpl(wrapper=True)  # type: ignore[untyped-decorator]
def handle_exception(
    datasette: Site, request: Request, exception: Exception
) -> Generator[None, Any, list[Any]]:
    """As a wrapper, this replaces the other handlers. Datasette would otherwise run them all."""
    yield
    return [partial(_reply, datasette, request, exception)]


async def _reply(site: Site, request: Request, error: Exception) -> Response:
    refusal = _explained(request.path, error)
    status, message = refusal.status, refusal.message
    if _API.match(request.path):
        return json_response({"error": message} | refusal.error_dict, status)
    if request.path.endswith(".json"):
        details = {"ok": False, "error": message, "status": status, "title": refusal.title}
        return Response.json(refusal.error_dict | details, status)
    is_from_editor = request.path == f"/{DATABASE}" and request.args.get("sql")
    has_editor = site.settings.console_sql_enabled and not site.is_fleet
    if is_from_editor and status in (400, 503) and has_editor:
        context = {"error": message, "database": DATABASE, "request": request}
        return Response.html(await site.render_template("sql_error.html", context, request), status)
    return await error_page(site, status, message, refusal.title)


async def error_page(site: Site, status: int, message: str, title: object = None) -> Response:
    context = {"status": status, "error": message, "title": title}
    page = await site.render_template("error.html", context)
    return Response.html(page, status)


async def refuse(site: Site, scope: Scope, why: Refusal, **headers: str) -> Response:
    """For the layers outside Datasette. A browser gets a page, and any other client JSON."""
    if not is_from_browser(scope):
        return json_error(why.status, why.message, **headers)
    page = await error_page(site, why.status, why.message, why.title)
    page.headers |= {name.replace("_", "-"): text for name, text in headers.items()}
    return page


def _explained(path: str, error: Exception) -> DatasetteError:
    """Datasette's own errors, and then ours."""
    # Except for CSV, it wraps a time-out in an error of its own.
    cause = error.__context__ if type(error) is DatasetteError else error
    if isinstance(cause, Exception) and was_interrupted(cause):
        is_users_sql = _STOCK_PAGE.match(path) and not _JOBS_TABLE.match(path)
        return Refusal(400, _SQL_TIME_OUT) if is_users_sql else unavailable(cause)
    if isinstance(error, DatasetteError):
        if error.status == 500:  # Its default, as for a bad `_sort`.
            error.status = 400
        return error
    if isinstance(error, Base400):
        return Refusal(error.status, error.args[0])
    if "/static/" in path and isinstance(error, OSError) and error.errno in _NO_SUCH_FILE:
        return Refusal(404, "404")
    # Datasette's own pages hand parameters to `int`, `json.loads` and SQLite unchecked.
    if _STOCK_PAGE.match(path) and isinstance(error, ValueError):
        return Refusal(400, f"A parameter of this request is malformed: {error}.")
    return explained(error, path)
