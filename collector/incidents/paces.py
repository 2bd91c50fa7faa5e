"""Keeping each queue's pace and what is usual for it up to date, from counts that exist anyway."""

import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from zlib import crc32

from collector.core.clock import HOUR, MINUTE
from collector.core.settings import Settings, glob_matcher
from collector.incidents.limits import Limits
from collector.incidents.observation import Observation, OpenIncident, Symptom
from collector.incidents.pace import Pace, RunTime, Step
from collector.incidents.rules import of_pace
from collector.incidents.usual import MEMORY, Hour, Usual, hours_with_runs, run_times
from collector.model import histogram
from collector.model.depths import Depths
from collector.model.record import COMPLETED, OTHER_NAME
from collector.store import meta
from collector.store.bulk_sql import select_rows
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
    symptoms: tuple[Symptom, ...] = ()


class Paces:
    def __init__(self, settings: Settings, metrics: QueueMetrics, limits: Limits) -> None:
        self._metrics, self._limits = metrics, limits
        targets = settings.incidents_targets or ()
        self._targets = [(kind, glob_matcher((glob,)), ms) for kind, glob, ms in targets]
        self._queues: dict[str, _Queue] = {}
        self._present_since = self._stepped_at = 0

    def symptoms(self, seen: Observation) -> Iterator[Symptom]:
        """A queue that is not polled or is still being read starts anew, as after an absence."""
        if seen.present_since != self._present_since:
            self._present_since, self._queues = seen.present_since, {}
        queue_series.add_depths(
            seen.db,
            (
                (name, seen.now, *_waiting(each.depths, seen.now))
                for name, each in seen.queues.items()
            ),
        )
        if abs(seen.now - self._stepped_at) >= self._limits.step - self._limits.look_every // 2:
            self._stepped_at = seen.now
            self._step(seen)
        for queue in self._queues.values():
            yield from queue.symptoms

    def unjudged(self, queues: set[str]) -> set[str]:
        """Of these queues, those that have not been watched for long enough to call them well."""
        limit = self._limits.close_after + self._limits.step
        paces = {name: queue.pace for name, queue in self._queues.items()}
        return queues - {n for n, p in paces.items() if p.last.end - p.first.end >= limit}

    def _step(self, seen: Observation) -> None:
        open_kinds: dict[str, list[str]] = {}
        for incident in seen.open.values():
            open_kinds.setdefault(incident.queue, []).append(incident.kind)
        # A busy queue is often a moment behind. Its step then simply lasts longer.
        patience = seen.now - 3 * self._limits.step
        self._queues = {n: q for n, q in self._queues.items() if q.pace.last.end > patience}
        for name, state in seen.queues.items():
            if not (series := self._metrics.get(name)):
                continue
            if not (queue := self._queues.get(name)):
                self._queues[name] = self._begin(seen, series, state.depths)
                continue
            if seen.now - crc32(name.encode()) % _SPREAD >= queue.usual.hour + HOUR:
                queue.usual = _usual(seen.db, name, seen.now)
            added, started = series.events["added"], series.events["active"]
            step = Step(
                *(queue.pace.last.end, seen.now),
                *(max(0, added - queue.added), max(0, started - queue.started)),
                *_waiting(state.depths, seen.now),
                state.depths.is_paused,
                series.take_runs(),
            )
            queue.added, queue.started = added, started
            queue.pace.add(step, queue.usual.run_times)
            judged = queue.pace, queue.usual, self._limits, queue.targets, open_kinds.get(name, ())
            queue.symptoms = tuple(of_pace.symptoms(name, *judged))

    def _begin(self, seen: Observation, series: QueueSeries, depths: Depths) -> _Queue:
        name, now = series.label, seen.now
        series.take_runs()
        meta.set_once(seen.db, SERIES_SINCE, now)
        usual = _usual(seen.db, name, now)
        first = Step(now, now, 0, 0, *_waiting(depths, now), depths.is_paused, {})
        pace = Pace(first, _last_added_at(seen.db, name, now), self._limits)
        # What is seen first stands in for a past that is too short, unless it is known trouble.
        if incident := seen.open.get((name, of_pace.TOO_SLOW)):
            pace.first = first._replace(oldest_wait_ms=0)
            pace.earlier_times = _times_before(seen.db, incident)
        targets = {kind: ms for kind, matches, ms in reversed(self._targets) if matches(name)}
        return _Queue(pace, usual, targets, series.events["added"], series.events["active"])


