"""The real rules on a virtual clock, and the fixed thresholds that they are compared with."""

from collections import defaultdict, deque
from dataclasses import dataclass

from benchmarks.incidents.errors import Errors
from benchmarks.incidents.stuck import Stuck
from collector.core.clock import HOUR, MINUTE, SECOND
from collector.incidents import judging
from collector.incidents.facts.pace import Pace, Paced
from collector.incidents.facts.usual import Hour, Usual, hours_with_runs
from collector.incidents.limits import Limits
from collector.incidents.observation import Observation
from collector.model import histogram

LIMITS = Limits()


@dataclass
class Alarm:
    kind: str
    started_at: int
    opened_at: int
    seen_at: int
    text: str = ""
    topic: str = ""
    queue: str = "queue"


class Alarms:
    """One for each cause, until its trouble has been gone for a while."""

    def __init__(self):
        self.all, self.open = [], {}

    def note(self, now, found):
        for cause, kind, started_at, text in found:
            if cause not in self.open:
                self.open[cause] = Alarm(kind, started_at, now, now, text, cause)
                self.all.append(self.open[cause])
            alarm = self.open[cause]
            alarm.seen_at, alarm.text = now, text
            alarm.kind = kind if alarm.kind in ("backlog", "new_error") else alarm.kind
        for cause, alarm in list(self.open.items()):
            if now - alarm.seen_at >= LIMITS.close_after:
                del self.open[cause]


class Rules(Alarms):
    """It keeps in memory the hours that a collector reads from its file."""

    def __init__(self, since, targets=()):
        super().__init__()
        self._targets = dict(targets)
        self._since, self._pace, self._usual = since, None, Usual(since, since, {})
        self._hours, self._runs, self._filling = {}, {}, defaultdict(list)
        self._errors, self._stuck = Errors(LIMITS), Stuck()

    def see(self, step, seen=None):
        if seen:
            for part, retrying in seen.parts:
                self._note(part.end, self._errors.symptoms(part, retrying, self))
            self._note(step.end, self._stuck.symptoms(step, seen, self.observation(step.end)))
        hour = step.start // HOUR * HOUR
        if hour != self._usual.hour:
            self._learn(hour)
        added, minutes, wait = self._hours.get(hour, Hour())
        minutes |= bool(step.added) << step.start % HOUR // MINUTE
        self._hours[hour] = Hour(added + step.added, minutes, max(wait, step.oldest_wait_ms))
        for name, runs in step.runs.items():
            self._filling[name].append(runs[:: 1 + len(runs) // 20])
        if not self._pace:
            self._pace = Pace(step, self._since, LIMITS)
        self._pace.add(step, self._usual.run_times)
        paced = Paced(self.observation(step.end), "queue", self._pace, self._usual, self._targets)
        self._note(step.end, judging.apply(judging.OF_PACE, paced))

    def observation(self, now):
        return Observation(None, now, LIMITS, self._since, self._since, [*self.open.values()])

    def _note(self, now, found):
        self.note(now, [(each.topic, each.kind, each.started_at, each.text) for each in found])

    def _learn(self, hour):
        filled = {name: b"".join(parts) for name, parts in self._filling.items()}
        self._runs[self._usual.hour] = {name: histogram.compacted(h) for name, h in filled.items()}
        self._filling.clear()
        slow, others = (
            [(a.started_at, a.seen_at) for a in self.all if a.kind in kinds]
            for kinds in (["slowdown"], ["backlog", "traffic_stopped"])
        )
        runs = []
        for hours in hours_with_runs(hour, slow):
            runs.append(defaultdict(bytes))
            for each in hours:
                for name, stored in self._runs.get(each, {}).items():
                    runs[-1][name] += stored
        self._usual = Usual(hour, self._since, self._hours, runs, others)


class Thresholds(Alarms):
    """A wait of 60 seconds, and the shipped Prometheus rules.

    BullMQOldWaitingJobs asks for 15 minutes, so it adds nothing to BullMQHighFailureRatio.
    """

    def __init__(self):
        super().__init__()
        self._steps, self._high_since = deque(maxlen=10 * MINUTE // LIMITS.step), None

    def see(self, step, seen):
        failed = sum(sum(part.failed.values()) for part, _ in seen.parts)
        self._steps.append((failed, sum(part.finishes for part, _ in seen.parts)))
        failed, finishes = map(sum, zip(*self._steps, strict=True))
        is_high = failed >= 5 and failed > 0.1 * finishes
        self._high_since = (self._high_since or step.end) if is_high else None
        is_failing = is_high and step.end - self._high_since >= 5 * MINUTE
        found = [("wait", "backlog", step.end, "")] * (step.oldest_wait_ms > 60 * SECOND)
        self.note(step.end, found + [("ratio", "failure_spike", step.end, "")] * is_failing)
