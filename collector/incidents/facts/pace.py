"""How a queue has been doing in the last minutes: its arrivals, its waiting jobs and its runs."""

from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from collector.incidents.facts.queue import Facts
from collector.incidents.facts.usual import ENOUGH_RUNS, RARE_NAMES, RunTime, Usual
from collector.incidents.limits import Limits

PARTS = 4  # Trouble must show in so many parts in a row, since a blip shows in fewer.
LEAST_RUNS = 5  # A part lasts one step, or until so many runs have started.
_MOST_FLOWS = 8  # Enough to cover `Limits.loading`.
_MOST_SAMPLES = 1000
_MOST_NAMES = 50


class Step(NamedTuple):
    """What happened in a queue between two times, and what it held at the end."""

    start: int
    end: int
    added: int
    started: int  # Runs, however they started.
    waiting: int
    oldest_wait_ms: int
    is_paused: bool
    # For each name, a byte for each completed run: its bucket in model/histogram.py.
    runs: Mapping[str, bytes]


class Flow(NamedTuple):
    """A part of the queue's last minutes."""

    start: int
    end: int
    started: int
    waiting_before: int
    waiting: int


class Sample(NamedTuple):
    """A part of one name's last minutes."""

    start: int
    end: int
    runs: bytes


@dataclass(slots=True)
class Name:
    filling: Sample
    parts: deque[Sample] = field(default_factory=lambda: deque(maxlen=PARTS))
    # Its first runs stand for what is usual until the history has enough of them.
    first_runs: bytes = b""
    first_times: RunTime | None = None


class Pace:
    """Its size does not grow with time or traffic, and a thin queue's parts simply last longer."""

    def __init__(self, first: Step, last_added_at: int, limits: Limits) -> None:
        self.first = self.last = first
        self.last_added_at = last_added_at
        self.waiting_since = first.end  # When jobs last began to wait for longer than a step.
        self.flows: deque[Flow] = deque(maxlen=_MOST_FLOWS)
        self.names: dict[str, Name] = {}
        self.earlier_times: dict[str, RunTime] = {}  # They take the place of names' first runs.
        self._filling = Flow(first.end, first.end, 0, first.waiting, first.waiting)
        self._seen_once: deque[str] = deque(maxlen=_MOST_NAMES)
        self._limits = limits

    def add(self, step: Step, known_names: Collection[str]) -> None:
        self.last = step
        if step.added:
            self.last_added_at = step.end
        if step.oldest_wait_ms < self._limits.step // 4:
            self.waiting_since = step.end
        start, _, started, before, _ = self._filling
        self._filling = Flow(start, step.end, started + step.started, before, step.waiting)
        if self._filling.started >= LEAST_RUNS or step.is_paused or not step.waiting:
            self.flows.append(self._filling)
            self._filling = Flow(step.end, step.end, 0, step.waiting, step.waiting)
        if len(self.names) >= _MOST_NAMES:
            del self.names[min(self.names, key=lambda name: self.names[name].filling.end)]
        rare = []
        for name, runs in step.runs.items():
            repeats = len(runs) > 1 or name in known_names or name in self._seen_once
            if name in self.names or (repeats and len(self.names) < _MOST_NAMES):
                self._add_runs(name, runs, step)
            elif not repeats:
                self._seen_once.append(name)
                rare.append(runs)
        if rare:
            self._add_runs(RARE_NAMES, b"".join(rare), step)

    def _add_runs(self, label: str, runs: bytes, step: Step) -> None:
        if not (name := self.names.get(label)):
            name = self.names[label] = Name(Sample(step.start, step.end, b""))
            name.first_times = self.earlier_times.get(label)
        start, _, earlier = name.filling
        runs = (earlier + runs)[-_MOST_SAMPLES:]
        name.filling = Sample(start if earlier else step.start, step.end, runs)
        if len(runs) >= LEAST_RUNS:
            name.parts.append(name.filling)
            if not name.first_times:
                name.first_runs += runs
                if len(name.parts) == PARTS and len(name.first_runs) >= ENOUGH_RUNS:
                    name.first_runs, name.first_times = b"", RunTime.of(name.first_runs)
            name.filling = Sample(step.end, step.end, b"")


@dataclass
class Paced(Facts):
    pace: Pace
    usual: Usual
    targets: Mapping[str, int]  # The limit in milliseconds of each kind for which one is stated.
