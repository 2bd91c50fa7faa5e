"""Reading what the rules of stuck work and of schedulers go by, for the queues that may need it."""

from collections.abc import Iterator

import orjson

from collector.core.clock import DAY, HOUR, MINUTE
from collector.incidents import timeline
from collector.incidents.observation import Observation, QueueState, Symptom
from collector.incidents.rules.crash_loop import LEAST_STALLS, Stall, crash_loop
from collector.incidents.rules.flow_blocked import FailedChild, flow_blocked
from collector.incidents.rules.job_stuck import PastRuns, SilentJob, SilentJobs, job_stuck
from collector.incidents.rules.queue_stuck import NO_WORKER, IdleQueue, is_idle, queue_stuck
from collector.incidents.rules.scheduler_failing import Run, scheduler_failing
from collector.incidents.rules.scheduler_overdue import Overdue, scheduler_overdue
from collector.model.keys import SEQ_BITS, first_seq
from collector.model.record import COMPLETED, FAILED
from collector.store.bulk_sql import select_rows
from collector.store.indexes import tag
from collector.store.write.unfinished import IS_OPEN

_MOST_NAMES = 20
_MOST_PARENTS = 200
_MOST_ROWS = 2000  # Of a queue's failures, attempts or active jobs.
_MOST_DELAYED = 100_000
_RUN_TIME_DAYS = 35  # So that a monthly job's last run is among them.
_LONG_ABANDONED = 7 * DAY
_IS_FAILING = f"last_state = '{FAILED}' and next_run_at is not null"
# Totals are ordered by time before queue, so each hour is looked up on its own.
_EACH_HOUR = f"""
with recursive hours (hour) as (
  select ?1 union all select hour + {HOUR} from hours where hour < ?2
)"""


def symptoms(seen: Observation) -> Iterator[Symptom]:
    def queues(source: str, *values: int) -> set[str]:
        return {queue for (queue,) in select_rows(seen.db, "queue", source, *values)}

    now, limits = seen.now, seen.limits
    # After a gap, a row may show a job as unfinished until it has been compared with the source.
    unsure = queues("unfinished_coverage where problem in ('reading', 'off')")
    with_parents = queues("unfinished_totals where status = 'waiting-children' and jobs") - unsure
    with_overdue = queues("(select distinct queue from schedulers where status = 'overdue')")
    with_failing = queues(f"(select distinct queue from schedulers where {_IS_FAILING})")
    with_stalls = queues(  # A stall has no error.
        f"""(select queue from attempt_totals where span = {MINUTE} and start > ?
          and error_group = '' group by queue having sum(attempts) >= {LEAST_STALLS})""",
        now - limits.stalls - MINUTE,
    )
    open_kinds = {(each.queue, each.kind) for each in seen.open.values()}
    for queue, state in seen.queues.items():
        found: list[Symptom | None] = []
        loop = queue in with_stalls and crash_loop(queue, _stalls(seen, queue), now, limits)
        is_open = (queue, NO_WORKER) in seen.open
        if is_idle(state, now, limits, is_open):
            found.append(queue_stuck(_idle(seen, queue, state), now, limits, is_open))
        if queue in with_overdue:
            overdue, last_run_end = _overdue(seen, queue), _last_run_end(seen, queue)
            found += scheduler_overdue(queue, overdue, state, last_run_end, now, limits)
        if queue in with_failing and not loop:
            is_failing = (queue, "scheduler_failing") in open_kinds
            found.append(scheduler_failing(queue, _failing(seen, queue), limits, is_failing))
        if queue in with_parents:
            found.append(flow_blocked(queue, _failed_children(seen, queue)))
        if queue not in unsure and (silent := _silent_jobs(seen, queue, state)):
            found.append(job_stuck(silent, now, limits))
        if loop:  # It is why the queue has no worker.
            found = [loop, *(each for each in found if each and each.topic != NO_WORKER)]
        yield from filter(None, found)


def _last_run_end(seen: Observation, queue: str) -> int:
    """When a run in this queue last ended; 0 if no row tells."""
    newest = "coalesce((select rowid from {}_fts(?1) order by rowid desc limit 1), 0)"
    sql = f"select max({newest.format('jobs')}, {newest.format('attempts')}) >> {SEQ_BITS}"
    return int(seen.db.execute(sql, (tag("q", queue),)).fetchone()[0])


def _idle(seen: Observation, queue: str, state: QueueState) -> IdleQueue:
    db, hour = seen.db, seen.now // HOUR * HOUR
    sql = f"""{_EACH_HOUR} select max(wait_max) from hours cross join totals
    where split = 'error' and span = {HOUR} and start = hour and state = ?3 and queue = ?4
    group by hour"""
    waits = [wait for (wait,) in db.execute(sql, (hour - 7 * DAY, hour - HOUR, COMPLETED, queue))]
    sql = f"""select (
      select count(*) from (
        select due_at from unfinished where queue = ?1 and status in ('delayed', 'retrying')
        limit {_MOST_DELAYED}
      ) where due_at <= ?2
    ), (select count(*) from schedulers where queue = ?1 and next_run_at <= ?2)"""
    jobs, schedulers = db.execute(sql, (queue, seen.now)).fetchone()
    due = max(1, jobs) if state.depths.due_since else 0
    past = _last_run_end(seen, queue), waits, seen.first_watched_at
    return IdleQueue(queue, state, due, schedulers, *past)


