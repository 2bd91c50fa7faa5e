"""What goes wrong with a made-up queue's jobs, on ordinary days and in planted trouble."""

import math
import random
from collections import Counter, deque
from typing import NamedTuple

from benchmarks.incidents.queue import poisson
from collector.core.clock import DAY, MINUTE, SECOND
from collector.incidents.facts.timeline import Slice

_USUAL = {"timeout": 0.7, "declined": 0.25, "rare": 0.05}  # Each error's part of the usual ones.
_BLIPS_A_DAY = 3
_FINE = 5 * SECOND  # Where it matters, a step is played in parts as short as the rules' looks.
_FINE_FOR = 2 * MINUTE


class Seen(NamedTuple):
    """In one step."""

    parts: list[tuple[Slice, Counter]]  # Each with the jobs that are retrying at its end.
    stalled: list[str]
    scheduled_run_failed: bool | None
    has_workers: bool
    hung_since: int | None


class Faults:
    """Usual errors swell and ebb, a dependency blinks, and a deploy stalls a long job."""

    def __init__(self, seed):
        chance = self._chance = random.Random(f"faults {seed}")
        self._failing, self._retried, self._flaky = (
            math.exp(chance.uniform(math.log(0.001), math.log(most))) for most in (0.2, 0.3, 0.3)
        )
        self._backoff = chance.choice((1, 5, 10, 30)) * SECOND
        self._every = chance.choice((1, 2)) * MINUTE
        self._mood, self._waiting = 0.0, deque()

    def step(self, step, trouble, away):
        """`away` is for how long a deploy has kept the workers away in this step."""
        chance, length = self._chance, step.end - step.start
        kind = trouble and trouble.kind
        self._mood = 0.98 * self._mood + chance.gauss(0, 0.04)
        is_blip = chance.random() < _BLIPS_A_DAY * length / DAY
        blip_end = step.start + is_blip * chance.uniform(2, 15) * SECOND
        is_fine = is_blip or (trouble and step.start - trouble.start < _FINE_FOR)
        starts = range(step.start, step.end, _FINE if is_fine else length)
        parts = []
        for n, start in enumerate(starts):
            part = Slice(start, start + starts.step)
            jobs = step.started * (n + 1) // len(starts) - step.started * n // len(starts)
            if jobs:
                self._run(part, jobs, trouble, min(1, max(0, blip_end - start) / starts.step))
            while self._waiting and self._waiting[0][0] <= part.end:
                self._waiting.popleft()
            parts.append((part, self._retrying()))
        stalled = [str(step.start // (10 * MINUTE))] * (0 < away < length)  # A long job.
        if kind == "crash_loop" and (step.start - trouble.start) % (trouble.factor * MINUTE) == 0:
            stalled.append("poison")
        failed = None
        if step.start % self._every < length:
            failed = kind == "scheduler_failing" or chance.random() < self._flaky
        hung_since = trouble.start if kind == "job_stuck" else None
        return Seen(parts, stalled, failed, kind != "queue_stuck" and away < length, hung_since)

    def _run(self, part, jobs, trouble, blip):
        chance, swell = self._chance, math.exp(self._mood)
        for group, weight in _USUAL.items():
            if failed := poisson(chance, jobs * (1 - blip) * self._failing * weight * swell):
                part.failed[group] = failed
            if retried := poisson(chance, jobs * self._retried * weight * swell):
                part.retried[group] = retried
        kind, again_at = trouble and trouble.kind, part.end + self._backoff // 2
        if blipped := poisson(chance, jobs * blip):
            part.retried["timeout"] = part.retried.get("timeout", 0) + blipped
        part.finishes = jobs - min(jobs, blipped)
        if kind in ("failure_spike", "retry_storm", "new_error"):
            group = f"bug {trouble.start}" if trouble.factor else "timeout"
            hit = jobs if trouble.share == 1 else min(jobs, poisson(chance, jobs * trouble.share))
            counts = part.retried if kind == "retry_storm" else part.failed
            if hit:
                counts[group] = counts.get(group, 0) + hit
            if kind == "retry_storm":  # Their backoff grows.
                part.finishes = max(0, part.finishes - hit)
                again_at = min(trouble.end, part.end + 5 * MINUTE)
        part.finishes = max(part.finishes, sum(part.failed.values()))
        part.runs = part.finishes + sum(part.retried.values())
        if part.retried:
            self._waiting.append((again_at, part.retried))

    def _retrying(self):
        jobs = Counter()
        for _, retried in self._waiting:
            jobs.update(retried)
        return jobs
