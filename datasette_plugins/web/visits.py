"""Giving each request its lane into the history, and taking its place back afterwards."""

import re
from urllib.parse import parse_qs

from datasette import Request
from datasette.utils import tilde_decode

from datasette_plugins.history.lanes import VISIT, Visit
from datasette_plugins.site import Site
from datasette_plugins.web.asgi import (
    App,
    Headers,
    Message,
    Receive,
    Scope,
    Send,
    next_link,
    on_start,
)

_DATASETTE_PAGE = re.compile(r"/(?P<database>[^/.]+)(/(?P<name>[^/.]+))?")


def wrap(site: Site, app: App) -> App:
    async def visited(scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        visit = _visit(site, request)

        def add_advice(status: int, headers: Headers) -> Headers:
            if status == 503 and b"retry-after" not in dict(headers):
                headers.append((b"retry-after", b"1"))
            if visit.next_page:
                headers.append((b"link", next_link(site, request, visit.next_page).encode()))
            if visit.is_truncated:  # CSV and bare arrays have no other place to say so.
                headers.append((b"hoofprint-truncated", b"true"))
            return headers

        async def send_in_turns(message: Message) -> None:
            await send(message)
            if message.get("more_body") and visit.lane.is_turn_over():  # A CSV, row by row.
                await visit.lane.give_way()

        VISIT.set(visit)
        try:
            await app(scope, receive, on_start(send_in_turns, add_advice))
        finally:
            visit.lane.leave(visit)

    return visited


def _visit(site: Site, request: Request) -> Visit:
    """Whatever has a cost that the visitor chooses goes in the lane for ad-hoc SQL."""
    history = site.history
    arguments = parse_qs(request.query_string)
    visit = Visit(history.main_lane, request.path, arguments)
    page = _DATASETTE_PAGE.match(request.path)
    if page and tilde_decode(page["database"]) == history.name:
        name = tilde_decode(page["name"] or "")
        if name in history.canned:
            visit.canned = name
            is_ad_hoc = "operation" not in history.canned[name]
        else:
            is_ad_hoc = name not in ("", "jobs") or bool(arguments.keys() & {"sql", "_where"})
        if is_ad_hoc:
            visit.lane = history.sql_lane
    return visit
