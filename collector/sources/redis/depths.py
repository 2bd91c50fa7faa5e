"""What queues hold right now, read with commands whose cost does not grow with their size."""

from collections.abc import Iterator, Sequence
from typing import Any

from collector.model.depths import READY, STATES, Depths, Extent, Limits, Window
from collector.model.queues import Queue
from collector.model.snapshot import JobSnapshot, whole_number
from collector.sources.answers import Place
from collector.sources.events import MAX_EVENTS_FIELD, time_of
from collector.sources.redis import keys
from collector.sources.redis.hashes import read_fields
from collector.sources.redis.io import acl
from collector.sources.redis.io.client import Redis
from collector.sources.redis.io.wire import Command
from collector.sources.redis.listing import count_command, parse_range, range_command
from collector.sources.redis.streams import StreamInfo

_QUEUES_PER_PIPELINE = 50
_META_FIELDS = (keys.META_PAUSED, MAX_EVENTS_FIELD, "concurrency", "max", "duration")
# Workers may take the front jobs before their hashes are read, and a stalled or `lifo` job goes
# to the front although it is not the oldest. So these jobs behind them are dated too.
_DEEPER_RANKS = (16, 256, -1)


def read_depths(redis: Redis, queues: Sequence[Queue]) -> dict[Queue, Depths]:
    found: dict[Queue, Depths] = {}
    for start in range(0, len(queues), _QUEUES_PER_PIPELINE):
        group = queues[start : start + _QUEUES_PER_PIPELINE]
        replies = iter(redis.pipeline("depths", [c for queue in group for c in _commands(queue)]))
        depths = {queue: _parse(replies) for queue in group}
        _date(redis, depths, _sample(redis, depths))
        _read_windows(redis, depths)
        found |= depths
    return found


def _commands(queue: Queue) -> list[Command]:
    return [
        *(count_command(queue, state) for state in STATES),
        ("HMGET", keys.of(queue, keys.META), *_META_FIELDS),
        StreamInfo.command(keys.events(queue)),
    ]


def _parse(replies: Iterator[Any]) -> Depths:
    counts = {state: count for state in STATES if type(count := next(replies)) is int}
    paused, max_events, *numbers = _list(next(replies)) or [None] * len(_META_FIELDS)
    concurrency, max_jobs, period_ms = map(whole_number, numbers)
    stream = None
    if reply := _list(next(replies)):
        length, first_id, last_id, _ = StreamInfo.parse(reply)
        stream = Extent(length, time_of(first_id) if first_id else None, last_id)
    limits = Limits(concurrency, max_jobs, period_ms)
    return Depths(counts, paused is not None, keys.max_events(max_events), stream, limits)


def _sample(redis: Redis, depths: dict[Queue, Depths]) -> list[Place]:
    """The jobs that may be the oldest of their state. Also takes markers out of the counts."""
    spans = []
    for queue, depth in depths.items():
        for state in filter(depth.counts.get, (*READY, "active", "delayed")):
            spans.append((queue, state, 0, int(state in READY)))
            if state in READY and (count := depth.counts[state]) > 2:
                spans += [(queue, state, rank, rank) for rank in _DEEPER_RANKS if rank < count]
    replies = redis.pipeline("depths", [range_command(*span) for span in spans])
    jobs = []
    for (queue, state, *_), reply in zip(spans, replies, strict=True):
        jobs += (listed := parse_range(queue, state, reply))
        if state in keys.LISTS:
            counts = depths[queue].counts
            counts[state] = max(0, counts[state] - len(_list(reply)) + len(listed))

    # Prioritized jobs are not in order of age, and those of the lowest priority wait longest.
    ranked = sorted((job.priority, job.queue) for job in jobs if job.priority is not None)
    lowest = {queue: priority * keys.PRIORITY_STEP for priority, queue in ranked}
    first = ("+inf", "BYSCORE", "LIMIT", 0, 1)
    commands = [("ZRANGE", keys.of_state(q, "prioritized"), s, *first) for q, s in lowest.items()]
    for queue, reply in zip(lowest, redis.pipeline("depths", commands), strict=True):
        jobs += [Place(queue, id, "prioritized") for id in _list(reply)]
    return jobs


def _date(redis: Redis, depths: dict[Queue, Depths], sample: list[Place]) -> None:
    jobs = [job for job in sample if job.state != "delayed"]
    fields = ("created_at", "processed_on", "opts")
    hashes = read_fields(redis, [job[:2] for job in jobs], fields, "depths")
    for (queue, id, state, *_), found in zip(jobs, hashes, strict=True):
        times = depths[queue].active_since if state == "active" else depths[queue].ready_since
        times[id] = found.ready_since if isinstance(found, JobSnapshot) else 0
    due = {job.queue: job.due_ms for job in sample if job.due_ms}
    now = redis.now_ms() if due else 0
    for queue, due_ms in due.items():
        depths[queue].next_due_ms = due_ms
        depths[queue].due_since = due_ms if due_ms <= now else None


def _read_windows(redis: Redis, depths: dict[Queue, Depths]) -> None:
    """An empty queue without a global limit is not asked, so that idle queues stay cheap."""
    asked = [q for q, depth in depths.items() if depth.unfinished or depth.limits.max_jobs]
    kinds = redis.pipeline("depths", [("TYPE", keys.of(q, keys.LIMITER)) for q in asked])
    limited = [q for q, kind in zip(asked, kinds, strict=True) if kind == b"string"]
    commands = [(name, keys.of(q, keys.LIMITER)) for q in limited for name in ("GET", "PTTL")]
    replies = redis.pipeline("depths", commands)
    for queue, count, ttl in zip(limited, replies[::2], replies[1::2], strict=True):
        window = Window(
            int(count) if isinstance(count, bytes) and count.isdigit() else None,
            ttl if type(ttl) is int and ttl >= 0 else None,
            acl.lacking(acl.FOR_LIMITS, (count, ttl)),
        )
        if count is not None and ttl != -2:  # Otherwise it has just ended.
            depths[queue].limits = depths[queue].limits._replace(window=window)


def _list(reply: Any) -> list[Any]:
    return reply if isinstance(reply, list) else []
