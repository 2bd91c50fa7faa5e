"""The table of events: positions, rows as events, and the events that BullMQ leaves out there."""

from collections.abc import Iterator
from typing import Any

import orjson

from collector.core.limits import MAX_READ_BYTES
from collector.model.events import Event
from collector.model.queues import Queue
from collector.model.snapshot import Oversize, whole_number
from collector.sources.events import DEFAULT_MAX_EVENTS, event_of, order
from collector.sources.postgres.database import Database
from collector.sources.postgres.jobs import READ_BYTES, compact
from collector.sources.postgres.unread import ENDLESS
from collector.tracking.job import Job
from collector.tracking.tracker import Tracker

_NEVER_TRIMMED = 10**9
_SCHEDULED = b"repeat:"

# The key is (queue, id), so one probe finds each queue with its newest event. A queue that has
# only a scheduler has no event before its first run.
_HEADS = """with recursive heads as (
  (select queue, id from event order by queue desc, id desc limit 1)
  union all select next.* from heads, lateral (
    select queue, id from event where queue < heads.queue order by queue desc, id desc limit 1
  ) next
), scheduled as (
  select min(queue) as queue from scheduler
  union all select (select min(queue) from scheduler where queue > scheduled.queue)
  from scheduled where queue is not null
) select queue, 0 from scheduled where queue is not null union all select * from heads"""
# Beyond the bytes that one read may bring, a row has only its id.
_RANGES = f"""select queue, id, created_at_ms, event, case
  when sum(pg_column_size(data)) over (order by id) - pg_column_size(data) >= {READ_BYTES} then null
  when is_wanted then data::text else '{{}}' end
from (
  select (r ->> 3)::boolean as is_wanted, e.* from jsonb_array_elements(%s::jsonb) r, lateral (
    select * from event
    where queue = r ->> 0 and id >= (r ->> 1)::bigint and id <= (r ->> 2)::bigint
    order by id limit %s
  ) e
) found order by id"""

Row = tuple[str, int, int, str, str | None]  # Queue, id, time, kind and data.


def position(id: int, time_ms: int) -> bytes:
    return b"%d-%d" % (time_ms, id)


def id_of(position: bytes) -> int:
    """Ids may commit out of order, but never those of one job."""
    return order(position)[1]


def max_events(stated: str | None) -> int:
    """In ids, which all queues share. Here 0 turns the trimming off."""
    number = whole_number((stated or "").encode())
    return DEFAULT_MAX_EVENTS if number is None else number or _NEVER_TRIMMED


def heads(db: Database) -> dict[str, int]:
    return dict(sorted(db.select("discover", _HEADS)))


def last_position(db: Database, queue: Queue) -> bytes | None:
    sql = "select id, created_at_ms from event where queue = %s order by id desc limit 1"
    return next((position(*row) for row in db.select("events", sql, queue.name)), None)


def read_ranges(db: Database, ranges: list[tuple[str, int, int, bool]], most: int) -> list[Row]:
    """By id. Each range has its queue, its ends, and whether more than the ids is wanted."""
    return db.select("events", _RANGES, ranges, most)


def pages(db: Database, queue: Queue, first: int, last: int, most: int) -> Iterator[list[Event]]:
    while rows := read_ranges(db, [(queue.name, first, last, True)], most):
        page = [parse(id, time_ms, kind, data) for _, id, time_ms, kind, data in rows if data]
        yield page
        first = id_of(page[-1].position) + 1


def read_events(db: Database, queue: Queue, from_ms: int, per_page: int) -> Iterator[list[Event]]:
    sql = "select id from event where queue = %s and created_at_ms < %s order by id desc limit 1"
    [(before,)] = db.select("events", sql, queue.name, from_ms) or [(0,)]
    return pages(db, queue, before + 1, ENDLESS, per_page)


def parse(id: int, time_ms: int, kind: str, data: str | bytes) -> Event:
    try:
        field = orjson.loads(data).get
    except (ValueError, AttributeError):  # An application may publish events of its own.
        field = {}.get
    event = event_of(kind.encode(), position(id, time_ms), lambda name: _text(field(name.decode())))
    if kind == "completed":
        event.outcome = _bounded(compact(event.outcome or b"null"))
    elif kind == "failed":
        event.outcome = _bounded(event.outcome or b"")
    elif kind == "progress":
        event.progress = compact(event.progress or b"null")
    return event


def _text(value: Any) -> bytes | None:
    return None if value is None else str(value).encode()


def _bounded(text: bytes) -> bytes:
    if len(text) <= MAX_READ_BYTES:
        return text
    head = Oversize(text[:MAX_READ_BYTES])
    head.size = len(text)
    return head


def with_implied(db: Database, queue: Queue, tracker: Tracker, events: list[Event]) -> list[Event]:
    """With the events that BullMQ sends only in Redis, each at the position that implies it."""
    whole: list[Event] = []
    seen, started = set(), set()
    for event in events:
        id, kind, at = event.job_id or b"", event.kind, event.position
        job = tracker.get(id)
        is_new = not job and id not in seen
        if kind == "stalled":
            whole.append(Event("waiting", id, event.time_ms, at, b"active"))
        elif id.startswith(_SCHEDULED) and (kind == "active" or event.previous == b"delayed"):
            scheduler, _, slot = id.removeprefix(_SCHEDULED).rpartition(b":")
            due_ms = min(whole_number(slot) or event.time_ms, event.time_ms)
            if is_new and kind != "removed":
                name = _name(db, queue, scheduler)
                whole.append(Event("added", id, event.time_ms, at, name=name))
                whole.append(Event("delayed", id, due_ms, at, due_ms=due_ms))
            elif job and kind == "active" and id not in started and _is_from_a_scan(job):
                whole.append(Event("added", None, event.time_ms, at))  # This only counts it.
                if not job.runs:
                    whole.append(Event("waiting", id, due_ms, at))
        elif is_new and kind == "waiting" and not event.previous and id_of(at):
            whole.append(Event("added", id, event.time_ms, at))  # Held back by `keepLastIfActive`.
        seen.add(id)
        if kind == "active":
            started.add(id)
        whole.append(event)
    return whole


def _is_from_a_scan(job: Job) -> bool:
    return not (job.added_ms or job.retried_from) and all(run.is_listed for run in job.runs)


def _name(db: Database, queue: Queue, scheduler: bytes) -> bytes | None:
    sql = "select name from scheduler where queue = %s and scheduler_id = %s"
    rows = db.select("schedulers", sql, queue.name, scheduler.decode())
    return _text(rows[0][0]) if rows else None
