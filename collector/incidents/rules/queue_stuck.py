"""queue_stuck: jobs wait and no worker takes them."""

from collections.abc import Iterator
from statistics import median

from collector.incidents.facts.work import Work
from collector.incidents.observation import Symptom
from collector.incidents.rules.crash_loop import crash_loop
from collector.model.incident_wording import jobs_that

NO_WORKER = "no worker"  # Without workers, jobs wait and schedulers are late. That is one topic.
_TIMES_USUAL_WAIT = 2
_LEAST_HOURS = 3


def queue_stuck(queue: Work) -> Iterator[Symptom]:
    now, limits, state, depths = queue.now, queue.limits, queue.state, queue.state.depths
    # A restart begins `idle_since` anew, which must not end an incident.
    is_open = NO_WORKER in queue.open
    if state.idle_since is None or not (is_open or now - state.idle_since >= limits.queue_stuck):
        return
    if any(crash_loop(queue)):  # That is why there is no worker.
        return
    waiting_since, waits = depths.oldest_waiting_ms or state.idle_since, queue.hourly_waits()
    started_at = min(now, max(waiting_since, queue.last_run_end, state.held_at))
    # In some queues the workers come and go, as on a timer.
    usual = _TIMES_USUAL_WAIT * median(waits) if len(waits) >= _LEAST_HOURS else 0
    due_jobs, due_schedulers = queue.due()
    jobs = depths.ready + due_jobs
    # If only schedulers' jobs wait, scheduler_overdue names those.
    if now - started_at < max(limits.queue_stuck, usual) or jobs <= due_schedulers:
        return
    # A queue that has only ever collected jobs may be meant to, as one for dead letters is.
    holds_runs = any(map(depths.counts.get, ("completed", "failed", "active")))
    has_run = bool(queue.last_run_end or waits or holds_runs)
    if has_run or is_open or waiting_since >= queue.seen.first_watched_at:
        text = f"{jobs_that(jobs, 'is waiting', 'are waiting')} and no worker is taking any"
        found = Symptom("queue_stuck", queue.name, NO_WORKER, text, started_at, jobs)
        selection = {"status": "waiting" if depths.ready else "delayed"}
        yield found._replace(selection=selection, is_critical=has_run, replaces="scheduler_overdue")
