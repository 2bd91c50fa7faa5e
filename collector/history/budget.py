"""The time that some work may take, after which it gives what it has."""

from collections.abc import Callable
from time import thread_time


class Budget:
    """By default it counts this thread's CPU time, so that a busy machine gives the same answer."""

    def __init__(self, seconds: float, clock: Callable[[], float] = thread_time) -> None:
        self._clock = clock
        self._deadline = clock() + seconds

    def is_spent(self) -> bool:
        return self._clock() > self._deadline
