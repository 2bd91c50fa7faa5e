"""Counts and times. Unless they say otherwise, they count also the rows that have expired."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

from collector.core.clock import HOUR
from collector.history.page import Page
from collector.model import histogram
from collector.query.filters import Filters


class NameCount(TypedDict):
    name: str
    queue: str
    state: str
    count: int


class FinishStep(TypedDict):
    time_ms: int
    step_ms: int
    completed: int
    failed: int
    recovered: int
    duration_avg_ms: int | None
    duration_max_ms: int | None
    wait_avg_ms: int | None
    wait_max_ms: int | None


class Step(FinishStep):
    duration_p95_ms: int | None  # None for one error group, whose totals have no histograms.
    wait_p95_ms: int | None
    # These are known of whole queues only, and from the first hour in which they were recorded.
    added: int | None
    waiting: int | None  # None also while no collector was looking.
    oldest_wait_ms: int | None


class Durations(TypedDict):
    queue: str
    name: str
    count: int
    failed: int
    duration_p50_ms: int | None
    duration_p95_ms: int | None
    duration_p99_ms: int | None
    duration_max_ms: int | None
    wait_p50_ms: int | None
    wait_p95_ms: int | None
    wait_p99_ms: int | None
    wait_max_ms: int | None


class QueueCount(NamedTuple):
    finished: int = 0
    failed: int = 0


class QueueTimes(NamedTuple):
    duration_p95_ms: int | None = None
    wait_p95_ms: int | None = None


class Statistics(ABC):
    """Every question heeds the filters `queue`, `name`, `state`, `since_ms` and `until_ms`."""

    @abstractmethod
    def stored(self, filters: Filters, by: Sequence[str]) -> Sequence[Sequence[Any]]:
        """For each value of these fields, how many rows are stored, and how many have a payload."""

    @abstractmethod
    def job_names(self, filters: Filters, limit: int, offset: int = 0) -> Page[NameCount]:
        """Exact counts of the stored rows, the largest first."""

    @abstractmethod
    def finishes_per_step(self, filters: Filters, step_ms: int | None = None) -> list[FinishStep]:
        """One row for every step of the range, also an empty one. It heeds `error_group` too."""

    @abstractmethod
    def timeseries(self, filters: Filters, step_ms: int | None = None) -> Page[Step]:
        """The same steps, with the figures that take longer to read."""

    @abstractmethod
    def durations(self, filters: Filters, limit: int, offset: int = 0) -> Page[Durations]:
        """Percentiles per queue and name, the most common name first."""

    @abstractmethod
    def per_queue(self, filters: Filters, step_ms: int = HOUR) -> dict[str, QueueCount]:
        """The queues in which something finished. They add up to a `timeseries` of this step."""

    @abstractmethod
    def failed_attempts(self, filters: Filters) -> int:
        """How many there were. It does not heed `state`."""

    @abstractmethod
    def retrying(self, filters: Filters) -> dict[str, int]:
        """By queue, the jobs that wait for another attempt or are on one. It heeds only `queue`."""

    @abstractmethod
    def times_per_queue(self, filters: Filters) -> dict[str, QueueTimes]:
        """Of the queues in which something finished."""


def usual_percentiles(stored: bytes, greatest: int | None) -> list[int | None]:
    """p50, p95 and p99 of a histogram."""
    # A bucket's middle may lie above the greatest value in it.
    return [ms and min(ms, greatest or 0) for ms in histogram.percentiles(stored, (50, 95, 99))]
