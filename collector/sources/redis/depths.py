"""What queues hold right now, read with commands whose cost does not grow with their size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from collector.model.snapshot import JobSnapshot
from collector.sources.redis import keys
from collector.sources.redis.io.client import Redis
from collector.sources.redis.io.wire import Command
from collector.sources.redis.keys import JOB_FIELDS, Queue
from collector.sources.redis.streams import StreamInfo, id_ms

STATES = (*keys.LISTS, *keys.SORTED_SETS)
_QUEUES_PER_PIPELINE = 50


@dataclass
class Depths:
    counts: dict[str, int]  # By state. One that Redis refused to count is left out.
    is_paused: bool
    max_events: int
    stream: StreamInfo | None
    # The jobs that are next to run, each with the time since which it has been ready.
    ready_since: dict[bytes, int] = field(default_factory=dict)
    # The job that has been running the longest, with its start.
    active_since: dict[bytes, int] = field(default_factory=dict)
    is_rate_limited: bool = False  # Jobs are waiting, and a limiter's time window is open.

    @property
    def oldest_active_ms(self) -> int | None:
        return min(filter(None, self.active_since.values()), default=None)

    @property
    def oldest_waiting_ms(self) -> int | None:
        return min(filter(None, self.ready_since.values()), default=None)

    @property
    def unfinished(self) -> int:
        finished = keys.FINISHED_SETS.values()
        return sum(count for state, count in self.counts.items() if state not in finished)

    def window_seconds(self, now: int) -> float | None:
        """How long the stream takes to turn over at its recent rate: the outage it can absorb."""
        if not self.max_events:
            return 0
        if not self.stream or not self.stream.first_id:
            return None
        span = max(0, now - id_ms(self.stream.first_id)) / 1000
        return span * self.max_events / self.stream.length


def read_depths(redis: Redis, queues: Sequence[Queue]) -> dict[Queue, Depths]:
    found: dict[Queue, Depths] = {}
    for start in range(0, len(queues), _QUEUES_PER_PIPELINE):
        group = queues[start : start + _QUEUES_PER_PIPELINE]
        replies = iter(redis.pipeline("depths", [c for queue in group for c in _commands(queue)]))
        depths = {queue: _parse(replies) for queue in group}
        _date_oldest(redis, depths, _oldest_jobs(redis, depths))
        _find_limiters(redis, depths)
        found |= depths
    return found


def _commands(queue: Queue) -> list[Command]:
    return [
        *(("LLEN", queue.key(suffix)) for suffix in keys.LISTS.values()),
        *(("ZCARD", queue.key(suffix)) for suffix in keys.SORTED_SETS.values()),
        ("HMGET", queue.key(keys.META), keys.META_PAUSED, keys.META_MAX_EVENTS),
        StreamInfo.command(queue.events),
    ]


def _parse(replies: Iterator[Any]) -> Depths:
    counts = {state: count for state in STATES if type(count := next(replies)) is int}
    paused, max_events = _list(next(replies)) or (None, None)
    info = _list(next(replies))
    return Depths(
        counts,
        is_paused=paused is not None,
        max_events=keys.max_events(max_events),
        stream=StreamInfo.parse(info) if info else None,
    )


def _oldest_jobs(redis: Redis, depths: dict[Queue, Depths]) -> list[tuple[Queue, str, bytes]]:
    """The job at the front of each list. Also takes BullMQ 4's markers out of the counts."""
    lines = [(q, s) for q, d in depths.items() for s in keys.LISTS if d.counts.get(s)]
    ranked = [queue for queue, depth in depths.items() if depth.counts.get("prioritized")]
    sets = [queue.key(keys.SORTED_SETS["prioritized"]) for queue in ranked]
    replies = redis.pipeline(
        "depths",
        [
            *(("LRANGE", queue.key(keys.LISTS[state]), -2, -1) for queue, state in lines),
            *(("ZRANGE", key, -1, -1, "WITHSCORES") for key in sets),
        ],
    )
    oldest = []
    for (queue, state), reply in zip(lines, replies, strict=False):
        jobs = [job for job in _list(reply) if not job.startswith(keys.V4_MARKER)]
        counts = depths[queue].counts
        counts[state] = max(0, counts[state] - len(_list(reply)) + len(jobs))
        oldest += [(queue, state, job) for job in jobs[-1:]]

    # Prioritized jobs are not in order of age: take the first of the highest and lowest priority.
    fronts = []
    for queue, key, last in zip(ranked, sets, replies[len(lines) :], strict=True):
        lowest = float(last[1]) // keys.PRIORITY_STEP * keys.PRIORITY_STEP if _list(last) else 0
        for score in ("-inf", lowest):
            fronts.append((queue, ("ZRANGE", key, score, "+inf", "BYSCORE", "LIMIT", 0, 1)))
    replies = redis.pipeline("depths", [command for _, command in fronts])
    for (queue, _), reply in zip(fronts, replies, strict=True):
        oldest += [(queue, "prioritized", job) for job in _list(reply)]
    return oldest


def _date_oldest(
    redis: Redis, depths: dict[Queue, Depths], jobs: list[tuple[Queue, str, bytes]]
) -> None:
    fields = [JOB_FIELDS[name] for name in ("created_at", "processed_on", "opts")]
    replies = redis.pipeline("depths", [("HMGET", q.base + job, *fields) for q, _, job in jobs])
    for (queue, state, job), reply in zip(jobs, replies, strict=True):
        created_at, processed_on, opts = _list(reply) or (None,) * 3
        found = JobSnapshot(created_at=created_at, processed_on=processed_on, opts=opts)
        times = depths[queue].active_since if state == "active" else depths[queue].ready_since
        times[job] = found.ready_since


def _find_limiters(redis: Redis, depths: dict[Queue, Depths]) -> None:
    queues = [queue for queue, depth in depths.items() if depth.ready_since and not depth.is_paused]
    kinds = redis.pipeline("depths", [("TYPE", queue.key(keys.LIMITER)) for queue in queues])
    for queue, kind in zip(queues, kinds, strict=True):
        depths[queue].is_rate_limited = kind == b"string"


def _list(reply: Any) -> list[Any]:
    return reply if isinstance(reply, list) else []