def _silent_jobs(seen: Observation, queue: str, state: QueueState) -> SilentJobs | None:
    before = seen.now - seen.limits.job_stuck
    if (state.depths.oldest_active_ms or seen.now) > before or state.idle_since is not None:
        return None
    source = f"""(
      select * from unfinished where queue = ? and status = 'active' and seen_at < ?
      order by status_since limit {_MOST_ROWS}
    )"""
    if not (rows := select_rows(seen.db, "status_since, id, name", source, queue, before)):
        return None
    jobs = list(map(SilentJob._make, rows))
    names = list(dict.fromkeys(job.name for job in jobs))[:_MOST_NAMES]
    return SilentJobs(
        *(queue, jobs, {name: _past_runs(seen, queue, "name", name) for name in names}),
        _past_runs(seen, queue, "error", ""),
        timeline.names_repeat(timeline.latest_finishes(seen.db, queue)),
        *(state.depths.ready, _last_run_end(seen, queue)),
    )


def _past_runs(seen: Observation, queue: str, split: str, name: str) -> PastRuns:
    """The totals that are split by error have no name, and so stand for the whole queue."""
    hour = seen.now // HOUR * HOUR
    sql = f"""{_EACH_HOUR} select sum(sum(run_count)) over (), count(*) over (), max(run_max)
    from hours cross join totals where split = ?3 and span = {HOUR} and start = hour
      and state = '{COMPLETED}' and queue = ?4 and name = ?5 and run_count
    group by hour order by 3 desc limit 2"""
    values = hour - _RUN_TIME_DAYS * DAY, hour, split, queue, name
    if not (longest := seen.db.execute(sql, values).fetchall()):
        return PastRuns(0, 0)
    runs, hours, _ = longest[0]
    # Given a day's worth of hours, the worst one is left out: it may hold a job that was stuck.
    return PastRuns(runs, longest[hours >= 24][2])


def _stalls(seen: Observation, queue: str) -> Iterator[Stall]:
    is_unfinished = f"""exists (
      select 1 from unfinished indexed by unfinished_by_id
      where id = attempts.id and queue = attempts.queue and {IS_OPEN}
    )"""
    source = f"""attempts where outcome = 'stalled' and seq in (
      select rowid from attempts_fts(?) where rowid >= ? order by rowid desc limit {_MOST_ROWS}
    ) and not exists (
      select 1 from jobs where id = attempts.id and queue = attempts.queue
        and state = '{COMPLETED}' and created_at = attempts.created_at
    )"""
    values = tag("q", queue), first_seq(seen.now - seen.limits.stalls)
    rows = select_rows(seen.db, f"ended_at, id, name, {is_unfinished}", source, *values)
    return map(Stall._make, rows)


def _failed_children(seen: Observation, queue: str) -> list[FailedChild]:
    db, before = seen.db, seen.now - seen.limits.flow_blocked
    waiting = """(
      select * from unfinished where queue = ? and status = 'waiting-children'
      order by status_since limit ?
    )"""
    parents = select_rows(db, "trace_id, created_at", waiting, queue, _MOST_PARENTS)
    if not parents:
        return []
    traces = " OR ".join({tag("t", trace_id) for trace_id, _ in parents})
    since = max(seen.first_watched_at, min(created_at for _, created_at in parents))
    # No index leads from a parent to its children. They are sought in the traces of the oldest
    # parents, and among the latest failures, since a child may have a trace of its own.
    failures = (
        "select * from (select rowid from jobs_fts({}) where rowid between ?1 and ?2"
        f" order by rowid desc limit {_MOST_ROWS})"
    )
    rows = select_rows(
        db,
        f"""child.finished_at, parent.id, parent.name, parent.trace_id, child.name,
        child.error_group, opts, child.stalls and not exists (
          select 1 from unfinished where parent_id = parent.id and parent_queue = parent.queue
            and {IS_OPEN}
            and seq in (select rowid from unfinished_fts('"§t' || hex(child.trace_id) || '"'))
        )""",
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
    return list(map(FailedChild._make, rows))


def _overdue(seen: Observation, queue: str) -> list[Overdue]:
    """Without the schedulers that had stopped long before anyone watched them."""
    source = "schedulers where queue = ? and status = 'overdue' and next_run_at > ?"
    values = queue, seen.first_watched_at - _LONG_ABANDONED
    rows = select_rows(seen.db, "next_run_at, scheduler_id, problem", source, *values)
    return list(map(Overdue._make, rows))


def _failing(seen: Observation, queue: str) -> dict[str, list[Run]]:
    """The latest runs of the schedulers whose last run failed."""
    source = f"schedulers where queue = ? and {_IS_FAILING}"
    return {
        id: [Run(run["finished_at"], run["state"] == FAILED) for run in orjson.loads(runs)]
        for id, runs in select_rows(seen.db, "scheduler_id, recent_runs || ''", source, queue)
    }
