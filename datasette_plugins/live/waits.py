"""How long a queue's oldest job has been ready to run.

A job's hash tells that unless it was promoted, retried or held for its children. Then the time is
in its `waiting` event, which is looked for within a small budget.
"""

from collections.abc import Mapping
from typing import NamedTuple

from collector.model.snapshot import whole_number
from collector.sources.redis.depths import Depths
from collector.sources.redis.io.client import Redis
from collector.sources.redis.keys import JOB_FIELDS, Queue
from collector.sources.redis.streams import parse_event

# An event may hold a job's whole result, so few are read at a time.
_EVENTS_PER_READ = 10
_READS_PER_JOB = 10
_READS_PER_PAGE = 100
_BYTES_PER_PAGE = 2**20
_PROCESSED = b":processed"  # After a job's key: the results of its children.


class Wait(NamedTuple):
    ms: int
    is_approximate: bool


def read_waits(redis: Redis, depths: Mapping[Queue, Depths], now: int) -> dict[Queue, Wait]:
    fronts = [(q, id, since) for q, d in depths.items() for id, since in d.ready_since.items()]
    fields = (JOB_FIELDS["created_at"], JOB_FIELDS["processed_on"])
    commands = [
        command
        for queue, id, _ in fronts
        for command in (("HMGET", queue.base + id, *fields), ("TYPE", queue.base + id + _PROCESSED))
    ]
    replies = redis.pipeline("live", commands)
    events = _EventSearch(redis)
    waits: dict[Queue, Wait] = {}
    for (queue, id, since), times, kind in zip(fronts, replies[::2], replies[1::2], strict=True):
        if not since or type(times) is not list:
            continue
        created_at, processed_on = map(whole_number, times)
        is_guess = False
        if processed_on or since > now or kind == b"hash":
            earliest = processed_on or created_at or since
            exact = events.became_ready(queue, id, earliest)
            since, is_guess = exact or earliest, not exact
        # Prioritized jobs are not in order of age, and only the fronts of two priorities are read.
        is_sampled = depths[queue].counts.get("prioritized", 0) > 1
        wait = Wait(max(0, now - since), is_guess or is_sampled or since > now)
        waits[queue] = max(wait, waits.get(queue, wait))
    return waits


class _EventSearch:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._reads_left = _READS_PER_PAGE
        self._bytes_left = _BYTES_PER_PAGE

    def became_ready(self, queue: Queue, id: bytes, earliest: int) -> int | None:
        """The time of the job's `waiting` event that no start or delay follows, if it is found."""
        start, ready_at = b"%d" % earliest, None
        for _ in range(_READS_PER_JOB):
            if self._reads_left <= 0 or self._bytes_left <= 0:
                break
            self._reads_left -= 1
            command = ("XRANGE", queue.events, start, "+", "COUNT", _EVENTS_PER_READ)
            entries = self._redis.call("live", *command)
            if type(entries) is not list or not entries:
                break
            self._bytes_left -= sum(len(value) for _, pairs in entries for value in pairs)
            for event in map(parse_event, entries):
                if event.job_id == id and event.kind in ("waiting", "active", "delayed"):
                    ready_at = event.time_ms if event.kind == "waiting" else None
            if ready_at:
                break
            start = b"(" + entries[-1][0]
        return ready_at
