"""/console.csv and /console.json: a search's matches with their payloads, as a download.

With `_all`, as the buttons ask, these are all matches with their stacks. Without it they are the
newest 10,000 without stacks, and a header says if there are more.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from operator import itemgetter
from typing import Any

import orjson
from datasette import Request

from collector.history import History
from collector.history.budget import LONGEST_SECONDS, Budget, Stop
from collector.history.finishes import EXPORT_FIELDS
from collector.query.tree import Query
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import Row
from datasette_plugins.console.search.search import parse_search
from datasette_plugins.console.stock.csv_escape import safe_csv
from datasette_plugins.history.pools import REQUEST
from datasette_plugins.internals import Download
from datasette_plugins.site import Site

_KEYS_AT_ONCE = 10_000  # Also the most rows of an export without `_all`.
_STALLED_SECONDS = 60


async def export(site: Site, request: Request) -> Download:
    here = PageUrl.of("", request)
    format, wants_all = request.url_vars["format"], bool(here.get("_all"))
    fields: tuple[str, ...] = (*EXPORT_FIELDS, "stacktrace") if wants_all else EXPORT_FIELDS
    fields += ("instance",) * site.is_fleet
    # Parsed once, so that a range such as "the last hour" stays put during the download.
    query = await site.history.read(lambda history: parse_search(history, here))
    keys = await _keys(site, query, _KEYS_AT_ONCE + 1)
    if len(keys) > _KEYS_AT_ONCE and not wants_all:
        REQUEST.get().is_truncated = True
        del keys[_KEYS_AT_ONCE:]

    async def stream(out: Any) -> None:
        batches = _batches(site, query, keys, wants_all)
        for_spreadsheet = bool(request.args.get("_spreadsheet"))
        is_csv = format == "csv"
        parts = _csv_parts(batches, fields, for_spreadsheet) if is_csv else _json_parts(batches)
        departure = asyncio.create_task(_departure(request))
        try:
            async for text in parts:
                if departure.done() or request.method == "HEAD":
                    return
                async with asyncio.timeout(_STALLED_SECONDS):
                    await out.write(text)
        finally:
            departure.cancel()

    kind = "text/csv" if format == "csv" else "application/json"
    headers = {"content-disposition": f'attachment; filename="jobs.{format}"'}
    return Download(stream, headers=headers, content_type=f"{kind}; charset=utf-8")


async def _keys(site: Site, query: Query, limit: int, before: int | None = None) -> list[int]:
    """A long search goes on in one read after another, so that none meets the time limit."""
    keys: list[int] = []

    def read(history: History) -> Stop | None:
        budget = Budget(LONGEST_SECONDS)
        keys.extend(history.finishes.keys(query, limit - len(keys), before, budget))
        return budget.stop

    while stop := await site.history.read(read):
        before = stop.key
    return keys


async def _departure(request: Request) -> None:
    """Ends when the client has gone. The server would take all further rows without a word."""
    while (await request.receive())["type"] != "http.disconnect":
        pass


async def _batches(
    site: Site, query: Query, keys: Sequence[int], wants_all: bool
) -> AsyncIterator[list[Row]]:
    async def read_rows(keys: Sequence[int]) -> tuple[list[Row], Sequence[int]]:
        return await site.history.read(lambda history: history.finishes.export(keys, wants_all))

    while keys:
        oldest, may_go_on = keys[-1], wants_all and len(keys) >= _KEYS_AT_ONCE
        while keys:
            rows, keys = await read_rows(keys)
            yield rows
        if may_go_on:
            keys = await _keys(site, query, _KEYS_AT_ONCE, oldest)


async def _csv_parts(
    batches: AsyncIterator[list[Row]], fields: Sequence[str], for_spreadsheet: bool
) -> AsyncIterator[str]:
    yield safe_csv([fields], for_spreadsheet)
    async for rows in batches:
        for row in rows:
            row["stacktrace"] = "\n\n".join(row.get("stacktrace", ()))
        yield safe_csv(map(itemgetter(*fields), rows), for_spreadsheet)


async def _json_parts(batches: AsyncIterator[list[Row]]) -> AsyncIterator[str]:
    yield "["
    separator = "\n"
    async for rows in batches:
        if rows:
            yield separator + ",\n".join(orjson.dumps(row).decode() for row in rows)
            separator = ",\n"
    yield "\n]\n"
