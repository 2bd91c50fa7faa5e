"""The rules for work that stands still: job_stuck, flow_blocked, queue_stuck, scheduler_overdue."""

import json
from collections.abc import Iterator
from statistics import median

from collector.core.clock import DAY, HOUR
from collector.core.wording import counted, show_duration
from collector.incidents.observation import Observation, QueueState, Symptom
from collector.model.incident_wording import jobs_that, quoted
from collector.model.keys import SEQ_BITS, first_seq
from collector.model.record import COMPLETED, FAILED
from collector.store.bulk_sql import select_rows
from collector.store.indexes import tag
from collector.store.write.unfinished import IS_OPEN

KINDS = ("job_stuck", "flow_blocked", "queue_stuck", "scheduler_overdue")
# Without workers, jobs wait and schedulers are late. That is one cause.
_NO_WORKER = "no worker"
_WAITING = {"status": "waiting"}
_MOST_NAMES = 20
_MOST_PARENTS = 200
_MOST_FAILURES = 2000
_RUN_TIME_DAYS = 35  # So that a monthly job's last run is among them.
_LEAST_RUNS = 5
_TIMES_LONGEST_RUN = 3
_TIMES_USUAL_WAIT = 2
_LONG_ABANDONED = 7 * DAY
# With one of these options, a child's failure does not leave its parent waiting.
_RELEASES_PARENT = (
    *("fpof", "idof", "rdof", "cpof", "failParentOnFailure", "ignoreDependencyOnFailure"),
    *("removeDependencyOnFailure", "continueParentOnFailure", "removeOnFail"),
)
# Totals are ordered by time before queue, so each hour is looked up on its own.
_EACH_HOUR = f"""
with recursive hours (hour) as (
  select ?1 union all select hour + {HOUR} from hours where hour < ?2
)"""


def symptoms(seen: Observation) -> Iterator[Symptom]:
    db = seen.db
    # After a gap, a row may show a job as unfinished until it has been compared with Redis.
    coverage = "unfinished_coverage where problem in ('reading', 'off')"
    unsure = {queue for (queue,) in select_rows(db, "queue", coverage)}
    parents = "unfinished_totals where status = 'waiting-children' and jobs"
    with_parents = {queue for (queue,) in select_rows(db, "queue", parents)}
    overdue = "(select distinct queue from schedulers where status = 'overdue')"
    with_overdue = {queue for (queue,) in select_rows(db, "queue", overdue)}
    for queue, state in seen.queues.items():
        found = [_queue_stuck(seen, queue, state)]
        if queue in with_overdue:
            found += [_scheduler_late(seen, queue, state), _scheduler_without_job(seen, queue)]
        if queue not in unsure:
            found.append(_job_stuck(seen, queue, state))
            found.append(_flow_blocked(seen, queue) if queue in with_parents else None)
        yield from filter(None, found)


def _last_run_end(seen: Observation, queue: str) -> int:
    """When a run in this queue last ended; 0 if no row tells."""
    newest = "coalesce((select rowid from {}_fts(?1) order by rowid desc limit 1), 0)"
    sql = f"select max({newest.format('jobs')}, {newest.format('attempts')}) >> {SEQ_BITS}"
    return int(seen.db.execute(sql, (tag("q", queue),)).fetchone()[0])


def _queue_stuck(seen: Observation, queue: str, state: QueueState) -> Symptom | None:
    now, depths = seen.now, state.depths
    if state.idle_since is None:
        return None
    # A restart begins `idle_since` anew, which must not end an incident.
    is_open = (queue, _NO_WORKER) in seen.open
    if not is_open and now - state.idle_since < seen.limits.queue_stuck:
        return None
    last_end = _last_run_end(seen, queue)
    waiting_since = depths.oldest_waiting_ms or state.idle_since
    started_at = min(now, max(waiting_since, last_end, state.held_at))
    if now - started_at < max(seen.limits.queue_stuck, _usual_wait(seen, queue)):
        return None
    # A queue that has only ever collected jobs, such as one for dead letters, is meant to.
    has_run = last_end or any(map(depths.counts.get, ("completed", "failed", "active")))
    if not (has_run or is_open) and waiting_since < seen.first_watched_at:
        return None
    ready = depths.ready
    due = "select count(*) from schedulers where queue = ? and next_run_at <= ?"
    if ready <= seen.db.execute(due, (queue, now)).fetchone()[0]:
        return None  # Only schedulers' jobs wait, and scheduler_overdue names those.
    text = f"{jobs_that(ready, 'is waiting', 'are waiting')} and no worker is taking any"
    return Symptom("queue_stuck", queue, _NO_WORKER, text, started_at, ready, "", _WAITING)


