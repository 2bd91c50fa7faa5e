"""Made-up queues: when their jobs arrive, how long they run, and the trouble planted in them."""

import math
import random
from dataclasses import dataclass, field

from collector.core.clock import DAY, HOUR, MINUTE, SECOND

START = 20_000 * DAY  # A Friday, at midnight UTC.
SHAPES = ("daily", "daily", "office", "nightly", "batch only", "cron", "bursts", "limited", "thin")
# Each kind with its sizes: the factor on run times and the share of runs that it hits, or the
# arrivals as a multiple of what the workers can do. For errors, whether the error is a new one and
# the share of runs that throw it. For a crash loop, the minutes between stalls.
TROUBLES = (
    *(("slowdown", factor, share) for factor, share in ((4, 1), (10, 1), (10, 0.25), (30, 1))),
    *(("backlog", factor, 1) for factor in (1.3, 2, 5)),
    *[("traffic_stopped", 0, 1)] * 3,
    *(("failure_spike", *size) for size in ((False, 0.25), (False, 1), (True, 0.5))),
    *(("retry_storm", *size) for size in ((False, 0.5), (True, 1))),
    ("new_error", True, 0.03),
    *[("queue_stuck", math.inf, 1)] * 2,
    ("job_stuck", math.inf, 1),
    ("crash_loop", 1, 1),
    ("scheduler_failing", 1, 1),
)


@dataclass
class Trouble:
    kind: str
    factor: float
    share: float
    start: int
    end: int
    jobs: float = 0  # How many it has hit: slow or bad runs, the most waiting, or those not added.
    is_busy: bool = False


@dataclass
class Traffic:
    """One queue, drawn from a seed."""

    seed: int
    days: int
    troubles: list[Trouble] = field(default_factory=list)

    def __post_init__(self):
        chance = self.chance = random.Random(self.seed)
        self.shape = SHAPES[self.seed // 2 % len(SHAPES)]
        is_thin = self.shape == "thin"
        self.start = START + chance.randrange(7 * DAY // MINUTE) * MINUTE
        self.end = self.start + self.days * DAY
        self.peak = self._between(0.002, 0.03) if is_thin else self._between(0.3, 100)  # A second.
        self.run_ms = self._between(2000, 60_000) if is_thin else self._between(30, 3000)
        self.spread = chance.uniform(0.2, 0.9)
        # Jobs a second that its workers can do. A rate limit is set just above the need.
        self.capacity = self.peak * (1.35 if self.shape == "limited" else chance.uniform(1.7, 5))
        self.capacity = max(self.capacity, SECOND / self.run_ms / 2)
        self._zone = chance.randrange(-8, 10) * HOUR
        self._clock_change = self.start + chance.randrange(self.days) * DAY, chance.choice((-1, 1))
        self._night, self._weekend = chance.uniform(0.05, 0.6), chance.uniform(0.3, 1)
        self._every = chance.choice((2, 5, 15, 60)) * MINUTE
        self._batch_at, self._batch_minutes = (
            chance.randrange(5 * 60) * MINUTE,
            self._between(5, 90),
        )
        # Some applications add a batch at once, and others take minutes to read it from somewhere.
        self._loading_steps = chance.choice((1, 1, 2, 6))
        self._mood, self._loading = 0.0, []
        for day in range(1, self.days - 1, 2):
            start = self.start + day * DAY + chance.randrange(DAY // MINUTE) * MINUTE
            length = int(self._between(15, 90) * MINUTE) * (8 if is_thin else 1)
            kind, factor, share = chance.choice(TROUBLES)
            if kind != "traffic_stopped" or day > 2:  # That kind needs two days of history.
                self.troubles.append(Trouble(kind, factor, share, start, start + length))

    def _between(self, low, high):
        return math.exp(self.chance.uniform(math.log(low), math.log(high)))

    def arrivals(self, start, end):
        """How many jobs are expected in a step."""
        chance, seconds = self.chance, (end - start) / SECOND
        changed_at, shift = self._clock_change
        local = start + self._zone + shift * HOUR * (start > changed_at)
        hour, is_weekend = local % DAY / HOUR, (local // DAY + 3) % 7 >= 5
        self._mood = min(0.25, 0.98 * self._mood + chance.gauss(0, 0.03))  # It swells and ebbs.
        wave = self._night + (1 - self._night) * (1 - math.cos((hour - 3) * math.pi / 12)) / 2
        rate = self.peak * wave * (self._weekend if is_weekend else 1) * math.exp(self._mood)
        if self.shape in ("nightly", "batch only") and (local - self._batch_at) % DAY < end - start:
            self._load(self._batch_minutes * 60 * chance.uniform(0.7, 1.3))
        elif self.shape == "bursts" and chance.random() < (end - start) / (4 * HOUR):
            self._load(self._between(10, 300))
        share = {
            "office": 8 <= hour < 18 and not is_weekend,
            "nightly": 0.25,
            "batch only": 0,
            "cron": self._every / (end - start) * (local % self._every < end - start),
        }.get(self.shape, 1)
        return rate * seconds * share + (self._loading.pop() if self._loading else 0)

    def _load(self, seconds_of_work):
        steps = self._loading_steps
        self._loading = [self.capacity * seconds_of_work / steps] * steps
