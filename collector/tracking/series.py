"""The series of each queue.

They are plain counts, which exposition.py writes out at a scrape: that costs a tenth of the
library's labelled metrics per job, and a vanished queue's series go with one deletion.
"""

import time
from bisect import bisect_left
from collections import Counter
from itertools import chain

from collector.core.settings import Settings
from collector.model.depths import Depths
from collector.model.events import Event
from collector.model.histogram import bucket
from collector.model.record import COMPLETED, GAP_REASONS, OTHER_NAME, Record
from collector.tracking.job import Run

UNKNOWN_NAME = "__unknown__"
MAX_NAMES = 3000  # Over all queues: each name brings up to 57 series.
# A queue's gaps outlive its other series, or a flushed Redis would raise no alert.
_DEPARTED_SECONDS = 3600
_MAX_DEPARTED = 1000
# Among more queues than this, one without events shows no histograms, which are most of a scrape.
_MANY_QUEUES = 1000
_ASLEEP_SECONDS = 900
# As it wakes, it first shows them as they were. Otherwise rate() would miss the runs that woke it.
_WAKING_SECONDS = 120
_MAX_RUN_NAMES = 500  # Of one queue, between two calls of `take_runs`.
# fmt: off
_RUN_BOUNDS_MS = (
    5, 10, 25, 50, 75, 100, 150, 250, 500, 750, 1000, 1500, 2000, 2500, 3000, 4000, 5000, 7500,
    10_000, 15_000, 30_000, 60_000, 120_000, 300_000,
)
_WAIT_BOUNDS_MS = (
    5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 120_000, 300_000,
    600_000, 1_800_000, 3_600_000, 21_600_000,
)
# fmt: on


