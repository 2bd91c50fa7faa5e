"""Keeping each queue's pace and what is usual for it up to date, from counts that exist anyway."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from zlib import crc32

from collector.core.clock import HOUR, MINUTE
from collector.core.settings import Settings
from collector.incidents import judging
from collector.incidents.facts.pace import Pace, Paced, Step
from collector.incidents.facts.queue import Facts
from collector.incidents.facts.usual import MEMORY, Hour, RunTime, Usual, hours_with_runs, run_times
from collector.incidents.facts.work import QueueState
from collector.incidents.observation import Observation, OpenIncident, Symptom
from collector.incidents.rules.backlog import TOO_SLOW
from collector.model import histogram
from collector.model.depths import Depths
from collector.model.queues import is_among
from collector.model.record import OTHER_NAME
from collector.store import meta
from collector.store.database import as_json
from collector.store.write import queue_series
from collector.tracking.series import QueueMetrics, QueueSeries

SERIES_SINCE = "series_since"  # A key of `meta`.
_SPREAD = 5 * MINUTE  # Not all queues read their past at the stroke of the hour.


@dataclass
class _Queue:
    pace: Pace
    usual: Usual
    targets: dict[str, int]
    added: int  # The counters at the end of the last step.
    started: int
    symptoms: list[Symptom] = field(default_factory=list)


class Paces:
    def __init__(self, settings: Settings, metrics: QueueMetrics) -> None:
        self._metrics, self._targets = metrics, settings.incidents_targets or ()
        self._queues: dict[str, _Queue] = {}
        self._present_since = self._stepped_at = 0

    def symptoms(self, seen: Observation, polled: Mapping[str, QueueState]) -> Iterator[Symptom]:
        """A queue that is not polled or is still being read starts anew, as after an absence."""
        now, limits = seen.now, seen.limits
        if seen.present_since != self._present_since:
            self._present_since, self._queues = seen.present_since, {}
        polls = ((name, now, *_waiting(state.depths, now)) for name, state in polled.items())
        queue_series.add_depths(seen.db, polls)
        if abs(now - self._stepped_at) >= limits.step - limits.look_every // 2:
            # A busy queue is often a moment behind. Its step then simply lasts longer.
            self._stepped_at, patience = now, now - 3 * limits.step
            self._queues = {n: q for n, q in self._queues.items() if q.pace.last.end > patience}
            for name, state in polled.items():
                if series := self._metrics.get(name):
                    self._step(Facts(seen, name), series, state.depths)
        for queue in self._queues.values():
            yield from queue.symptoms

    def judged(self, seen: Observation) -> set[str]:
        """The queues that have been watched for long enough to call them well."""
        limit = seen.limits.close_after + seen.limits.step
        return {n for n, q in self._queues.items() if q.pace.last.end - q.pace.first.end >= limit}

    def _step(self, facts: Facts, series: QueueSeries, depths: Depths) -> None:
        name, now = facts.name, facts.now
        added, started = series.events["added"], series.events["active"]
        state = *_waiting(depths, now), depths.is_paused, series.take_runs()
        if not (queue := self._queues.get(name)):
            meta.set_once(facts.seen.db, SERIES_SINCE, now)
            targets = {kind: ms for kind, glob, ms in self._targets[::-1] if is_among(name, glob)}
            pace = _first_pace(facts, Step(now, now, 0, 0, *state))
            self._queues[name] = _Queue(pace, _usual(facts), targets, added, started)
            return
        if now - crc32(name.encode()) % _SPREAD >= queue.usual.hour + HOUR:
            queue.usual = _usual(facts)
        adds, starts = max(0, added - queue.added), max(0, started - queue.started)
        queue.added, queue.started = added, started
        queue.pace.add(Step(queue.pace.last.end, now, adds, starts, *state), queue.usual.run_times)
        paced = Paced(facts.seen, name, queue.pace, queue.usual, queue.targets)
        queue.symptoms = judging.apply(judging.OF_PACE, paced)


def _waiting(depths: Depths, now: int) -> tuple[int, int]:
    return depths.ready, max(0, now - (depths.oldest_waiting_ms or now))


def _first_pace(queue: Facts, first: Step) -> Pace:
    since, hours = _hours(queue)
    ends = [
        at + hour.added_minutes.bit_length() * MINUTE for at, hour in hours.items() if hour.added
    ]
    # In a gap, a job may have been added unseen.
    ends += (end for (end,) in queue.select("to_ms", "gaps where queue = :queue"))
    pace = Pace(first, min(queue.now, max([since, *ends])), queue.limits)
    # What is seen first stands in for a past that is too short, unless it is known trouble.
    if incident := queue.open.get(TOO_SLOW):
        pace.first = first._replace(oldest_wait_ms=0)
        pace.earlier_times = _times_before(queue, incident)
    return pace


def _hours(queue: Facts) -> tuple[int, dict[int, Hour]]:
    """Since when the queue's series is recorded, and its hours as far back as they count."""
    since = max(queue.recorded_since, meta.get(queue.seen.db, SERIES_SINCE))
    starts = range(max(since, queue.now - MEMORY) // HOUR * HOUR, queue.now, HOUR)
    source = f"""json_each(:starts) cross join queue_series
    on span = {HOUR} and start = value and queue = :queue"""
    rows = queue.select(f"start, {', '.join(Hour._fields)}", source, starts=as_json(list(starts)))
    return since, {start: Hour(*rest) for start, *rest in rows}


def _runs(queue: Facts, span: int, starts: Iterable[int]) -> dict[str, bytes]:
    """The histogram of each name's completed runs in these spans."""
    columns = "name, cast(group_concat(run_histogram, '') as blob)"
    rest = f"split = 'name' and run_count and name != '{OTHER_NAME}' group by name"
    return dict(queue.completed(columns, span, starts, rest))


def _times_before(queue: Facts, incident: OpenIncident) -> dict[str, RunTime]:
    """Of the hour before it began, without the runs that it counts as slow."""
    end = incident.started_at // MINUTE * MINUTE
    runs = _runs(queue, MINUTE, range(end - HOUR, end, MINUTE))
    columns = "selection ->> 'name', selection ->> 'min_duration_ms'"
    [(name, slow_from_ms)] = queue.select(columns, "incidents where id = :id", id=incident.id)
    if name in runs and slow_from_ms:
        last = histogram.bucket(int(slow_from_ms))
        quick = [count * (at <= last) for at, count in enumerate(histogram.counts(runs[name]))]
        runs[name] = histogram.of_counts(quick)
    return dict(run_times(runs))


def _usual(queue: Facts) -> Usual:
    source = "incidents where queue = :queue and seen_at > :since"
    past = queue.select("kind, started_at, seen_at", source, since=queue.now - MEMORY)
    slowdowns = [span for kind, *span in past if kind == "slowdown"]
    others = [span for kind, *span in past if kind in ("backlog", "traffic_stopped")]
    runs = (_runs(queue, HOUR, hours) for hours in hours_with_runs(queue.now, slowdowns))
    return Usual(queue.now, *_hours(queue), runs, others)
