"""Finding queues: the one SCAN, paced so that Redis hardly notices."""

import time
from collections.abc import Iterator

from collector.model.queues import MAX_QUEUES, Queue, QueueNames
from collector.redaction.privacy import label
from collector.sources.redis import keys
from collector.sources.redis.io.client import Redis
from collector.sources.redis.io.wire import RedisDown, ReplyError
from collector.sources.source import Pause

_KEYS_PER_STEP = 1000
_REDIS_SHARE = 0.01
_UNPACED_SECONDS = 0.05  # A small Redis is scanned at once, and the pause comes after.
_MAX_STEP_SECONDS = 0.003  # Beyond this, a step waited for the network or a CPU, not for Redis.


def find_queues(redis: Redis, names: QueueNames, pause: Pause) -> Iterator[Queue]:
    listed = names.listed()
    if listed is not None:
        kinds = redis.pipeline("discover", [("TYPE", keys.events(queue)) for queue in listed])
        yield from (q for q, kind in zip(listed, kinds, strict=True) if kind == b"stream")
        return
    seen: set[bytes] = set()
    for key in scan(redis, keys.stream_pattern(names.prefixes), "stream", pause):
        text = label(key)
        queue = text.encode() == key and names.from_key(text.removesuffix(f":{keys.EVENTS}"))
        if queue and key not in seen and names.wants(queue) and len(seen) <= MAX_QUEUES:
            seen.add(key)
            yield queue


def scan(redis: Redis, pattern: str, kind: str, pause: Pause) -> Iterator[bytes]:
    """The keys of one type that match, on every primary. `pause` returns True to stop."""
    redis.look_again()
    credit = _UNPACED_SECONDS
    failure = None
    for address in redis.primaries():
        cursor = None
        try:
            while cursor != b"0":
                started = time.perf_counter()
                command = (cursor or 0, "MATCH", pattern, "COUNT", _KEYS_PER_STEP, "TYPE", kind)
                reply = redis.call_on(address, "scan", "SCAN", *command)
                if isinstance(reply, ReplyError):
                    raise RedisDown(
                        f"Cannot search for queues: {reply}. "
                        "Allow +scan, or name the queues in QUEUE_INCLUDE."
                    )
                spent = min(time.perf_counter() - started, _MAX_STEP_SECONDS)
                cursor, found = reply
                yield from found
                credit -= spent
                if credit < 0 and pause(spent / _REDIS_SHARE):
                    return
        except RedisDown as error:
            failure = error  # The other primaries' queues are still worth finding.
    if failure:
        raise failure
