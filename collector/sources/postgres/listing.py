"""Listing a queue's jobs and schedulers, each state through its own partial index."""

from collections.abc import Iterable, Iterator, Sequence

from collector.model.depths import FINISHED
from collector.model.queues import JobKey, Queue
from collector.redaction.privacy import label
from collector.sources.answers import MAX_SCHEDULERS, Children, Place, Scheduler
from collector.sources.postgres import jobs
from collector.sources.postgres.database import Database
from collector.sources.source import Pause

# The jobs of each state, and two columns that give their order. Paused jobs stay `waiting`.
STATES = {
    "waiting": ("state = 'waiting' and priority = 0", "priority", "seq"),
    "active": ("state = 'active'", "processed_at_ms", "seq"),
    "prioritized": ("state = 'waiting' and priority > 0", "priority", "seq"),
    "waiting_children": ("state = 'waiting-children'", "seq", "id"),
    "delayed": ("state = 'delayed'", "process_at_ms", "seq"),
    **{state: (f"state = '{state}'", "finished_at_ms", "id") for state in FINISHED},
}
_PLACE = "state::text, process_at_ms, priority"
_UNFINISHED_PAGE = 1000
_FINISHED_PAGE = 250


def places(db: Database, queue: Queue, state: str, first: int, last: int) -> list[Place]:
    if state not in STATES:
        return []
    where, major, minor = STATES[state]
    way = "desc" if state in FINISHED else "asc"
    sql = f"""select id, {_PLACE} from job where queue = %s and {where}
    order by {major} {way}, {minor} {way} offset %s limit %s"""
    rows = db.select("list", sql, queue.name, first, max(0, last - first + 1))
    return [_place(queue, *row) for row in rows]


def unfinished(db: Database, queue: Queue, state: str, most: int) -> Iterator[list[Place]]:
    if state not in STATES:
        return
    where, major, minor = STATES[state]
    key, rows = f"{major}, {minor}", f"from job where queue = %s and {where}"
    beyond = f"select {key} {rows} order by {key} offset %s limit 1"
    end = next(iter(db.select("list", beyond, queue.name, most)), ())
    while page := db.select(
        "list",
        f"""select id, {_PLACE}, {key} {rows} {f"and ({key}) < (%s, %s)" if end else ""}
        order by job.{major} desc, job.{minor} desc limit {_UNFINISHED_PAGE}""",
        *(queue.name, *end),
    ):
        yield [_place(queue, *row[:-2]) for row in reversed(page)]
        end = page[-1][-2:]


def locate(db: Database, queue: Queue, ids: Sequence[bytes]) -> list[Place]:
    rows = jobs.about(db, [(queue, id) for id in ids], _PLACE)
    return [_place(queue, "", *row)._replace(id=id) for id, row in zip(ids, rows, strict=True)]


def _place(queue: Queue, id: str, state: str | None, due_ms: int, priority: int) -> Place:
    if state == "waiting" and priority:
        return Place(queue, id.encode(), "prioritized", priority=priority)
    name = (state or "waiting").replace("-", "_")
    return Place(queue, id.encode(), name, due_ms if state == "delayed" else None)


def _finished_between(state: str) -> str:
    where = STATES[state.lower()][0]
    return f"from job where queue = %s and {where} and finished_at_ms between %s and %s"


def count_finished(db: Database, queue: Queue, state: str, from_ms: int, to_ms: int) -> int:
    sql = f"select count(*) {_finished_between(state)}"
    return int(db.select("finished", sql, queue.name, from_ms, to_ms)[0][0])


def finished(
    db: Database, queue: Queue, state: str, from_ms: int, to_ms: int
) -> Iterator[list[tuple[bytes, int]]]:
    sql = f"""select id, finished_at_ms {_finished_between(state)}
    and (finished_at_ms > %s or id > %s) order by finished_at_ms, id limit {_FINISHED_PAGE}"""
    last_id = ""
    while page := db.select("finished", sql, queue.name, from_ms, to_ms, from_ms, last_id):
        yield [(id.encode(), time_ms) for id, time_ms in page]
        last_id, from_ms = page[-1]


def children(db: Database, parent: JobKey, most: int) -> Children:
    sql = f"""select total, child_queue, child_id, {_PLACE} from (
      select count(*) over () as total, child_queue, child_id from job_dependency
      where parent_queue = %s and parent_id = %s and status = 'pending' limit %s
    ) d left join job on queue = child_queue and id = child_id"""
    rows = db.select("live", sql, parent[0].name, parent[1].decode(errors="replace"), most)
    found = (_place(db.queue_named(name), *place) for _, name, *place in rows)
    wanted = tuple(place for place in found if db.names.wants(place.queue))
    return Children(rows[0][0] if rows else 0, wanted, len(rows) - len(wanted))


def schedulers(db: Database, queue: Queue, known: Iterable[str], pause: Pause) -> list[Scheduler]:
    sql = f"""select scheduler_id, next_run_ms, name, pattern, every_ms, tz, end_date_ms,
      iteration_count >= nullif(limit_count, 0)
    from scheduler where queue = %s and next_run_ms is not null and scheduler_id = any(array(
      (select scheduler_id from scheduler where queue = %s
        order by next_run_ms limit {MAX_SCHEDULERS})
      union select jsonb_array_elements_text(%s::jsonb)
    )) order by next_run_ms"""
    found = []
    for row in db.select("schedulers", sql, queue.name, queue.name, list(known)):
        id, slot_ms, name, pattern, every_ms, tz, end_ms, is_done = row
        each = Scheduler(id.encode(), slot_ms, label((name or "").encode()), pattern, every_ms, tz)
        each.end_ms, each.has_reached_limit = end_ms, bool(is_done)
        each.job_id = f"repeat:{id}:{slot_ms}".encode()
        found.append(each)
    ids = [each.job_id for each in found]
    fields = ("name", "opts", "created_at", "processed_on", "scheduler")
    next_jobs = jobs.peek(db, [(queue, id) for id in ids], fields)
    for each, job, place in zip(found, next_jobs, locate(db, queue, ids), strict=True):
        if job:
            each.job, each.delayed_until = job, place.due_ms
    return found
