"""A queue and its workers as a model, which says what a collector would see in each step."""

import math
import random
from collections import deque
from functools import cache

from collector.core.clock import DAY, SECOND
from collector.incidents.facts.pace import Step
from collector.model import histogram

_SAMPLES = 100  # Of a step's runs, for each name.
_POOL = 4096
_DEPLOYS_A_DAY = 3
_BLIPS_A_DAY = 6


@cache
def _slower(tenths):
    """A table for `bytes.translate` that multiplies run times."""
    times = [*histogram.FIRSTS, histogram.FIRSTS[-1]]
    return bytes(histogram.bucket(ms * tenths // 10) for ms in times)


def poisson(chance, mean):
    if mean > 20:
        return max(0, round(chance.gauss(mean, math.sqrt(mean))))
    count, left = 0, mean
    while mean and (left := left - chance.expovariate(1)) > 0:
        count += 1
    return count


class Queue:
    """First in, first out. A second name takes eight times as long, and its share varies."""

    def __init__(self, seed, capacity, run_ms, spread, *, has_mishaps=True):
        chance = self._chance = random.Random(seed)
        self._capacity, self._has_mishaps = capacity, has_mishaps
        self._pools = {
            name: bytes(
                histogram.bucket(int(chance.lognormvariate(math.log(ms), spread)))
                for _ in range(_POOL)
            )
            for name, ms in (("send", run_ms), ("report", 8 * run_ms))
        }
        self.away = 0  # For how long a deploy kept the workers away in the last step.
        self._line, self._waiting, self._credit = deque(), 0, 0.0
        self._release, self._away, self._reports = 1.0, 0, 0.05

    def step(self, start, end, added, factor=1, share=1):
        """`factor` slows that `share` of the runs. An infinite one stops them."""
        chance, length = self._chance, end - start
        blip = 0
        if self._has_mishaps:
            if chance.random() < _DEPLOYS_A_DAY * length / DAY:
                self._away, self._release = chance.uniform(5, 75) * SECOND, chance.uniform(0.8, 1.3)
            if chance.random() < _BLIPS_A_DAY * length / DAY:
                blip = chance.uniform(0.1, 1)  # For that share of the step, a dependency hangs.
            if chance.random() < 0.01:
                self._reports = chance.choice((0.02, 0.05, 0.05, 0.5))
        away = self.away = min(length, self._away)
        self._away -= away
        if blip and factor == 1:
            factor, share = 10, blip
        if added:
            self._line.append([start, added, added])
            self._waiting += added
        able = self._capacity * (length - away) / SECOND / (1 + (factor - 1) * share)
        self._credit = self._credit % 1 + able
        ended = self._take(min(self._waiting, int(self._credit)))
        oldest = 0
        if self._line:
            since, left, size = self._line[0]
            oldest = int(end - since - length * (1 - left / size))
        runs = self._runs(ended, factor, share) if ended else {}
        return Step(start, end, added, ended, self._waiting, oldest, False, runs)

    def _take(self, jobs):
        self._waiting -= jobs
        left = jobs
        while left:
            taken = min(left, self._line[0][1])
            left -= taken
            self._line[0][1] -= taken
            if not self._line[0][1]:
                self._line.popleft()
        return jobs

    def _runs(self, ended, factor, share):
        chance, runs = self._chance, {}
        reports = min(ended, poisson(chance, ended * self._reports))
        for name, count in (("send", ended - reports), ("report", reports)):
            if count := min(count, _SAMPLES):
                first = int(chance.random() * (_POOL - count))
                samples = self._pools[name][first : first + count]
                samples = samples.translate(_slower(round(10 * self._release)))
                if factor != 1:
                    slow = sum(chance.random() < share for _ in samples)
                    samples = samples[:slow].translate(_slower(10 * factor)) + samples[slow:]
                runs[name] = samples
        return runs
