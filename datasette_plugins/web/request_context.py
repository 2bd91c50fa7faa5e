"""Choosing each request's query pool, and releasing its place there afterwards."""

import re
from urllib.parse import parse_qs, parse_qsl, urlencode

from datasette import Request
from datasette.utils import tilde_decode

from collector.fleet.read import keys
from collector.model.keys import LAST_MS, first_seq
from datasette_plugins.history.endpoints import ENDPOINTS
from datasette_plugins.history.parameters import LARGEST_KEY
from datasette_plugins.history.pools import REQUEST, RequestContext
from datasette_plugins.site import DATABASE, Site
from datasette_plugins.web.asgi import App, Headers, Receive, Scope, Send, on_start

_DATASETTE_PAGE = re.compile(r"/(?P<database>[^/.]+)(/(?P<name>[^/.]+))?")
_EXPORTS = ("/console.csv", "/console.json")


def wrap(site: Site, app: App) -> App:
    async def with_context(scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        context = _context(site, request)

        def add_headers(status: int, headers: Headers) -> Headers:
            if context.pool is not site.history.export_pool:
                context.pool.release(context)  # Its queries are done, however slowly it is read.
            if status == 503 and b"retry-after" not in dict(headers):
                headers.append((b"retry-after", b"1"))
            if context.next_page:
                headers.append((b"link", _next_link(site, request, context.next_page).encode()))
            if context.is_truncated:  # CSV and bare arrays have no other place to say so.
                headers.append((b"hoofprint-truncated", b"true"))
            return headers

        REQUEST.set(context)
        if site.is_fleet:
            LARGEST_KEY.set(keys.join(first_seq(LAST_MS + 1), 0))
        try:
            await app(scope, receive, on_start(send, add_headers))
        finally:
            context.pool.release(context)

    return with_context


def _context(site: Site, request: Request) -> RequestContext:
    """A request whose cost the client can choose freely goes to the pool for ad-hoc SQL."""
    arguments = parse_qs(request.query_string)
    context = RequestContext(site.history.main_pool, request.path, arguments)
    page = _DATASETTE_PAGE.match(request.path)
    if page and tilde_decode(page["database"]) == DATABASE:
        name = tilde_decode(page["name"] or "")
        if name in ENDPOINTS:
            context.canned = name
        elif name not in ("", "jobs") or arguments.keys() & {"sql", "_where"}:
            context.pool = site.history.sql_pool
    elif request.path in _EXPORTS:
        context.pool = site.history.export_pool
    return context


def _next_link(site: Site, request: Request, changes: dict[str, str]) -> str:
    """Without scheme and host, which a proxy may have changed."""
    kept = [pair for pair in parse_qsl(request.query_string) if pair[0] not in changes]
    path = site.settings.base_url + request.path[1:]
    return f'<{path}?{urlencode([*kept, *changes.items()])}>; rel="next"'
