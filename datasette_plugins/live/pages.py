"""The live pages: queue depths, a state's jobs, and one job."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from datasette import Request, Response

from collector.core.clock import now_ms
from collector.core.errors import Refused, SourceDown
from collector.model.depths import STATES, Depths
from collector.model.queues import Queue
from collector.model.record import storable
from collector.redaction.labels import original
from collector.sources.source import Source
from datasette_plugins.console.parts.display import dashed
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import Paging, Shown, url_of
from datasette_plugins.console.queue import queue_history, queue_name
from datasette_plugins.live.jobs import LiveJob, Span, find_job, list_jobs, read_children
from datasette_plugins.live.reads import Reads
from datasette_plugins.live.waits import Wait, read_waits
from datasette_plugins.refusal import Refusal
from datasette_plugins.site import Site
from datasette_plugins.web.asgi import json_response

LiveView = Callable[[Reads, Site, Request], Awaitable[Shown | Response]]

_QUEUES_PER_PAGE = 100
_JOBS_PER_PAGE = 25
# The list shows what the search has found by then, and fetches itself again with `_wait`.
_FIRST_REPLY_SECONDS = 0.1
_WAIT_SECONDS = 3
_SECONDS_BESIDE_HISTORY = 3  # A source that hangs must not keep the charts away.


async def answer(view: LiveView, reads: Reads, site: Site, request: Request) -> Shown | Response:
    try:
        return await view(reads, site, request)
    except (SourceDown, Refused) as error:
        if view is job_json:
            return json_response({"error": str(error)}, 503)
        return Shown("live_down.html", 503, cause=str(error))
    except Refusal as refusal:
        if view is job_json:
            return json_response({"error": refusal.message}, refusal.status)
        raise


async def queues(reads: Reads, site: Site, request: Request) -> Shown:
    here = url_of(site, request)
    known = await reads.directory.queues(
        _WAIT_SECONDS if here.get("_wait") else _FIRST_REPLY_SECONDS
    )
    here = here.replace(_wait=None, page=here.get("page"))
    if reads.directory.failure and not known:
        raise SourceDown(reads.directory.failure)
    wanted = [queue for queue in known if here.finds(queue.label)]
    paging = Paging.of(here, _QUEUES_PER_PAGE, len(wanted))
    read_at, depths, waits = await reads.read(_depths, *wanted[paging.start : paging.end])
    return Shown(
        "live_queues.html",
        here=here,
        depths=depths,
        waits=waits,
        read_at=read_at,
        paging=paging,
        states=STATES,
        directory=reads.directory,
        prefixes=reads.names.prefixes,
    )


async def queue(reads: Reads, site: Site, request: Request) -> Shown:
    """With a `state`, it is only the list of that state's jobs."""
    name, here = queue_name(request), PageUrl.of(site.urls.path("/queue/jobs"), request)
    past = no_past = None
    try:
        past = None if here.get("state") else await queue_history(site, request, name)
    except Refusal as refusal:  # What the queue holds now can be shown without the history.
        no_past = refusal.message
    try:
        patience = _SECONDS_BESIDE_HISTORY if past else None
        now = await asyncio.wait_for(_queue_now(reads, here, name), patience)
    except (SourceDown, Refused, Refusal, TimeoutError) as error:
        if not past:
            raise
        cause = error.message if isinstance(error, Refusal) else str(error) or "It is slow to read."
        return Shown("queue.html", name=name, past=past, not_live=cause)
    return Shown("live_queue.html", past=past, no_past=no_past, **now)


async def _queue_now(reads: Reads, here: PageUrl, name: str) -> dict[str, Any]:
    found = _queue(reads, name)
    read_at, depths, waits = await reads.read(_depths, found)
    counts = depths[found].counts
    if not depths[found].stream and not any(counts.values()):
        raise Refusal(404, f"There is no queue named {name}. The live queues page lists them.")
    first_filled = next((state for state in STATES if counts.get(state)), STATES[0])
    typed = re.sub("[- ]", "_", here.get("state", first_filled).strip())
    state = here.replace(state=typed).chosen("state", *STATES, "all")
    listed = counts if state == "all" else {state: counts.get(state, 0)}
    paging = Paging.of(here, _JOBS_PER_PAGE, sum(listed.values()))
    # One state is read even if its count is unknown, so that a refusal by the ACL is shown.
    spans = (Span(state, paging.start, paging.start + paging.size - 1),)
    jobs = await reads.read(
        list_jobs, reads.privacy, found, tuple(_spans(counts, paging)) if state == "all" else spans
    )
    return {
        "here": here.replace(queue=name, state=dashed(state), since_ms=None, until_ms=None),
        "name": found.label,
        "depth": depths[found],
        "wait": waits.get(found),
        "read_at": read_at,
        "state": state,
        "jobs": jobs,
        "paging": paging,
    }


def _spans(counts: dict[str, int], paging: Paging) -> Iterator[Span]:
    """The parts of a page that lists the states one after another."""
    before = 0
    for state, count in counts.items():
        first, end = max(paging.start - before, 0), min(paging.end - before, count)
        if first < end:
            yield Span(state, first, end - 1)
        before += count


async def job(reads: Reads, site: Site, request: Request) -> Shown:
    owner, id, found = await _job(reads, request)
    context: dict[str, Any] = {"queue": owner, "id": id, "job": found}
    if not found:
        return Shown("live_job.html", 404, **context)
    if found.state == "waiting_children":
        read = await reads.read(read_children, reads.privacy, owner, original(id))
        context["children"], context["child_jobs"] = read
    parent_queue = found.parent and reads.names.from_any_key(found.parent[0]).label
    return Shown("live_job.html", parent_queue=parent_queue, **context)


async def job_json(reads: Reads, site: Site, request: Request) -> Response:
    *_, found = await _job(reads, request)
    if not found:
        raise Refusal(
            404, "Its queue holds no such job. If it finished, /v1/jobs/{id} may have it."
        )
    return json_response(found.as_json())


async def _job(reads: Reads, request: Request) -> tuple[Queue, str, LiveJob | None]:
    name, id = (storable(request.args.get(key, "")) for key in ("queue", "id"))
    if not (name and id):
        raise Refusal(400, "Name a job by ?queue= and ?id=.")
    owner = _queue(reads, name)
    return owner, id, await reads.read(find_job, reads.privacy, owner, original(id))


def _queue(reads: Reads, label: str) -> Queue:
    # Going through the queue's key gives the one label that QUEUE_EXCLUDE and skipped payloads use.
    spelled = reads.names.from_label(storable(label))
    found = reads.names.from_key(f"{spelled.prefix}:{spelled.name}")
    if not found or not reads.names.wants(found):
        raise Refusal(404, f"The queue {label} is left out by QUEUE_INCLUDE or QUEUE_EXCLUDE.")
    return found


def _depths(source: Source, *queues: Queue) -> tuple[int, dict[Queue, Depths], dict[Queue, Wait]]:
    depths = source.depths(queues)
    now = now_ms()
    return now, depths, read_waits(source, depths, now)
