"""What a queue holds right now, and what holds its jobs back."""

from dataclasses import dataclass, field
from typing import NamedTuple

READY = ("waiting", "paused", "prioritized")
FINISHED = ("completed", "failed")
STATES = ("waiting", "active", "paused", "prioritized", "waiting_children", "delayed", *FINISHED)
# `queue.rateLimit()` closes a queue by setting the limiter's count to 2^53 - 1.
_CLOSED_BY_HAND = 2**52


class Window(NamedTuple):
    """The limiter's current period. A value is None if the source does not give it."""

    started_jobs: int | None
    ends_in_ms: int | None
    lacking: str = ""  # The grants that would give them.

    @property
    def is_closed_by_hand(self) -> bool:
        return (self.started_jobs or 0) >= _CLOSED_BY_HAND


class Limits(NamedTuple):
    """A queue's global limits. A worker's own `limiter` shows only by its window."""

    concurrency: int | None = None
    max_jobs: int | None = None
    period_ms: int | None = None
    window: Window | None = None


class Extent(NamedTuple):
    """The events that a queue retains."""

    length: int
    first_ms: int | None
    last_position: bytes


@dataclass
class Depths:
    counts: dict[str, int]  # By state. One that the source refused to count is left out.
    is_paused: bool
    max_events: int
    stream: Extent | None
    limits: Limits = field(default_factory=Limits)
    # A few of the waiting jobs, each with the time since which it has been ready.
    ready_since: dict[bytes, int] = field(default_factory=dict)
    # Since when a delayed job has been due. It stays delayed until a worker is free.
    due_since: int | None = None
    next_due_ms: int | None = None  # Of the first delayed job, be that past or to come.
    # The job that has been running the longest, with its start.
    active_since: dict[bytes, int] = field(default_factory=dict)
    # Where other queues' events count toward `max_events` too, how many the retained ones span.
    event_span: int = 0

    @property
    def is_rate_limited(self) -> bool:
        """As BullMQ's `getRateLimitTtl()` has it: with no global maximum, any window counts."""
        _, most, _, window = self.limits
        return bool(window and (window.started_jobs is None or window.started_jobs >= (most or 0)))

    @property
    def oldest_active_ms(self) -> int | None:
        return min(filter(None, self.active_since.values()), default=None)

    @property
    def oldest_waiting_ms(self) -> int | None:
        return min(filter(None, (*self.ready_since.values(), self.due_since)), default=None)

    @property
    def ready(self) -> int:
        return sum(self.counts.get(state, 0) for state in READY)

    @property
    def unfinished(self) -> int:
        return sum(count for state, count in self.counts.items() if state not in FINISHED)

    def window_seconds(self, now: int) -> float | None:
        """How long the stream takes to turn over at its recent rate: the outage it can absorb."""
        if not self.max_events:
            return 0
        if not self.stream or self.stream.first_ms is None:
            return None
        length = self.event_span or self.stream.length
        return max(0, now - self.stream.first_ms) / 1000 * self.max_events / length