def _usual_wait(seen: Observation, queue: str) -> float:
    """How long jobs may wait in a queue whose workers come and go, as on a timer."""
    hour = seen.now // HOUR * HOUR
    sql = f"""{_EACH_HOUR} select max(wait_max) from hours cross join totals
    where split = 'error' and span = {HOUR} and start = hour and state = ?3 and queue = ?4
    group by hour"""
    values = hour - 7 * DAY, hour - HOUR, COMPLETED, queue
    waits = [wait for (wait,) in seen.db.execute(sql, values)]
    return _TIMES_USUAL_WAIT * float(median(waits)) if len(waits) >= 3 else 0


def _job_stuck(seen: Observation, queue: str, state: QueueState) -> Symptom | None:
    now, least = seen.now, seen.limits.job_stuck
    if now - (state.depths.oldest_active_ms or now) < least or state.idle_since is not None:
        return None
    active = "unfinished where queue = ?1 and status = 'active' and status_since < ?2"
    names = f"(select name from {active} group by name order by min(status_since) limit ?3)"
    stuck = []
    for (name,) in select_rows(seen.db, "name", names, queue, now - least, _MOST_NAMES):
        runs, longest = _longest_usual_run(seen, queue, name)
        floor = least if runs >= _LEAST_RUNS else seen.limits.unknown_job_stuck
        before = now - max(floor, _TIMES_LONGEST_RUN * longest)
        sql = f"select min(status_since), id, count(*) from {active} and name = ?3"
        started_at, id, jobs = seen.db.execute(sql, (queue, before, name)).fetchone()
        if jobs:
            stuck.append((started_at, id, name, jobs, longest if runs else None))
    if not stuck:
        return None
    started_at, id, name, _, usual = min(stuck)
    jobs = sum(each[3] for each in stuck)
    text = f"job {quoted(id)} ({quoted(name)}) "
    text += "is" if jobs == 1 else f"and {counted(jobs - 1, 'other')} are"
    text += " still running"
    if usual is not None:
        text += f", though such jobs take up to {show_duration(max(usual, 1000))}"
    selection = {"id": id, "since_ms": str(started_at)} if jobs == 1 else {"status": "active"}
    return Symptom("job_stuck", queue, "active jobs", text, started_at, jobs, name, selection)


def _longest_usual_run(seen: Observation, queue: str, name: str) -> tuple[int, int]:
    """How many jobs of this name have completed lately, and how long they take at most."""
    hour = seen.now // HOUR * HOUR
    sql = f"""{_EACH_HOUR} select sum(run_count) over (), count(*) over (), run_max
    from hours cross join totals where split = 'name' and span = {HOUR} and start = hour
      and state = ?3 and queue = ?4 and name = ?5 and run_count
    order by run_max desc limit 2"""
    values = hour - _RUN_TIME_DAYS * DAY, hour, COMPLETED, queue, name
    if not (longest := seen.db.execute(sql, values).fetchall()):
        return 0, 0
    runs, hours, _ = longest[0]
    # Given a day's worth of hours, the worst one is left out: it may hold a job that was stuck.
    return runs, longest[hours >= 24][2]