class Buckets:
    __slots__ = ("bounds", "counts", "events", "sum_ms")

    def __init__(self, bounds: tuple[int, ...]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.sum_ms = 0
        self.events = 0  # Also those whose duration is unknown.

    def observe(self, ms: int) -> None:
        self.counts[bisect_left(self.bounds, ms)] += 1
        self.sum_ms += ms

    def copy(self) -> "Buckets":
        twin = Buckets(self.bounds)
        twin.counts, twin.sum_ms, twin.events = self.counts.copy(), self.sum_ms, self.events
        return twin


class QueueSeries:
    def __init__(self, label: str, owner: "QueueMetrics") -> None:
        self.label = label
        self._owner = owner
        self.gaps = Counter(dict.fromkeys(GAP_REASONS, 0))
        self.departed_at = 0.0
        self.reset()

    def reset(self) -> None:
        self.exists = False
        self.depths: Depths | None = None
        self.behind_ms: int | None = None  # The time of the last event read, while more follow.
        self.events: Counter[str] = Counter()
        self.dropped: Counter[str] = Counter()
        self.lookup_errors: Counter[str] = Counter()
        self.recovered = 0
        self.payloads_missed = 0
        self.stalls = self.stalls_at_poll = self.recent_stalls = 0
        self.names: dict[str, tuple[Buckets, Buckets]] = {}
        self.failed_attempts: Counter[str] = Counter()  # By name.
        self.waits = Buckets(_WAIT_BOUNDS_MS)
        self._awake_until = self._waking_until = 0.0
        self._as_it_slept: dict[Buckets, Buckets] = {}
        self._runs: dict[str, bytearray] | None = None  # Noted only once someone takes them.

    def note_events(self, events: list[Event], is_behind: bool) -> None:
        self.exists = True
        self.events.update([event.kind for event in events])
        self.behind_ms = events[-1].time_ms if is_behind else None
        now = time.monotonic()
        if now > self._awake_until and self._owner.has_many():
            histograms = chain([self.waits], *self.names.values())
            self._as_it_slept = {each: each.copy() for each in histograms}
            self._waking_until = now + _WAKING_SECONDS
        self._awake_until = now + _ASLEEP_SECONDS

    def shown(self, buckets: Buckets) -> Buckets | None:
        """One of its histograms, as a scrape is to show it."""
        now = time.monotonic()
        if now > self._awake_until and self._owner.has_many():
            return None
        return self._as_it_slept.get(buckets, buckets) if now < self._waking_until else buckets

    def note_finish(self, record: Record, is_named: bool, runs: list[Run]) -> None:
        name = record.name if is_named else UNKNOWN_NAME
        if name not in self.names:
            name = self._admit(name)
        buckets = self.names[name][record.state != COMPLETED]
        if record.state != COMPLETED and (record.attempts or runs):
            self.failed_attempts[name] += 1
        buckets.events += 1
        if record.duration_ms is not None:
            buckets.observe(record.duration_ms)
            noted = self._runs
            if noted is not None and record.state == COMPLETED and len(noted) < _MAX_RUN_NAMES:
                noted.setdefault(record.name, bytearray()).append(bucket(record.duration_ms))
        for run in runs:
            if run.ready_ms is not None:
                self.waits.observe(max(0, run.started_ms - run.ready_ms))

    def take_runs(self) -> dict[str, bytes]:
        """For the watch: by name, the histogram of the runs completed since the last call."""
        runs, self._runs = self._runs or {}, {}
        return {name: bytes(samples) for name, samples in runs.copy().items()}

    def note_failed_attempt(self, name: str) -> None:
        """One that did not finish its job."""
        self.failed_attempts[name if name in self.names else self._admit(name or UNKNOWN_NAME)] += 1

    def note_depths(self, depths: Depths | None) -> None:
        """Without an answer the gauges disappear, since an old figure would mislead."""
        self.depths = depths if depths and depths.stream else None
        self.exists |= self.depths is not None
        if depths:
            self.recent_stalls, self.stalls_at_poll = self.stalls - self.stalls_at_poll, self.stalls

    def own_names(self) -> int:
        return len(self.names) - (UNKNOWN_NAME in self.names) - (OTHER_NAME in self.names)

    def _admit(self, name: str) -> str:
        """The label under which a new name is counted."""
        if name not in (UNKNOWN_NAME, OTHER_NAME) and not self._owner.take_name(self):
            name = OTHER_NAME
        if name not in self.names:
            self.names[name] = (Buckets(_RUN_BOUNDS_MS), Buckets(_RUN_BOUNDS_MS))
        return name


class QueueMetrics:
    def __init__(self, settings: Settings) -> None:
        self.clock_offset_ms = 0  # The source's clock minus ours.
        self.per_job = settings.workload_metrics_enabled
        self._names_per_queue = settings.workload_metrics_max_job_names_per_queue
        self._names_left = MAX_NAMES
        self._series: dict[str, QueueSeries] = {}
        self._departed: dict[str, QueueSeries] = {}

    def series(self, label: str) -> QueueSeries:
        series = self._departed.pop(label, None) or QueueSeries(label, self)
        return self._series.setdefault(label, series)

    def get(self, label: str) -> QueueSeries | None:
        return self._series.get(label) or self._departed.get(label)

    def remove(self, label: str, *, for_good: bool) -> None:
        series = self._series.pop(label) if for_good else self._series[label]
        self._names_left += series.own_names()
        series.reset()
        series.departed_at = time.monotonic()
        self._departed[label] = series
        if len(self._departed) > _MAX_DEPARTED:
            del self._departed[next(iter(self._departed))]

    def take_name(self, series: QueueSeries) -> bool:
        granted = self._names_left > 0 and series.own_names() < self._names_per_queue
        self._names_left -= granted
        return granted

    def has_many(self) -> bool:
        return len(self._series) > _MANY_QUEUES

    def existing(self) -> list[QueueSeries]:
        return [series for series in list(self._series.values()) if series.exists]

    def with_gaps(self) -> list[QueueSeries]:
        """The queues that exist, and those that have lately vanished with a gap."""
        since = time.monotonic() - _DEPARTED_SECONDS
        lately = [s for s in list(self._departed.values()) if s.departed_at > since]
        queues = self.existing() + [series for series in lately if series.gaps.total()]
        return list({series.label: series for series in queues}.values())
