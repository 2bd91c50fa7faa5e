"""/console.csv and /console.json: a search's matches with their payloads, as a download."""

import csv
import io
import sqlite3
from functools import partial
from typing import Any

import orjson
from datasette import Request
from datasette.utils.asgi import AsgiStream

from collector.history.database import as_json
from datasette_plugins.console.address import Address
from datasette_plugins.console.search import AMONG, Search
from datasette_plugins.site import Site

MOST_ROWS = 10_000
_BATCH_ROWS = 500
_BATCH_CHARACTERS = 2**20
_COLUMNS = (
    *("finished", "queue", "name", "id", "state", "attempts", "stalls", "duration_ms", "wait_ms"),
    *("last_error", "trace_id", "worker", "created_at", "finished_at", "payload", "data", "result"),
)
_SQL = f"""
select {", ".join(_COLUMNS)}, cast(seq as text) as record
from job_records where {AMONG} order by seq desc
"""


async def export(site: Site, request: Request) -> AsgiStream:
    search = Search.at(Address.of("", request))
    keys = await site.history.execute_fn(partial(search.newest, limit=MOST_ROWS))
    format = request.url_vars["format"]

    async def stream(out: Any) -> None:
        await out.write(_csv([(*_COLUMNS, "record")]) if format == "csv" else "[")
        left, separator = keys, "\n"
        while left:
            rows, left = await site.history.execute_fn(partial(_next_rows, left))
            if format == "csv":
                await out.write(_csv(rows))
            elif rows:
                lines = (orjson.dumps(dict(row)).decode() for row in rows)
                await out.write(separator + ",\n".join(lines))
                separator = ",\n"
        await out.write("" if format == "csv" else "\n]\n")

    kind = "text/csv" if format == "csv" else "application/json"
    headers = {"content-disposition": f'attachment; filename="jobs.{format}"'}
    return AsgiStream(stream, headers=headers, content_type=f"{kind}; charset=utf-8")


def _next_rows(keys: list[int], db: sqlite3.Connection) -> tuple[list[Any], list[int]]:
    """As many rows as are light to hold, and the keys that are left."""
    rows = []
    size = 0
    for row in db.execute(_SQL, {"keys": as_json(keys[:_BATCH_ROWS])}):
        rows.append(row)
        size += len(row["data"] or "") + len(row["result"] or "")
        if size > _BATCH_CHARACTERS:
            return rows, keys[keys.index(int(row["record"])) + 1 :]
    return rows, keys[_BATCH_ROWS:]


def _csv(rows: list[Any]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()
