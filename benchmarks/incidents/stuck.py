"""The real rules of stuck work and of schedulers, on what a collector would have read."""

from collections import deque

from collector.core.clock import HOUR
from collector.incidents import judging
from collector.incidents.facts.work import PastRuns, QueueState, Run, Stall, Work, next_state
from collector.incidents.rules.scheduler_failing import RECENT_RUNS
from collector.model import histogram
from collector.model.depths import Depths


class Stuck(Work):
    """The facts of a queue that has one name, one scheduler, and no flows or delayed jobs."""

    finishes = ()

    def __init__(self):
        self.name, self.state, self.last_run_end = "queue", None, 0
        self.stalls, self._scheduled = deque(), deque(maxlen=RECENT_RUNS)
        self._waits, self._longest, self._runs = {}, {}, 0  # The first two by hour.

    def symptoms(self, step, faults, seen):
        now, hour = step.end, step.start // HOUR
        self.seen, self._hour = seen, hour
        self.__post_init__()
        if step.runs:
            self.last_run_end, self._runs = now, self._runs + step.started
            self._waits[hour] = max(self._waits.get(hour, 0), step.oldest_wait_ms)
            self._longest[hour] = max(self._longest.get(hour, 0), *map(max, step.runs.values()))
        ready_since = {b"1": now - step.oldest_wait_ms}
        depths = Depths({"waiting": step.waiting}, False, 0, None, ready_since=ready_since)
        if faults.has_workers:
            self.state = QueueState(depths)
        else:
            self.state = next_state(self.state, depths, False, now)
        self._hung_since = step.waiting and self._longest and faults.hung_since
        # The job is removed when the trouble ends, which the last stall shows.
        self.stalls += (Stall(now, id, "a", False) for id in faults.stalled)
        while self.stalls and self.stalls[0].at < now - self.limits.stalls:
            self.stalls.popleft()
        if faults.scheduled_run_failed is not None:
            self._scheduled.appendleft(Run(now, faults.scheduled_run_failed))
        return judging.apply(judging.OF_WORK, self)

    def hourly_waits(self):
        return [wait for hour, wait in self._waits.items() if 0 < self._hour - hour <= 7 * 24]

    def past_runs(self, name=None):
        longest = sorted(self._longest.values())[-1 - (len(self._longest) >= 24)]
        return PastRuns(self._runs, histogram.FIRSTS[longest])

    def due(self):
        return 0, 0

    def silent_jobs(self, since):
        return [(self._hung_since, "1", "a")] if self._hung_since else []

    def failed_children(self, before):
        return []

    def overdue(self, problem):
        return []

    def failing_schedulers(self):
        is_failing = self._scheduled and self._scheduled[0].has_failed
        return {"sync": list(self._scheduled)} if is_failing else {}
