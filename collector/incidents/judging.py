"""Applying the rules. Where two tell of one cause, they share a topic and the first one wins."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from collector.core.clock import HOUR
from collector.incidents.facts import errors, returns
from collector.incidents.facts.error import Error
from collector.incidents.facts.errors import MIXED, Errors
from collector.incidents.facts.rise import LEAST_JOBS
from collector.incidents.facts.work import QueueState, Work
from collector.incidents.observation import Observation, Symptom
from collector.incidents.rules.backlog import backlog
from collector.incidents.rules.crash_loop import crash_loop
from collector.incidents.rules.error_regressed import error_regressed
from collector.incidents.rules.failure_spike import failure_spike
from collector.incidents.rules.flow_blocked import flow_blocked
from collector.incidents.rules.history_full import history_full
from collector.incidents.rules.job_stuck import job_stuck
from collector.incidents.rules.new_error import new_error
from collector.incidents.rules.queue_stuck import queue_stuck
from collector.incidents.rules.retry_storm import retry_storm
from collector.incidents.rules.scheduler_failing import scheduler_failing
from collector.incidents.rules.scheduler_overdue import scheduler_overdue
from collector.incidents.rules.slowdown import slowdown
from collector.incidents.rules.source_down import source_down
from collector.incidents.rules.traffic_stopped import traffic_stopped
from collector.model.record import FAILED

OF_RISES = (retry_storm, failure_spike)
OF_PACE = (slowdown, backlog, traffic_stopped)
OF_WORK = (crash_loop, queue_stuck, scheduler_overdue, scheduler_failing, flow_blocked, job_stuck)
OF_ITSELF = (source_down, history_full)
_MOST_PATTERNS = 20

_Facts = TypeVar("_Facts")


def apply(rules: Iterable[Callable[[_Facts], Iterator[Symptom]]], facts: _Facts) -> list[Symptom]:
    first: dict[str, Symptom] = {}
    for rule in rules:
        for symptom in rule(facts):
            first.setdefault(symptom.topic, symptom)
    return list(first.values())


def symptoms(seen: Observation, polled: Mapping[str, QueueState]) -> list[Symptom]:
    """All that the file and the polls show. The queues' paces are judged less often."""
    found = [symptom for queue in errors.suspects(seen) for symptom in of_errors(queue)]
    for queue, state in polled.items():
        found += apply(OF_WORK, Work(seen, queue, state))
    # An error's return names its incident. Once that is open, a rise in it makes it critical.
    for error in returns.regressed(seen):
        for back in error_regressed(error):
            found.insert(len(found) if back.topic in error.open else 0, back)
    return found


def of_errors(queue: Errors) -> Iterator[Symptom]:
    """Each error by itself, and then together those that have no incident of their own."""
    every = [Error(queue, pattern, groups) for pattern, groups in queue.by_pattern()]
    rest = set[str]().union(*(error.groups for error in every))
    # An open incident keeps its errors, so that muting one cannot end it.
    if not (is_mixed := MIXED in queue.open):
        rest -= queue.muted("error_group", without="kind")
    lately = queue.thrown_since(queue.now - HOUR)
    every.sort(key=lambda error: (bool(error.incident), error.among(lately)), reverse=True)
    for error in every[:_MOST_PATTERNS]:
        may_rise = error.incident or (error.among(lately) >= LEAST_JOBS and not is_mixed)
        found = apply((*OF_RISES, new_error) if may_rise else (new_error,), error)
        if error.incident or (found and not _is_a_schedulers(error)):
            rest -= error.groups
            yield from found
    for mixed in apply(OF_RISES, Error(queue, "", rest)):
        since = queue.thrown_since(mixed.started_at)
        shares = [sum(since[group] for group in error.groups & rest) for error in every]
        # An error that leads gets an incident of its own a moment later.
        if is_mixed or 2 * max(shares) < sum(shares):
            yield mixed


def _is_a_schedulers(error: Error) -> bool:
    """Whether the error is only one scheduler's, at every run. scheduler_failing tells of that."""
    finishes = error.queue.finishes
    threw = [job for job in finishes if job.error_group in error.groups]
    if len({job.scheduler_id for job in threw}) != 1 or not (id := threw[0].scheduler_id):
        return False
    since = threw[-1].finished_at
    runs = (job for job in finishes if job.scheduler_id == id and job.finished_at >= since)
    return error.retrying < LEAST_JOBS and all(job.state == FAILED for job in runs)
