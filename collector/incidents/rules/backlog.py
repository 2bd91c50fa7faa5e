"""backlog: the queue works, but jobs wait far longer than usual and it is not catching up."""

from collections.abc import Iterator
from itertools import takewhile

from collector.core.clock import SECOND
from collector.core.wording import show_duration
from collector.incidents.facts.pace import Flow, Paced
from collector.incidents.observation import Symptom
from collector.model.incident_wording import jobs_that

TOO_SLOW = "too slow"  # Slow runs and the backlog that they bring are one topic.
_LEAST_JOBS = 20
_TIMES_USUAL = 3
_PARTS = 3
# A queue is catching up if this share of its work goes into shortening the line.
_CATCHING_UP = 0.2


def backlog(queue: Paced) -> Iterator[Symptom]:
    """A stated target holds also while the queue catches up. So does an incident that is open."""
    pace, last, limits = queue.pace, queue.pace.last, queue.limits
    # Once runs are slow, a line that forms behind them needs no proof of its own.
    is_open, target_ms = TOO_SLOW in queue.open, queue.targets.get("backlog")
    if last.is_paused or last.waiting < (1 if target_ms or is_open else _LEAST_JOBS):
        return
    parts = list(pace.flows)[-_PARTS:]
    if not parts or not (started := sum(part.started for part in parts)):
        return
    span = last.end - parts[0].start
    # A queue in which no run ends any more is stuck, which is another kind of incident.
    if not is_open and last.end - parts[-1].end > max(limits.step, span // _PARTS):
        return
    # With no history, a backlog that was there from the start may well be how the queue is run.
    usual_ms = pace.first.oldest_wait_ms if queue.usual.wait_ms is None else queue.usual.wait_ms
    bar = target_ms or max(limits.least_wait, _TIMES_USUAL * usual_ms)
    if is_open or target_ms:
        is_trouble = last.oldest_wait_ms > (bar / 2 if is_open and not target_ms else bar)
    else:
        # One old job of a low priority makes no backlog, so a new one must face a long wait too.
        new_wait_ms = last.waiting * span / started
        is_long = new_wait_ms > bar and last.oldest_wait_ms > bar / 2
        # A batch looks like a flood until all of it is in. So only a line that dwarfs those of the
        # queue's ordinary rushes is told before that.
        is_flood = new_wait_ms > _TIMES_USUAL * queue.usual.rush_wait_ms
        behind = list(takewhile(_falls_behind, reversed(pace.flows)))
        is_trouble = is_long and len(behind) >= _PARTS
        is_trouble = is_trouble and (is_flood or last.end - behind[-1].start >= limits.loading)
    if not is_trouble:
        return
    outlook = "is growing"
    if (drained := parts[0].waiting_before - last.waiting) > 0:
        outlook = f"needs about {show_duration(last.waiting * span // drained)} to drain"
    oldest, usual = map(show_duration, (last.oldest_wait_ms, max(SECOND, usual_ms)))
    text = f"{jobs_that(last.waiting, 'is waiting', 'are waiting')}, the oldest for {oldest} "
    text += f"(usually up to {usual}), and the backlog {outlook}"
    started_at = min(pace.waiting_since, last.end - last.oldest_wait_ms)
    found = Symptom("backlog", queue.name, TOO_SLOW, text, started_at, last.waiting)
    yield found._replace(selection={"status": "waiting"}, is_critical=True)


def _falls_behind(part: Flow) -> bool:
    drained = part.waiting_before - part.waiting
    return bool(part.waiting_before and part.started) and drained < _CATCHING_UP * part.started
