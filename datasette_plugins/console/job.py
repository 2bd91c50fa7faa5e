"""/job: one finish, opening on its error."""

import sqlite3
from functools import partial

from datasette import Request, Response

from collector.clock import SECOND
from collector.history.database import as_json
from collector.history.filters import Filters
from collector.history.search import newest
from datasette_plugins.console import timeline
from datasette_plugins.console.address import Address
from datasette_plugins.console.display import exact
from datasette_plugins.console.pages import Row, render, retry_url
from datasette_plugins.console.search import AMONG
from datasette_plugins.console.window import SIZE
from datasette_plugins.refusal import Refusal
from datasette_plugins.site import Site


async def job(site: Site, request: Request) -> Response:
    here = Address.of("", request)
    record, id, queue = here.get("record"), here.get("id"), here.get("queue")
    if not (record or id):
        raise Refusal(400, "Name a job by ?record=, or by ?queue= and ?id=.")
    if not id:
        known = await site.history.execute("select id from jobs where seq = ?", [record])
        id = known.rows[0]["id"] if known.rows else ""
    wanted = {"id": id, "record": record, "queue": queue and exact(queue)}
    rows = (await site.history.query("job", wanted)).rows
    if not rows:
        return await render(site, request, "job_missing.html", 404, queue=queue, id=id)
    [found] = rows
    has_children = await site.history.execute_fn(partial(_has_children, found))
    runs = [list(run.values()) for run in found["runs"]]
    spans = timeline.spans(found, runs, has_children=has_children)
    return await render(
        site,
        request,
        "job.html",
        job=found,
        spans=spans,
        axis=spans and timeline.Axis.over([ms for span in spans for ms in (span.start, span.end)]),
        has_children=has_children,
        retry_url=retry_url(site, site.queue_names.from_label(found["queue"]), id),
        is_guess=not (record or queue),
    )


def _has_children(job: Row, db: sqlite3.Connection) -> bool:
    """Children finish just before their parent, so the trace's newest rows up to it tell."""
    trace = Filters(trace_id=job["trace_id"], until_ms=job["finished_at"] + SECOND)
    sql = f"select 1 from jobs where {AMONG} and parent_queue = :queue and parent_id = :id"
    return bool(db.execute(sql, job | {"keys": as_json(newest(db, trace, SIZE))}).fetchone())
