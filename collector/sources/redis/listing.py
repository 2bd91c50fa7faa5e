"""Listing a queue's jobs from its lists and sorted sets."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from collector.model.depths import FINISHED, STATES
from collector.model.queues import Queue
from collector.sources.answers import Place
from collector.sources.redis import keys
from collector.sources.redis.io.client import Redis, refusal
from collector.sources.redis.io.wire import Command, ReplyError

_UNFINISHED_PAGE = 1000
_FINISHED_PAGE = 250
_MOST_ACTIVE = 5000
_V4_MARKER = re.compile(rb"0:[0-9]+")  # BullMQ 4 keeps such entries in `wait`. They are no jobs.


def count_command(queue: Queue, state: str) -> Command:
    return ("LLEN" if state in keys.LISTS else "ZCARD", keys.of_state(queue, state))


def range_command(queue: Queue, state: str, first: int, last: int) -> Command:
    """A negative rank counts from the far end."""
    if state in keys.LISTS:  # Workers take from the right.
        return ("LRANGE", keys.of_state(queue, state), -last - 1, -first - 1)
    order = ("REV",) if state in FINISHED else ()
    return ("ZRANGE", keys.of_state(queue, state), first, last, *order, "WITHSCORES")


def parse_range(queue: Queue, state: str, reply: Any) -> list[Place]:
    if not isinstance(reply, list):
        return []
    if state in keys.LISTS:
        return [Place(queue, id, state) for id in reversed(reply) if not _V4_MARKER.fullmatch(id)]
    return [_scored(queue, id, state, s) for id, s in zip(reply[::2], reply[1::2], strict=True)]


def places(redis: Redis, queue: Queue, state: str, first: int, last: int) -> list[Place]:
    [reply] = redis.ask("list", queue, range_command(queue, state, first, last))
    return parse_range(queue, state, reply)


def unfinished(redis: Redis, queue: Queue, state: str, most: int) -> Iterator[list[Place]]:
    """Counted from the far end, where new jobs can only cause repeats."""
    [length] = redis.ask("list", queue, count_command(queue, state))
    skipped = max(0, (length or 0) - most)
    for start in range(skipped, skipped + 2 * (most + _UNFINISHED_PAGE), _UNFINISHED_PAGE):
        page = length and places(redis, queue, state, -start - _UNFINISHED_PAGE, -start - 1)
        if not page:
            return
        yield page


def locate(redis: Redis, queue: Queue, ids: Sequence[bytes]) -> list[Place]:
    """Searching the waiting list would cost its length, so a job in no other place is waiting."""
    sets = [state for state in STATES if state not in keys.LISTS]
    commands = [("ZSCORE", keys.of_state(queue, state), id) for id in ids for state in sets]
    running = ("LRANGE", keys.of_state(queue, "active"), 0, _MOST_ACTIVE)
    active = next(replies := iter(redis.ask("list", queue, running, *commands))) or ()
    found = []
    for id in ids:
        scored = [_scored(queue, id, state, score) for state in sets if (score := next(replies))]
        found += scored[:1] or [Place(queue, id, "active" if id in active else "waiting")]
    return found


def count_finished(redis: Redis, queue: Queue, state: str, from_ms: int, to_ms: int) -> int:
    return int(_ask_finished(redis, queue, state, "ZCOUNT", from_ms, to_ms))


def finished(
    redis: Redis, queue: Queue, state: str, from_ms: int, to_ms: int
) -> Iterator[list[tuple[bytes, int]]]:
    # Pages go by score, not by offset, since BullMQ removes old members meanwhile.
    # Those that share the last score are listed again, and passed over.
    seen: set[bytes] = set()
    while True:
        limit = _FINISHED_PAGE + len(seen)
        span = (from_ms, to_ms, "BYSCORE", "LIMIT", 0, limit, "WITHSCORES")
        reply = _ask_finished(redis, queue, state, "ZRANGE", *span)
        listed = list(zip(reply[::2], (int(float(s)) for s in reply[1::2]), strict=True))
        if new := [member for member in listed if member[0] not in seen or member[1] > from_ms]:
            yield new
        if len(listed) < limit:
            return
        from_ms = listed[-1][1]
        seen = {job_id for job_id, score in listed if score == from_ms}


def _ask_finished(redis: Redis, queue: Queue, state: str, name: str, *arguments: Any) -> Any:
    reply = redis.call("zrange", name, keys.of_state(queue, state.lower()), *arguments)
    if isinstance(reply, ReplyError):
        raise refusal(queue, reply)
    return reply


def _scored(queue: Queue, id: bytes, state: str, score: bytes) -> Place:
    number = int(min(max(float(score), 0), 2**64))
    due_ms = number // keys.DUE_TIME_STEP if state == "delayed" else None
    priority = number // keys.PRIORITY_STEP if state == "prioritized" else None
    return Place(queue, id, state, due_ms, priority)
