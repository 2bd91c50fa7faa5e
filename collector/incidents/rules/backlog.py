"""backlog: the queue works, but jobs wait far longer than usual and it is not catching up."""

from typing import NamedTuple

from collector.core.clock import SECOND
from collector.core.wording import show_duration
from collector.incidents.limits import Limits
from collector.incidents.pace import Flow, Pace
from collector.incidents.usual import Usual
from collector.model.incident_wording import jobs_that

_LEAST_JOBS = 20
_TIMES_USUAL = 3
_PARTS = 3
# A queue is catching up if this share of its work goes into shortening the line.
_CATCHING_UP = 0.2


class Backlog(NamedTuple):
    started_at: int
    waiting: int
    oldest_wait_ms: int
    usual_wait_ms: int
    drain_ms: int | None  # None while it grows.

    @property
    def text(self) -> str:
        jobs = jobs_that(self.waiting, "is waiting", "are waiting")
        outlook = "the backlog is growing"
        if self.drain_ms is not None:
            outlook = f"the backlog needs about {show_duration(self.drain_ms)} to drain"
        oldest, usual = map(show_duration, (self.oldest_wait_ms, max(SECOND, self.usual_wait_ms)))
        return f"{jobs}, the oldest for {oldest} (usually up to {usual}), and {outlook}"


def backlog(
    pace: Pace, usual: Usual, limits: Limits, target_ms: int | None, is_open: bool
) -> Backlog | None:
    """A stated target holds also while the queue catches up. So does an incident that is open."""
    last = pace.last
    if last.is_paused or last.waiting < (1 if target_ms or is_open else _LEAST_JOBS):
        return None
    parts = list(pace.flows)[-_PARTS:]
    if not parts or not (started := sum(part.started for part in parts)):
        return None
    span = last.end - parts[0].start
    # A queue in which no run ends any more is stuck, which is another kind of incident.
    if not is_open and last.end - parts[-1].end > max(limits.step, span // _PARTS):
        return None
    # With no history, a backlog that was there from the start may well be how the queue is run.
    usual_ms = pace.first.oldest_wait_ms if usual.wait_ms is None else usual.wait_ms
    bar = target_ms or max(limits.least_wait, _TIMES_USUAL * usual_ms)
    if is_open or target_ms:
        is_trouble = last.oldest_wait_ms > (bar / 2 if is_open and not target_ms else bar)
    else:
        # One old job of a low priority makes no backlog, so a new one must face a long wait too.
        is_long = last.waiting * span / started > bar and last.oldest_wait_ms > bar / 2
        is_trouble = is_long and len(parts) == _PARTS and all(map(_falls_behind, parts))
    if not is_trouble:
        return None
    drained = parts[0].waiting_before - last.waiting
    drain_ms = last.waiting * span // drained if drained > 0 else None
    started_at = min(pace.waiting_since, last.end - last.oldest_wait_ms)
    return Backlog(started_at, last.waiting, last.oldest_wait_ms, usual_ms, drain_ms)


def _falls_behind(part: Flow) -> bool:
    drained = part.waiting_before - part.waiting
    return bool(part.waiting_before and part.started) and drained < _CATCHING_UP * part.started
