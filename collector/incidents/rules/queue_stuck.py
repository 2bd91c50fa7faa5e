"""queue_stuck: jobs wait and no worker takes them."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from collector.incidents.limits import Limits
from collector.incidents.observation import QueueState, Symptom
from collector.model.incident_wording import jobs_that

NO_WORKER = "no worker"  # Without workers, jobs wait and schedulers are late. That is one topic.
_TIMES_USUAL_WAIT = 2
_LEAST_HOURS = 3


class IdleQueue(NamedTuple):
    queue: str
    state: QueueState
    due_jobs: int  # Delayed jobs whose time has come. They stay delayed until a worker moves them.
    due_schedulers: int
    last_run_end: int  # 0 if no row tells.
    hourly_waits: Sequence[int]  # The longest wait of each hour in the last week.
    first_watched_at: int


def is_idle(state: QueueState, now: int, limits: Limits, is_open: bool) -> bool:
    """A restart begins `idle_since` anew, which must not end an incident."""
    since = state.idle_since
    return since is not None and (is_open or now - since >= limits.queue_stuck)


def queue_stuck(idle: IdleQueue, now: int, limits: Limits, is_open: bool) -> Symptom | None:
    state, waits = idle.state, idle.hourly_waits
    waiting_since = state.depths.oldest_waiting_ms or state.idle_since or now
    started_at = min(now, max(waiting_since, idle.last_run_end, state.held_at))
    # In some queues the workers come and go, as on a timer.
    usual = _TIMES_USUAL_WAIT * median(waits) if len(waits) >= _LEAST_HOURS else 0
    jobs = state.depths.ready + idle.due_jobs
    # If only schedulers' jobs wait, scheduler_overdue names those.
    if now - started_at < max(limits.queue_stuck, usual) or jobs <= idle.due_schedulers:
        return None
    # A queue that has only ever collected jobs may be meant to, as one for dead letters is.
    has_jobs_run = any(map(state.depths.counts.get, ("completed", "failed", "active")))
    has_run = idle.last_run_end or waits or has_jobs_run
    if not (has_run or is_open) and waiting_since < idle.first_watched_at:
        return None
    text = f"{jobs_that(jobs, 'is waiting', 'are waiting')} and no worker is taking any"
    found = Symptom("queue_stuck", idle.queue, NO_WORKER, text, started_at, jobs)
    status = "waiting" if state.depths.ready else "delayed"
    return found._replace(selection={"status": status}, severity="" if has_run else "warning")
