"""The real rules of stuck work and of schedulers, on what a collector would have read."""

from collections import deque

from collector.core.clock import HOUR
from collector.incidents.rules.crash_loop import Stall, crash_loop
from collector.incidents.rules.job_stuck import PastRuns, SilentJob, SilentJobs, job_stuck
from collector.incidents.rules.queue_stuck import NO_WORKER, IdleQueue, is_idle, queue_stuck
from collector.incidents.rules.scheduler_failing import RECENT_RUNS, Run, scheduler_failing
from collector.incidents.watcher import next_state
from collector.model import histogram
from collector.model.depths import Depths


class Stuck:
    def __init__(self, since, limits):
        self._since, self._limits = since, limits
        self._stalls, self._scheduled = deque(), deque(maxlen=RECENT_RUNS)
        self._state, self._last_run_end = None, 0
        self._waits, self._longest, self._runs = {}, {}, 0  # The first two by hour.

    def symptoms(self, step, seen, open_now):
        now, limits, hour = step.end, self._limits, step.start // HOUR
        if step.runs:
            self._last_run_end, self._runs = now, self._runs + step.started
            self._waits[hour] = max(self._waits.get(hour, 0), step.oldest_wait_ms)
            self._longest[hour] = max(self._longest.get(hour, 0), *map(max, step.runs.values()))
        found = [self._idle(step, NO_WORKER in open_now)] if not seen.has_workers else []
        if seen.has_workers:
            self._state = None
        if seen.hung_since and step.waiting and self._longest:
            longest = sorted(self._longest.values())[-1 - (len(self._longest) >= 24)]
            past, job = PastRuns(self._runs, histogram.FIRSTS[longest]), (seen.hung_since, "1", "a")
            facts = [SilentJob(*job)], {"a": past}, past, True, step.waiting, self._last_run_end
            found.append(job_stuck(SilentJobs("queue", *facts), now, limits))
        self._stalls += (Stall(now, id, "a", True) for id in seen.stalled)
        while self._stalls and self._stalls[0].at < now - limits.stalls:
            self._stalls.popleft()
        if self._stalls:  # The job is removed when the trouble ends, which the last stall shows.
            stalls = (each._replace(is_unfinished=False) for each in self._stalls)
            found.append(crash_loop("queue", stalls, now, limits))
        if seen.scheduled_run_failed is not None:
            self._scheduled.appendleft(Run(now, seen.scheduled_run_failed))
        if self._scheduled and self._scheduled[0].has_failed:
            runs, is_open = {"sync": list(self._scheduled)}, "failing schedulers" in open_now
            found.append(scheduler_failing("queue", runs, limits, is_open))
        return filter(None, found)

    def _idle(self, step, is_open):
        now, hour = step.end, step.start // HOUR
        ready_since = {b"1": now - step.oldest_wait_ms}
        depths = Depths({"waiting": step.waiting}, False, 0, None, ready_since=ready_since)
        self._state = next_state(self._state, depths, False, now)
        if not is_idle(self._state, now, self._limits, is_open):
            return None
        waits = [wait for each, wait in self._waits.items() if hour - 7 * 24 <= each < hour]
        idle = IdleQueue("queue", self._state, 0, 0, self._last_run_end, waits, self._since)
        return queue_stuck(idle, now, self._limits, is_open)
