"""Whether an error's share of a queue's runs has risen above what is usual, and since when."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from math import log
from typing import NamedTuple

from collector.core.clock import DAY, HOUR
from collector.incidents.observation import Observation

LEAST_JOBS = 10
LEAST_SHARE = 0.1
_TIMES_USUAL = 3
# The G statistic that a rise must reach. Chance gives it about once in 20 million tries, and every
# look tries many starts in many queues.
_LEAST_EVIDENCE = 30
_ENOUGH_RUNS = 20  # To know a share by.
# While nothing is known to be usual, only this is a rise.
_NEARLY_ALL = 0.9
_COMMON_SHARE = 0.25
_LEAST_LATEST = 3
_SHARE_TO_GO_ON = 0.75  # Of the share that opens an incident, so that one near it does not flap.
_OVER_BY_CHANCE = 0.01


class Count(NamedTuple):
    """Of the `runs` between two times, `bad` ones threw the error."""

    start: int
    end: int
    bad: int
    runs: int


class Share(NamedTuple):
    bad: int
    runs: int

    @classmethod
    def of(cls, counts: Sequence[Count]) -> "Share":
        return cls(sum(count.bad for count in counts), sum(count.runs for count in counts))

    @property
    def value(self) -> float:
        return self.bad / self.runs if self.runs else 0


class Series:
    """An error's counts, newest first, without those between the starts and ends of `left_out`."""

    def __init__(
        self, seen: Observation, counts: list[Count], left_out: list[tuple[int, int]], least: float
    ) -> None:
        self._seen, self._least_share = seen, least
        # What the error reached at this time on each of the last two days is usual too.
        self._daily_share = min(_highest(counts, seen.now - days * DAY) for days in (1, 2))
        for start, end in left_out:
            counts = [count for count in counts if count.end <= start or count.start > end]
        self._counts = counts

    def rise_start(self) -> int | None:
        """When a rise began that has lasted and goes on. Every start in the last hour is tried."""
        now, limits, whole = self._seen.now, self._seen.limits, Share.of(self._counts)
        earliest = max(now - HOUR, self._seen.first_watched_at)
        best: tuple[float, int, Share] | None = None
        bad = runs = 0
        for count in takewhile(lambda count: count.start >= earliest, self._counts):
            bad, runs = bad + count.bad, runs + count.runs
            if count.bad and bad >= LEAST_JOBS:
                before = Share(whole.bad - bad, whole.runs - runs)
                evidence = self._evidence(before, Share(bad, runs))
                if evidence >= (best[0] if best else _LEAST_EVIDENCE):
                    best = evidence, count.start, before
        if not best or self.is_silent():
            return None
        _, started_at, before = best
        must_last = limits.usual_errors_last if before.value > _COMMON_SHARE else limits.errors_last
        # Jobs that always throw before they succeed look like an outage until their backoff ends.
        if before.runs < _ENOUGH_RUNS:
            must_last = 2 * limits.errors_last
        since = [count for count in self._counts if count.start >= started_at]
        while_present = sum(count.bad for count in since if count.end > self._seen.present_since)
        goes_on = latest(since, now - limits.latest).value >= self._bar(before.value)
        is_real = goes_on and while_present >= _LEAST_LATEST and now - started_at >= must_last
        return started_at if is_real else None

    def goes_on(self, started_at: int) -> bool:
        """Whether the latest runs are still bad, measured by what was usual before the rise."""
        now, span = self._seen.now, self._seen.limits.latest
        since = [count for count in self._counts if count.end > started_at]
        # In a thin queue, a few good runs in a row show the end sooner than its latest share.
        good = list(takewhile(lambda count: not count.bad, since))
        during, good_runs = since[len(good) :], Share.of(good).runs
        if during and good_runs >= _LEAST_LATEST and now - during[0].end >= span:
            share = latest(during, during[0].end - span).value
            if (1 - share) ** good_runs < _OVER_BY_CHANCE:
                return False
        usual, last = self.usual_before(started_at), latest(since, now - span)
        bar = self._bar(usual)
        least = max(_SHARE_TO_GO_ON * bar, (bar + usual) / 2)
        return last.bad >= _LEAST_LATEST and last.value >= least

    def usual_before(self, started_at: int) -> float:
        return Share.of([count for count in self._counts if count.end <= started_at]).value

    def is_silent(self) -> bool:
        since = self._seen.now - self._seen.limits.silence
        return not any(count.bad and count.end > since for count in self._counts)

    def _bar(self, usual: float) -> float:
        """The share that counts as a rise. Above a fifth, that is halfway to all runs."""
        usual = max(usual, self._daily_share)
        return max(self._least_share, min(_TIMES_USUAL * usual, (1 + usual) / 2))

    def _evidence(self, before: Share, after: Share) -> float:
        """How much better two shares explain the runs than one does; 0 if the rise is too small."""
        if before.runs < _ENOUGH_RUNS:
            is_outage = after.bad >= _ENOUGH_RUNS and after.value >= _NEARLY_ALL
            return _LEAST_EVIDENCE if is_outage else 0
        if after.value < self._bar(before.value):
            return 0
        # A usual error swells and ebbs, so the rise must stand out from its high tide.
        swell = min(before.bad, (before.runs - before.bad) // 4)
        return _g_statistic(Share(before.bad + swell, before.runs), after)


def _highest(counts: Sequence[Count], around: int) -> float:
    near = (c for c in counts if c.start - HOUR <= around < c.end + HOUR and c.runs)
    return max((count.bad / count.runs for count in near), default=0)


def may_be_high(last: Share) -> bool:
    return last.value >= LEAST_SHARE / 2


def may_have_risen(whole: Share, last: Share) -> bool:
    """A quick and generous test of the last part of a span. A short past is taken to be good."""
    before = Share(max(0, whole.bad - last.bad), max(0, whole.runs - last.runs) + _ENOUGH_RUNS)
    return last.value > before.value and _g_statistic(before, last) >= _LEAST_EVIDENCE / 3


def latest(newest_first: Iterable[Count], since: int) -> Share:
    """The runs since then, and earlier ones too if those are too few to go by."""
    bad = runs = 0
    for count in newest_first:
        if runs >= _ENOUGH_RUNS and count.end <= since:
            break
        bad, runs = bad + count.bad, runs + count.runs
    return Share(bad, runs)


def is_significant(before: Share, after: Share) -> bool:
    return _g_statistic(before, after) >= _LEAST_EVIDENCE


def _g_statistic(before: Share, after: Share) -> float:
    both = Share(before.bad + after.bad, before.runs + after.runs)
    return 2 * (_log_likelihood(before) + _log_likelihood(after) - _log_likelihood(both))


def _log_likelihood(share: Share) -> float:
    return sum(n * log(n / share.runs) for n in (share.bad, share.runs - share.bad) if n)
