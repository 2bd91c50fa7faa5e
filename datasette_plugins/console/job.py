"""/job: one finish, opening on its error."""

import sqlite3
from functools import partial
from urllib.parse import quote

from datasette import Request, Response

from collector.bullmq.keys import Queue, QueueNames
from collector.clock import SECOND
from collector.history.database import as_json
from collector.history.filters import Filters
from collector.history.schema import COMPLETED
from collector.history.search import newest
from collector.settings import Settings
from datasette_plugins.console import timeline
from datasette_plugins.console.address import Address
from datasette_plugins.console.display import exact
from datasette_plugins.console.pages import Row, render
from datasette_plugins.console.window import AMONG, SIZE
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
    stream = await site.history.execute_fn(partial(_stream, site.settings, found["queue"]))
    runs = [list(run.values()) for run in found["runs"]]
    spans = timeline.spans(found, runs, has_children=has_children)
    return await render(
        site,
        request,
        "job.html",
        job=found,
        spans=spans,
        axis=spans and timeline.Axis.over([ms for span in spans for ms in (span.start, span.end)]),
        stack_labels=stack_labels(len(found["stacktrace"]), _failed_attempts(found)),
        has_children=has_children,
        live_queue=stream.label,
        tool_url=tool_url(site.settings, stream, id),
    )


def tool_url(settings: Settings, queue: Queue, id: str) -> str | None:
    """Where CONSOLE_JOB_URL's tool shows this job."""
    url = settings.console_job_url
    for name, value in {"prefix": queue.prefix, "queue": queue.name, "id": id}.items():
        url = url and url.replace(f"{{{name}}}", quote(value, safe=""))
    return url


def stack_labels(stacks: int, failed_attempts: int) -> list[str]:
    """BullMQ may drop stacks from either end, so only a full set can be numbered by attempt."""
    kind = "Attempt" if stacks == failed_attempts else "Stack"
    return [f"{kind} {number}" for number in range(1, stacks + 1)]


def _failed_attempts(job: Row) -> int:
    return int(job["attempts"] - (job["state"] == COMPLETED))


def _stream(settings: Settings, label: str, db: sqlite3.Connection) -> Queue:
    """The queue as the live pages name it, which cannot ask the history for its first prefix."""
    names = QueueNames(settings)
    sql = "select prefix || ':' || name from streams where queue = ?"
    known = db.execute(sql, [label]).fetchone()
    return (known and names.from_key(known[0])) or names.from_label(label)


def _has_children(job: Row, db: sqlite3.Connection) -> bool:
    """Children finish just before their parent, so the trace's newest rows up to it tell."""
    trace = Filters(trace_id=job["trace_id"], until_ms=job["finished_at"] + SECOND)
    sql = f"select 1 from jobs where {AMONG} and parent_queue = :queue and parent_id = :id"
    return bool(db.execute(sql, job | {"keys": as_json(newest(db, trace, SIZE))}).fetchone())