def _flow_blocked(seen: Observation, queue: str) -> Symptom | None:
    db, before = seen.db, seen.now - seen.limits.flow_blocked
    waiting = """(
      select * from unfinished where queue = ? and status = 'waiting-children'
      order by status_since limit ?
    )"""
    parents = select_rows(db, "trace_id, created_at", waiting, queue, _MOST_PARENTS)
    if not parents:
        return None
    traces = " OR ".join({tag("t", trace_id) for trace_id, _ in parents})
    since = max(seen.first_watched_at, min(created_at for _, created_at in parents))
    # No index leads from a parent to its children. They are sought in the traces of the oldest
    # parents, and among the latest failures, since a child may have a trace of its own.
    failures = (
        "select * from (select rowid from jobs_fts({}) where rowid between ?1 and ?2"
        f" order by rowid desc limit {_MOST_FAILURES})"
    )
    blocked = select_rows(
        db,
        "child.finished_at, parent.id, parent.name, parent.trace_id, child.name, child.error_group,"
        " opts",
        f"""({failures.format("?3")} union {failures.format("?4")}) as failure
        cross join jobs as child on child.seq = failure.rowid
        cross join unfinished as parent indexed by unfinished_by_id
          on parent.id = child.parent_id and parent.queue = child.parent_queue
        cross join job_details on job_details.seq = child.seq
        where child.parent_queue = ?5 and child.state = '{FAILED}' and child.resolved_at is null
          and parent.status = 'waiting-children' and parent.created_at <= child.finished_at
          and not exists (
            select 1 from unfinished indexed by unfinished_by_id
            where id = child.id and queue = child.queue and {IS_OPEN}
          )""",
        *(first_seq(since), first_seq(before), f'"§failed" AND ({traces})', '"§failed"', queue),
    )
    if not (blocked := [row for row in blocked if _holds_parent(row[-1])]):
        return None
    started_at, _, name, trace_id, child, group, _ = min(blocked)
    jobs = len({row[1] for row in blocked})
    text = f"{quoted(name)} "
    text += "waits" if jobs == 1 else f"and {counted(jobs - 1, 'other parent')} wait"
    text += f" for a child that has failed for good ({quoted(child)})"
    about = name, {"trace_id": trace_id}, group
    return Symptom("flow_blocked", queue, "failed children", text, started_at, jobs, *about)


def _holds_parent(opts: str) -> bool:
    """Whether a failed child with these options keeps its parent waiting. False if unknown."""
    # Not orjson, which refuses the half of a surrogate pair that a cut id may end in.
    options = json.loads(opts or "null")
    return isinstance(options, dict) and not any(options.get(o) is True for o in _RELEASES_PARENT)


def _overdue(seen: Observation, queue: str, problem: str) -> list[tuple[int, str]]:
    """Due times and ids, without schedulers that had stopped long before anyone watched them."""
    source = "schedulers where queue = ? and problem = ? and next_run_at > ?"
    values = queue, problem, seen.first_watched_at - _LONG_ABANDONED
    return sorted(map(tuple, select_rows(seen.db, "next_run_at, scheduler_id", source, *values)))


def _scheduler_late(seen: Observation, queue: str, state: QueueState) -> Symptom | None:
    # A scheduler's job waits its turn behind a backlog or a long job, like any other.
    busy_at = seen.now if state.is_worked else max(state.held_at, _last_run_end(seen, queue))
    late = _overdue(seen, queue, "late")
    if not late or seen.now - busy_at < seen.limits.scheduler_late:
        return None
    return _scheduler_symptom(queue, _NO_WORKER, late, "is overdue", "are overdue", late[0][0])


def _scheduler_without_job(seen: Observation, queue: str) -> Symptom | None:
    if not (lost := _overdue(seen, queue, "job_missing")):
        return None
    texts = "has lost its next job and will not run", "have lost their next jobs and will not run"
    return _scheduler_symptom(queue, "missing jobs", lost, *texts, min(seen.now, lost[0][0]))


def _scheduler_symptom(
    queue: str, cause: str, overdue: list[tuple[int, str]], one: str, many: str, started_at: int
) -> Symptom:
    id, others = overdue[0][1], len(overdue) - 1
    text = f"scheduler {quoted(id)} "
    text += f"and {counted(others, 'other')} {many}" if others else one
    return Symptom("scheduler_overdue", queue, cause, text, started_at, len(overdue), id)
