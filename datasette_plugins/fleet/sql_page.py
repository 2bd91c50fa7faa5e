"""/history in a fleet: ad-hoc SQL in ClickHouse's own dialect, as a page, JSON or CSV."""

import csv
import json
from typing import Any, cast

from datasette import Request, Response

from collector.fleet.connection import ClickHouse
from collector.fleet.public_views import PUBLIC_VIEWS
from collector.model.record import storable
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import Shown
from datasette_plugins.fleet import sql
from datasette_plugins.history.database import MAX_HTML_CELLS
from datasette_plugins.history.fleet import FleetHistory
from datasette_plugins.history.pools import REQUEST, RowsInTurns
from datasette_plugins.internals import Download
from datasette_plugins.refusal import Refusal
from datasette_plugins.site import Site


async def sql_page(site: Site, request: Request) -> Shown | Response | Download:
    here = PageUrl.of(site.urls.path("/history"), request)
    format, text = request.url_vars.get("format"), storable(here.get("sql")).strip()
    history = cast(FleetHistory, site.history)
    if not site.settings.console_sql_enabled:
        if text or format:
            raise Refusal(403, "Ad-hoc SQL is turned off by CONSOLE_SQL_ENABLED.")
        return Shown("fleet_sql.html", is_off=True)
    if format:
        if not text:
            raise Refusal(400, "This format needs a query. Give one in the sql parameter.")
        return _download(await history.run(lambda store: sql.run(store, text), "sql"), format)
    context: dict[str, Any] = {"here": here, "sql": text}
    try:
        context["views"] = await history.run(_views, "console")
        if text:
            result = await history.run(lambda store: sql.run(store, text), "sql")
            shown = result.rows[: MAX_HTML_CELLS // len(result.columns)]
            context |= {"result": result, "rows": RowsInTurns(map(_cell, row) for row in shown)}
    except Refusal as refusal:  # The query stays in the editor.
        return Shown("fleet_sql.html", refusal.status, error=refusal.message, **context)
    return Shown("fleet_sql.html", **context)


def _download(result: sql.Result, format: str) -> Shown | Response | Download:
    REQUEST.get().is_truncated = result.truncated
    if format == "json":
        return Response.json({"ok": True, **result._asdict()})

    async def stream(out: Any) -> None:
        for row in (result.columns, *result.rows):
            await csv.writer(out).writerow(map(_cell, row))

    return Download(stream, content_type="text/csv; charset=utf-8")


def _cell(value: object) -> object:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def _views(store: ClickHouse) -> dict[str, list[tuple[str, str]]]:
    """Each documented view's columns with their types."""
    views: dict[str, list[tuple[str, str]]] = {name: [] for name in PUBLIC_VIEWS}
    select = """
        select table, name, type from system.columns
        where database = currentDatabase() and table in {views:Array(String)} order by position
    """
    for view, column, type in store.tuples(select, views=list(views)):
        views[view].append((column, type))
    return views