def _waiting(depths: Depths, now: int) -> tuple[int, int]:
    return depths.ready, max(0, now - (depths.oldest_waiting_ms or now))


def _recorded_since(db: sqlite3.Connection, queue: str) -> int:
    sql = "select coalesce(min(recorded_since), 0) from streams where queue = ?"
    return int(max(db.execute(sql, (queue,)).fetchone()[0], meta.get(db, SERIES_SINCE)))


def _hours(db: sqlite3.Connection, queue: str, now: int) -> dict[int, Hour]:
    first = max(_recorded_since(db, queue), now - MEMORY) // HOUR * HOUR
    rows = select_rows(
        db,
        "start, added, added_minutes, oldest_wait_ms",
        f"json_each(?) cross join queue_series on span = {HOUR} and start = value and queue = ?",
        *(as_json(list(range(first, now, HOUR))), queue),
    )
    return {start: Hour(*rest) for start, *rest in rows}


def _last_added_at(db: sqlite3.Connection, queue: str, now: int) -> int:
    """Or the end of the last time in which a job may have been added unseen."""
    hours = _hours(db, queue, now).items()
    ends = [start + hour.added_minutes.bit_length() * MINUTE for start, hour in hours if hour.added]
    (gap,) = db.execute("select max(to_ms) from gaps where queue = ?", (queue,)).fetchone()
    return min(now, max(_recorded_since(db, queue), gap or 0, *ends))


def _runs(db: sqlite3.Connection, queue: str, span: int, starts: Iterable[int]) -> dict[str, bytes]:
    """The histogram of each name's completed runs in these spans."""
    sql = f"""select name, cast(group_concat(run_histogram, '') as blob)
    from json_each(?) cross join totals on split = 'name' and span = {span} and start = value
      and state = '{COMPLETED}' and queue = ?
    where run_count and name != '{OTHER_NAME}' group by name"""
    return dict(db.execute(sql, (as_json(list(starts)), queue)))


def _spans(db: sqlite3.Connection, queue: str, now: int, *kinds: str) -> list[list[int]]:
    """The start and end of each incident of these kinds."""
    source = (
        "incidents where queue = ? and seen_at > ? and kind in (select value from json_each(?))"
    )
    return select_rows(db, "started_at, seen_at", source, queue, now - MEMORY, as_json(kinds))


def _times_before(db: sqlite3.Connection, incident: OpenIncident) -> dict[str, RunTime]:
    """Of the hour before it began, without the runs that it counts as slow."""
    end = incident.started_at // MINUTE * MINUTE
    runs = _runs(db, incident.queue, MINUTE, range(end - HOUR, end, MINUTE))
    sql = "select selection ->> 'name', selection ->> 'min_duration_ms' from incidents where id = ?"
    name, slow_from_ms = db.execute(sql, (incident.id,)).fetchone()
    if name in runs and slow_from_ms:
        last = histogram.bucket(int(slow_from_ms))
        quick = [count * (at <= last) for at, count in enumerate(histogram.counts(runs[name]))]
        runs[name] = histogram.of_counts(quick)
    return dict(run_times(runs))


def _usual(db: sqlite3.Connection, queue: str, now: int) -> Usual:
    slowdowns = _spans(db, queue, now, "slowdown")
    runs = (_runs(db, queue, HOUR, hours) for hours in hours_with_runs(now, slowdowns))
    hours, others = _hours(db, queue, now), _spans(db, queue, now, "backlog", "traffic_stopped")
    return Usual(now, _recorded_since(db, queue), hours, runs, others)
