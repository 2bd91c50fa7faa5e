"""How often a stream is read.

A round trip costs Redis as much as reading several jobs, so a busy stream lets events gather. But
a job that BullMQ deletes at its finish must be read before then. A stream that has lately had such
a job, and one too quick for the usual pause, is therefore hurried.
"""

from collector.tracking.tracker import Finish

PAUSE_SECONDS = 0.02
HURRIED_PAUSE_SECONDS = 0.003
_QUICK_MS = 2 * PAUSE_SECONDS * 1000  # Reading the hash takes time too.
# Counted in events, so that a queue which works in bursts is still hurried when the next begins.
HURRY_EVENTS = 10_000
# Until its first jobs have shown what a queue does, it gets the short pause in an ordinary lane.
FIRST_EVENTS = 100


class Pace:
    def __init__(self) -> None:
        self._events = 0
        self._hurried_until = 0

    @property
    def is_hurried(self) -> bool:
        return self._events < self._hurried_until

    @property
    def pause_seconds(self) -> float:
        """From a read that brought events to the next read."""
        is_short = self.is_hurried or self._events < FIRST_EVENTS
        return HURRIED_PAUSE_SECONDS if is_short else PAUSE_SECONDS

    def note_events(self, count: int) -> None:
        self._events += count

    def note_removed(self, finish: Finish) -> None:
        """The job's hash was gone just after this finish."""
        added_ms = finish.job.added_ms
        if added_ms is not None and finish.event.time_ms - added_ms < _QUICK_MS:
            self._hurried_until = self._events + HURRY_EVENTS
