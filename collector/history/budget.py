"""The time that some work may take, after which it gives what it has."""

import math
from collections.abc import Callable
from time import monotonic, thread_time
from typing import NamedTuple

from collector.core.wording import show_time

# The longest that a request searches. The rest of its time limit is for what it has found.
LONGEST_SECONDS = 3.0
ASIDE_SECONDS = 0.3  # For a search that only adds to another one's answer.


class Stop(NamedTuple):
    """Where a search ran out of time. It has given every match from this key on."""

    key: int
    time_ms: int | None = None  # The keys of unfinished jobs tell no time.

    def __str__(self) -> str:
        place = show_time(self.time_ms) if self.time_ms else f"the key {self.key}"
        return f"The search ran out of time after looking back to {place}. Older jobs may match."


class Budget:
    """By default it counts this thread's CPU time, so that a busy machine gives the same answer."""

    stop: Stop | None = None  # A search that it cuts short sets this.

    def __init__(self, seconds: float, clock: Callable[[], float] = thread_time) -> None:
        self._clock = clock
        self._deadline = clock() + seconds
        self._latest = monotonic() + max(seconds, LONGEST_SECONDS)

    def is_spent(self) -> bool:
        return self._clock() > self._deadline or monotonic() > self._latest


ENDLESS = Budget(math.inf)
