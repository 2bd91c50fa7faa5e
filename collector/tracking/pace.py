"""How often a stream is read.

A round trip costs Redis as much as reading several jobs, so a busy stream lets events gather. But
a job that BullMQ deletes at its finish must be read before then. A stream that has lately had such
a job, and one too quick for the usual pause, therefore gets a short pause.
"""

from collector.tracking.tracker import Finish

PAUSE_SECONDS = 0.02
SHORT_PAUSE_SECONDS = 0.003
_QUICK_MS = 2 * PAUSE_SECONDS * 1000  # Reading the hash takes time too.
# Counted in events, so that a queue which works in bursts still has it when the next begins.
SHORT_PAUSE_EVENTS = 10_000
# Until its first jobs have shown what a queue does, it gets the short pause in an ordinary lane.
FIRST_EVENTS = 100


class Pace:
    def __init__(self) -> None:
        self._events = 0
        self._short_pause_until = 0

    @property
    def removes_at_once(self) -> bool:
        return self._events < self._short_pause_until

    @property
    def pause_seconds(self) -> float:
        """From a read that brought events to the next read."""
        is_short = self.removes_at_once or self._events < FIRST_EVENTS
        return SHORT_PAUSE_SECONDS if is_short else PAUSE_SECONDS

    def note_events(self, count: int) -> None:
        self._events += count

    def note_removed(self, finish: Finish) -> None:
        """The job's hash was gone just after this finish."""
        added_ms = finish.job.added_ms
        if added_ms is not None and finish.event.time_ms - added_ms < _QUICK_MS:
            self._short_pause_until = self._events + SHORT_PAUSE_EVENTS
