"""Whether an error's share of a queue's runs has risen above what is usual, and since when."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from math import log
from typing import NamedTuple

from collector.core.clock import DAY, HOUR
from collector.incidents.limits import Limits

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


class Series(NamedTuple):
    counts: list[Count]  # Oldest first, without the times of gaps and of past incidents.
    daily_share: float  # What the error reached at this time on each of the last two days.
    least_share: float

    def bar(self, usual: float) -> float:
        """The share that counts as a rise. Above a fifth, that is halfway to all runs."""
        usual = max(usual, self.daily_share)
        return max(self.least_share, min(_TIMES_USUAL * usual, (1 + usual) / 2))


def daily_share(counts: Sequence[Count], now: int) -> float:
    def around(time_ms: int) -> float:
        near = (c for c in counts if c.start - HOUR <= time_ms < c.end + HOUR and c.runs)
        return max((count.bad / count.runs for count in near), default=0)

    return min(around(now - DAY), around(now - 2 * DAY))


def start(
    series: Series, earliest: int, present_since: int, now: int, limits: Limits
) -> int | None:
    """When a rise began that has lasted and goes on. Every start from `earliest` on is tried."""
    whole = Share.of(series.counts)
    best: tuple[float, int, Share] | None = None
    bad = runs = 0
    for count in reversed(series.counts):
        if count.start < earliest:
            break
        bad, runs = bad + count.bad, runs + count.runs
        if count.bad and bad >= LEAST_JOBS:
            before = Share(whole.bad - bad, whole.runs - runs)
            evidence = _evidence(series, before, Share(bad, runs))
            if evidence >= (best[0] if best else _LEAST_EVIDENCE):
                best = evidence, count.start, before
    if not best:
        return None
    _, started_at, before = best
    # Jobs that always throw before they succeed look like an outage until their backoff has passed.
    if before.runs < _ENOUGH_RUNS:
        must_last = 2 * limits.errors_last
    else:
        must_last = limits.usual_errors_last if before.value > _COMMON_SHARE else limits.errors_last
    since = [count for count in series.counts if count.start >= started_at]
    while_present = sum(count.bad for count in since if count.end > present_since)
    goes_on = latest(reversed(since), now, limits).value >= series.bar(before.value)
    is_real = goes_on and while_present >= _LEAST_LATEST and now - started_at >= must_last
    return started_at if is_real and not is_silent(series, now, limits) else None


def goes_on(series: Series, started_at: int, now: int, limits: Limits) -> bool:
    """Whether the latest runs are still bad, measured by what was usual before the rise."""
    before = Share.of([count for count in series.counts if count.end <= started_at])
    since = [count for count in reversed(series.counts) if count.end > started_at]
    if _has_stopped(since, now, limits):
        return False
    last = latest(since, now, limits)
    bar = series.bar(before.value)
    least = max(_SHARE_TO_GO_ON * bar, (bar + before.value) / 2)
    return last.bad >= _LEAST_LATEST and last.value >= least


def _has_stopped(newest_first: Sequence[Count], now: int, limits: Limits) -> bool:
    """In a thin queue, a few good runs in a row show the end sooner than its latest share."""
    good = list(takewhile(lambda count: not count.bad, newest_first))
    during, runs = newest_first[len(good) :], Share.of(good).runs
    if not during or runs < _LEAST_LATEST or now - during[0].end < limits.latest:
        return False
    return (1 - latest(during, during[0].end, limits).value) ** runs < _OVER_BY_CHANCE


def may_be_high(last: Share) -> bool:
    return last.value >= LEAST_SHARE / 2


def may_have_risen(whole: Share, last: Share) -> bool:
    """A quick and generous test of the last part of a span. A short past is taken to be good."""
    before = Share(max(0, whole.bad - last.bad), max(0, whole.runs - last.runs) + _ENOUGH_RUNS)
    return last.value > before.value and _g_statistic(before, last) >= _LEAST_EVIDENCE / 3


def is_silent(series: Series, now: int, limits: Limits) -> bool:
    return not any(count.bad and count.end > now - limits.silence for count in series.counts)


def latest(newest_first: Iterable[Count], now: int, limits: Limits) -> Share:
    """The last half minute, or longer if that holds too few runs to go by."""
    bad = runs = 0
    for count in newest_first:
        if runs >= _ENOUGH_RUNS and count.end <= now - limits.latest:
            break
        bad, runs = bad + count.bad, runs + count.runs
    return Share(bad, runs)


def _evidence(series: Series, before: Share, after: Share) -> float:
    """How much better two shares explain the runs than one does; 0 if the rise is too small."""
    if before.runs < _ENOUGH_RUNS:
        is_outage = after.bad >= _ENOUGH_RUNS and after.value >= _NEARLY_ALL
        return _LEAST_EVIDENCE if is_outage else 0
    if after.value < series.bar(before.value):
        return 0
    # A usual error swells and ebbs, so the rise must stand out from its high tide.
    swell = min(before.bad, (before.runs - before.bad) // 4)
    return _g_statistic(Share(before.bad + swell, before.runs), after)


def is_significant(before: Share, after: Share) -> bool:
    return _g_statistic(before, after) >= _LEAST_EVIDENCE


def _g_statistic(before: Share, after: Share) -> float:
    both = Share(before.bad + after.bad, before.runs + after.runs)
    return 2 * (_log_likelihood(before) + _log_likelihood(after) - _log_likelihood(both))


def _log_likelihood(share: Share) -> float:
    return sum(n * log(n / share.runs) for n in (share.bad, share.runs - share.bad) if n)
