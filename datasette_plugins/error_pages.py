"""Plugin: the reply to an exception, in place of Datasette's own.

That one calls many a mistaken URL a 500, prints past our log, and wherever the package `rich`
is installed prints each frame's variables, the request's credentials among them.
"""

import errno
import logging
import re
from collections.abc import Generator
from functools import partial
from typing import Any

from datasette import Request, Response, hookimpl
from datasette.utils.asgi import Base400
from datasette.views.base import DatasetteError

from datasette_plugins.history.connection import TIME_LIMIT_MS, was_interrupted
from datasette_plugins.history.database import unavailable
from datasette_plugins.refusal import OUR_FAULT, Refusal
from datasette_plugins.site import Site

log = logging.getLogger(__name__)

_STOCK_PAGE = re.compile(r"/-/|/history\b(?!/jobs(\.\w+)?$)")
_NO_SUCH_FILE = (errno.ENOTDIR, errno.ENAMETOOLONG)
_SQL_TIME_OUT = (
    f"The query took too long; the limit is {TIME_LIMIT_MS // 1000} seconds. Narrow it with an "
    "indexed condition, such as seq >= seq_at(unixepoch('now', '-1 hour') * 1000)."
)


@hookimpl(wrapper=True)  # type: ignore[untyped-decorator]
def handle_exception(
    datasette: Site, request: Request, exception: Exception
) -> Generator[None, Any, list[Any]]:
    """A wrapper, since Datasette runs every handler that it is given."""
    yield
    return [partial(_reply, datasette, request.path, exception)]


async def _reply(site: Site, path: str, error: Exception) -> Response:
    if time_out := _time_out(error):
        error = Refusal(400, _SQL_TIME_OUT) if _STOCK_PAGE.match(path) else unavailable(time_out)
    status, message = _explain(path, error)
    details = {"ok": False, "error": message, "status": status, "title": None}
    if isinstance(error, DatasetteError):
        details = error.error_dict | details | {"title": error.title}
    if path.endswith(".json"):
        return Response.json(details, status)
    return await error_page(site, status, message, details["title"])


async def error_page(site: Site, status: int, message: str, title: object = None) -> Response:
    template = site.jinja_env.get_template("error.html")
    page = await template.render_async(status=status, error=message, title=title)
    return Response.html(page, status)


def _time_out(error: Exception) -> Exception | None:
    """Datasette lets one escape from CSV, and elsewhere blames the SQL or a setting of its own."""
    cause = error.__context__ if type(error) is DatasetteError else error
    return cause if isinstance(cause, Exception) and was_interrupted(cause) else None


def _explain(path: str, error: Exception) -> tuple[int, str]:
    if isinstance(error, Base400):
        return error.status, error.args[0]
    if isinstance(error, DatasetteError):
        status = 400 if error.status == 500 else error.status  # Its default, as for a bad `_sort`.
        return status, error.message
    if "/static/" in path and isinstance(error, OSError) and error.errno in _NO_SUCH_FILE:
        return 404, "404"
    # Datasette's own pages hand parameters to `int`, `json.loads` and SQLite unchecked.
    if _STOCK_PAGE.match(path) and isinstance(error, ValueError | OverflowError):
        return 400, f"A parameter of this request is malformed: {error}."
    log.error("%s failed", path, exc_info=error)
    return 500, OUR_FAULT
