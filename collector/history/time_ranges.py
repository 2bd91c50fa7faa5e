"""Splitting a time range into a chart's steps, and into the parts that are cheapest to read."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from collector.core.clock import DAY, HOUR, MINUTE, now_ms
from collector.model.keys import LAST_MS

ROWS = 0  # The span of a part that is read from the rows themselves.
MAX_STEPS = 1500
# How long the finer rows of `queue_series` stay. The hours stay as long as the other totals.
SERIES_KEPT_MS = {MINUTE: DAY + HOUR, 10 * MINUTE: 8 * DAY}
_LONGEST_IN_MINUTES = 6 * HOUR
_STEPS = (
    *(count * MINUTE for count in (1, 2, 5, 10, 15, 30)),
    *(count * HOUR for count in (1, 2, 3, 6, 12)),
)


class Part(NamedTuple):
    span: int
    from_ms: int
    to_ms: int


class Timeline(NamedTuple):
    first_ms: int
    until_ms: int
    step_ms: int


class Extent(NamedTuple):
    """What a store can count."""

    oldest_hour: int | None
    newest_finish: int | None
    minutes_from: int = 0  # Before this time, only whole hours are counted.


def timeline(
    extent: Extent, since: int | None, until: int | None, step: int | None, steps: int
) -> Timeline:
    """Steps over the range: the wanted size rounded up, or else about `steps` round ones."""
    end = max(now_ms(), extent.newest_finish or 0) + 1 if until is None else end_of(until)
    start = min(since, LAST_MS) if since else min(extent.oldest_hour or end - HOUR, end)
    start = max(start, 0)
    length = max(end - start, 0)
    if step:
        step = min(max(step, length // (MAX_STEPS - 2) + 1), LAST_MS)
    else:
        # "The last hour" grows while a request runs, which must not change its steps.
        least = max(
            floor(length, MINUTE) // steps, HOUR if length > _LONGEST_IN_MINUTES + MINUTE else 0
        )
        step = next((size for size in _STEPS if size >= least), ceil(least, DAY))
    step = ceil(step, HOUR if step > HOUR or start < extent.minutes_from else MINUTE)
    return Timeline(floor(start, step) if length else end, end, step)


def add_up(times: range, counts: Mapping[int, int]) -> list[int]:
    """The counts of these times, added up for each step."""
    totals = [0] * len(times)
    for time_ms, count in counts.items():
        # An attempt may have ended after the last step, by a clock that is ahead.
        totals[min(max(time_ms - times.start, 0) // times.step, len(times) - 1)] += count
    return totals


def series_span(time_ms: int, step_ms: int) -> int:
    """Which rows of `queue_series` a step is read from: the widest that fit it and are kept."""
    kept = [span for span, ms in SERIES_KEPT_MS.items() if time_ms >= now_ms() - ms] + [HOUR]
    return max((span for span in kept if step_ms % span == 0), default=kept[0])


def split(start: int, end: int, spans: Sequence[int]) -> list[Part]:
    """Cover a range exactly with totals of the last and widest span, then finer ones, then rows."""
    if start >= end:
        return []
    if not spans:
        return [Part(ROWS, start, end)]
    *finer, span = spans
    low, high = ceil(start, span), floor(end, span)
    if low >= high:
        return split(start, end, finer)
    return [*split(start, low, finer), Part(span, low, high), *split(high, end, finer)]


def end_of(until: int | None) -> int:
    return min(LAST_MS if until is None else until, floor(LAST_MS, DAY))


def floor(ms: int, span: int) -> int:
    return ms // span * span


def ceil(ms: int, span: int) -> int:
    return -(-ms // span) * span
