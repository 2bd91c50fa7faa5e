"""Playing made-up queues, and counting what was found, missed and falsely reported."""

from collections import Counter
from dataclasses import dataclass, field
from statistics import median

from benchmarks.incidents.faults import Faults
from benchmarks.incidents.queue import Queue, poisson
from benchmarks.incidents.traffic import Traffic
from benchmarks.incidents.watch import LIMITS, Rules, Thresholds
from collector.core.clock import MINUTE, SECOND

LEAST_JOBS = 100  # Trouble that hits fewer, as when an office is closed, is none to be found.
_BUSY = 1  # Jobs a second.
_STOPPING = ("queue_stuck", "job_stuck")


@dataclass
class Score:
    days: int = 0
    planted: Counter = field(default_factory=Counter)
    found: Counter = field(default_factory=Counter)
    delays: list = field(default_factory=list)  # On busy queues.
    false_alarms: list = field(default_factory=list)
    misses: list = field(default_factory=list)

    def add(self, traffic, alarms, recovered_at):
        self.days += traffic.days
        left = list(alarms)
        for trouble, end in zip(traffic.troubles, recovered_at, strict=True):
            during = [alarm for alarm in left if trouble.start < alarm.opened_at <= end]
            left = [alarm for alarm in left if alarm not in during]
            if trouble.jobs >= LEAST_JOBS:
                self.planted[trouble.kind] += 1
                self.found[trouble.kind] += bool(during)
                if not during:
                    self.misses.append((traffic, trouble))
                elif trouble.is_busy:
                    self.delays.append(during[0].opened_at - trouble.start)
        self.false_alarms += [(traffic, alarm) for alarm in left]

    def row(self):
        planted, found = self.planted.total(), self.found.total()
        kinds = ", ".join(
            f"{kind} {self.found[kind]}/{n}" for kind, n in sorted(self.planted.items())
        )
        return (
            f"found {found} of {planted} ({found / planted:.1%}: {kinds}); "
            f"median {median(self.delays) / SECOND:.0f} s on busy queues; "
            f"{len(self.false_alarms)} false alarms in {self.days} queue-days "
            f"({100 * len(self.false_alarms) / self.days:.2f} in 100)"
        )


def play(traffic, watches):
    """Returns when each trouble's backlog, if it left one, was gone."""
    queue = Queue(traffic.seed, traffic.capacity, traffic.run_ms, traffic.spread)
    seconds, recovered_at = LIMITS.step / SECOND, []
    coming, faults = list(traffic.troubles), Faults(traffic.seed)
    for start in range(traffic.start, traffic.end, LIMITS.step):
        end = start + LIMITS.step
        expected = usual = traffic.arrivals(start, end)
        trouble = coming[0] if coming and coming[0].start <= start else None
        kind = trouble.kind if trouble and start < trouble.end else None
        if kind in ("backlog", "traffic_stopped"):
            expected = trouble.factor * traffic.capacity * seconds
        slower = (trouble.factor, trouble.share) if kind in ("slowdown", *_STOPPING) else ()
        step = queue.step(start, end, poisson(traffic.chance, expected), *slower)
        seen = faults.step(step, kind and trouble, queue.away)
        for watch in watches:
            watch.see(step, seen)
        if kind:
            trouble.is_busy |= start == trouble.start and usual / seconds >= _BUSY
            if kind in ("backlog", *_STOPPING):
                trouble.jobs = max(trouble.jobs, step.waiting)
            elif kind in ("crash_loop", "scheduler_failing"):  # These count on any day.
                trouble.jobs = LEAST_JOBS
            else:
                trouble.jobs += usual if kind == "traffic_stopped" else step.started * trouble.share
        elif trouble and (step.added if trouble.kind == "traffic_stopped" else not step.waiting):
            recovered_at.append(end + 2 * MINUTE)
            coming.pop(0)
    return recovered_at + [traffic.end] * len(coming)


def score(seeds, days):
    """The rules' score, and that of fixed thresholds."""
    scores = Score(), Score()
    for seed in seeds:
        traffic = Traffic(seed, days)
        watches = Rules(traffic.start), Thresholds()
        recovered_at = play(traffic, watches)
        for each, watch in zip(scores, watches, strict=True):
            each.add(traffic, watch.all, recovered_at)
    return scores
