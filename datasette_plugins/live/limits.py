"""What holds a queue's jobs back: its global concurrency and its rate limit."""

from typing import NamedTuple

from collector.model.snapshot import whole_number
from collector.sources.redis import keys
from collector.sources.redis.io import acl
from collector.sources.redis.io.client import Redis, is_denied
from collector.sources.redis.keys import Queue

# `queue.rateLimit()` closes a queue by setting the limiter's count to 2^53 - 1.
_CLOSED_BY_HAND = 2**52


class Window(NamedTuple):
    """The limiter's current period. A value is None if Redis does not give it."""

    started_jobs: int | None
    ends_in_ms: int | None
    lacking: str  # The ACL rules that would give them.

    @property
    def is_closed_by_hand(self) -> bool:
        return (self.started_jobs or 0) >= _CLOSED_BY_HAND


class Limits(NamedTuple):
    """Redis holds a queue's global limits. A worker's own `limiter` shows only by its window."""

    concurrency: int | None
    max_jobs: int | None
    period_ms: int | None
    window: Window | None


def read_limits(redis: Redis, queue: Queue) -> Limits:
    limiter = queue.key(keys.LIMITER)
    meta, kind = redis.pipeline(
        "live",
        [("HMGET", queue.key(keys.META), "concurrency", "max", "duration"), ("TYPE", limiter)],
    )
    concurrency, max_jobs, period_ms = map(whole_number, meta if type(meta) is list else [None] * 3)
    window = _window(redis, limiter) if kind == b"string" else None
    return Limits(concurrency, max_jobs, period_ms, window)


def _window(redis: Redis, limiter: bytes) -> Window | None:
    count, ttl = replies = redis.pipeline("live", [("GET", limiter), ("PTTL", limiter)])
    if count is None or ttl == -2:  # It has just ended.
        return None
    denied = (name for name, reply in zip(acl.FOR_LIMITS, replies, strict=True) if is_denied(reply))
    return Window(
        int(count) if isinstance(count, bytes) and count.isdigit() else None,
        ttl if type(ttl) is int and ttl >= 0 else None,
        acl.grants(tuple(denied)),
    )
