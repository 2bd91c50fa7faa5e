"""The counts of a time range, beside those of the equally long period before it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from collector.core.clock import HOUR, now_ms
from collector.history import History
from collector.history.statistics import FinishStep
from collector.query.filters import Filters


class Counts(NamedTuple):
    finished: int
    failed: int
    recovered: int
    failed_attempts: int


class Figures(NamedTuple):
    now: Counts
    before: Counts | None  # None unless the history reaches back over all of that period.
    length_ms: int


def figures(history: History, filters: Filters, steps: Sequence[FinishStep]) -> Figures:
    since = filters.since_ms or 0
    length = (filters.until_ms or now_ms()) - since
    earlier = replace(filters, since_ms=since - length, until_ms=since)
    before = None
    if length > 0 and _is_counted_from(history, filters, since - length):
        before = _counts(history, earlier, history.statistics.finishes_per_step(earlier, HOUR))
    return Figures(_counts(history, filters, steps), before, length)


def _is_counted_from(history: History, filters: Filters, time_ms: int) -> bool:
    starts = history.coverage.starts(filters.instance)
    first = min(
        (starts[queue] for queue in filters.queue or starts if queue in starts), default=None
    )
    oldest = history.coverage.oldest_count(filters.instance)
    return first is not None and oldest is not None and max(first, oldest) <= time_ms


def _counts(history: History, filters: Filters, steps: Sequence[FinishStep]) -> Counts:
    return Counts(
        sum(step["completed"] + step["failed"] for step in steps),
        sum(step["failed"] for step in steps),
        sum(step["recovered"] for step in steps),
        history.statistics.failed_attempts(filters),
    )
