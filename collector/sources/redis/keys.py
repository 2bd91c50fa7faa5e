"""BullMQ's key and field names."""

import re

from collector.model.queues import Queue
from collector.model.snapshot import whole_number
from collector.sources.events import DEFAULT_MAX_EVENTS

EVENTS = "events"
META = "meta"
LIMITER = "limiter"  # Exists while a rate limiter counts jobs, or holds them back.
ID = "id"  # The counter behind job ids, which legacy Bull keeps too.
LISTS = ("waiting", "active", "paused")  # Each other state is a sorted set.
PRIORITY_STEP = 2**32  # A prioritized job's score is its priority times this, plus a counter.
DUE_TIME_STEP = 2**12  # A delayed job's score is its due time times this, plus a counter.

META_PAUSED = "paused"

# The fields of a job's hash, by our name for each.
JOB_FIELDS = {
    "name": b"name",
    "data": b"data",
    "opts": b"opts",
    "created_at": b"timestamp",
    "processed_on": b"processedOn",
    "finished_on": b"finishedOn",
    "attempts": b"atm",
    "starts": b"ats",
    "v4_attempts": b"attemptsMade",
    "failed_reason": b"failedReason",
    "stacktrace": b"stacktrace",
    "stalls": b"stc",
    "old_stalls": b"stalledCounter",
    "worker": b"pb",
    "scheduler": b"rjk",
    "parent": b"parent",
    "result": b"returnvalue",
    "progress": b"progress",
}


def of(queue: Queue, suffix: str) -> bytes:
    return f"{queue.prefix}:{queue.name}:{suffix}".encode()


def events(queue: Queue) -> bytes:
    return of(queue, EVENTS)


def job(queue: Queue, job_id: bytes) -> bytes:
    return f"{queue.prefix}:{queue.name}:".encode() + job_id


def of_state(queue: Queue, state: str) -> bytes:
    return of(queue, state.replace("_", "-") if state != "waiting" else "wait")


def stream_pattern(prefixes: tuple[str, ...]) -> str:
    """One SCAN pattern for the event streams under all of these prefixes, and maybe more."""
    if len(prefixes) != 1:
        return f"*:{EVENTS}"
    return re.sub(r"([*?\[\]\\])", r"\\\1", prefixes[0]) + f":*:{EVENTS}"


def max_events(raw: bytes | None) -> int:
    """The length to which BullMQ trims a stream, from its field in `meta`. It may be 0."""
    limit = whole_number(raw)
    return DEFAULT_MAX_EVENTS if limit is None else limit
