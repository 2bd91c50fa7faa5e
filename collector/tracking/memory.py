"""The memory that all queues share for their unfinished jobs."""

from collections.abc import Collection, Iterable
from itertools import takewhile

from collector.core.clock import DAY, HOUR
from collector.tracking.job import Job
from collector.tracking.tracker import Tracker

BUDGET_BYTES = 24 * 2**20
MAX_AGE_MS = 8 * DAY  # Drained and cleaned jobs leave without an event.
_STALE_MS = HOUR


def make_room(trackers: Collection[Tracker], now: int, *, jobs_are_stored: bool) -> None:
    """When memory is full, free some of the largest queue's, so that its backlog costs no other.

    Payloads that are on the disk go first. Then whole jobs go: those older than an hour, and
    then the newest, because the front of the queue is about to run. Where jobs are stored, one
    that has not been stored yet stays.
    """
    excess = sum(tracker.size for tracker in trackers) - BUDGET_BYTES
    for tracker in sorted(trackers, key=lambda each: each.size, reverse=True) if excess > 0 else ():
        before = tracker.size
        # A little more than is needed, so that the next few jobs do not start this again.
        goal = max(0, before - excess - BUDGET_BYTES // 16)
        kept = tracker.unsaved if jobs_are_stored else {}
        if jobs_are_stored:
            _drop_payloads(tracker, goal)
        expire(tracker, now - _STALE_MS, goal, kept)
        for jobs in tracker.tables():
            _drop(tracker, reversed(jobs.values()), goal, kept)
        excess -= before - tracker.size
        if excess <= 0:
            break


def expire(tracker: Tracker, before_ms: int, goal: int = 0, kept: Collection[bytes] = ()) -> None:
    """Forget the oldest jobs, if they were last heard of before that time."""
    for jobs in tracker.tables():
        old = takewhile(lambda job: job.seen_ms < before_ms, jobs.values())
        _drop(tracker, old, goal, kept)


def _drop(tracker: Tracker, jobs: Iterable[Job], goal: int, kept: Collection[bytes]) -> None:
    """Forget these jobs in order, until the tracker's size is down to the goal."""
    doomed, size = [], tracker.size
    for job in jobs:
        if size <= goal:
            break
        if job.id not in kept:
            doomed.append(job.id)
            size -= job.size
    for job_id in doomed:
        tracker.drop(job_id)


def _drop_payloads(tracker: Tracker, goal: int) -> None:
    for jobs in tracker.tables():
        for job in reversed(jobs.values()):
            if tracker.size <= goal:
                return
            if job.early and job.id not in tracker.unsaved:
                tracker.remember(job, None)
