"""Events as both databases have them: the same fields, and a position of a time and a number."""

from collections.abc import Callable
from typing import get_args

from collector.model.events import Event, Kind
from collector.model.snapshot import whole_number

DEFAULT_MAX_EVENTS = 10_000  # BullMQ trims a queue's events to about so many.
MAX_EVENTS_FIELD = "opts.maxLenEvents"  # Of a queue's `meta`.
_KINDS: dict[bytes | None, Kind] = {kind.encode(): kind for kind in get_args(Kind)}


def order(position: bytes) -> tuple[int, int]:
    time_ms, _, number = position.partition(b"-")
    return int(time_ms), int(number or 0)


def time_of(position: bytes) -> int:
    return int(position.partition(b"-")[0])


def event_of(name: bytes | None, position: bytes, field: Callable[[bytes], bytes | None]) -> Event:
    kind = _KINDS.get(name, "other")
    event = Event(kind, field(b"jobId"), time_of(position), position, field(b"prev"))
    if kind == "added":
        event.name = field(b"name")
    elif kind == "completed":
        event.outcome = field(b"returnvalue")
    elif kind == "failed":
        event.outcome = field(b"failedReason")
    elif kind == "delayed":
        event.due_ms = whole_number(field(b"delay"))
    elif kind == "retries-exhausted":
        event.attempts = whole_number(field(b"attemptsMade"))
    elif kind == "progress":
        event.progress = field(b"data")
    elif kind in ("deduplicated", "debounced"):
        event.deduplication_id = field(b"deduplicationId") or field(b"debounceId")
        event.dropped_id = field(b"deduplicatedJobId")
    return event
