"""Error groups: errors that differ only in ids, numbers, addresses and times."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple, TypedDict

from collector.history.actions import Actions
from collector.history.instances import Instances
from collector.history.page import Page
from collector.query.filters import Filters

MOST_LISTED = 10_000  # The console sorts and pages the most common groups itself.
TREND_STEPS = 30  # About so many, as in the canned query `errors`.


class ErrorGroup(TypedDict):
    error_group: str
    pattern: str
    sample: str
    count: int
    recovered: int
    first_seen: int
    last_seen: int
    queues: list[str]
    trend: list[int]
    failed_attempts: int
    attempts_trend: list[int]
    queue_first_seen: int
    queue_last_seen: int
    new_in: list[str]
    status: str  # One of error_lives.STATUSES.


def is_counted_by_attempts(group: Mapping[str, Any]) -> bool:
    """Whether the group's attempts show when it was thrown, and not its finishes.

    A job that recovers finishes long after its throw, but imported rows have no attempts.
    """
    return bool(group["failed_attempts"] >= max(group["count"] - group["recovered"], 1))


def throws(group: Mapping[str, Any]) -> list[int]:
    """How often it was thrown in each step of its trend."""
    return list(group["attempts_trend" if is_counted_by_attempts(group) else "trend"])


def trend_steps(group: ErrorGroup | None, times: range) -> list[dict[str, int]]:
    """Its throws as the steps of a chart. `times` may have one more step, which has just begun."""
    steps = zip(times, throws(group) if group else (), strict=False)
    return [{"time_ms": at, "step_ms": times.step, "count": count} for at, count in steps]


class Sighting(NamedTuple):
    queue: str
    first_seen: int
    last_seen: int


class ErrorGroups(ABC):
    actions: Actions

    @abstractmethod
    def seen(
        self,
        filters: Filters,
        limit: int,
        offset: int = 0,
        new_since_ms: int | None = None,
        *,
        new_in_any_queue: bool = False,
        status: tuple[str, ...] | None = None,
    ) -> Page[ErrorGroup]:
        """The groups that occurred, the most common first. Filters work as in a time series.

        `new_since_ms` keeps those that none of the filters' queues had before. With
        `new_in_any_queue`, it is enough that one of them had not.
        """

    @abstractmethod
    def trend_times(self, filters: Filters) -> range:
        """When each step of the trends of `seen` starts."""

    def sightings(self, error_group: str, instances: Instances = None) -> list[Sighting]:
        """The first and last throw in each queue, over the whole history, the latest first."""
        times: defaultdict[str, list[int]] = defaultdict(list)
        groups = self.actions.selected_by(error_group)
        for place in self.actions.places(groups, Filters(instance=instances)):
            times[place.queue] += (place.first_seen, place.last_seen)
        found = (Sighting(queue, min(ms), max(ms)) for queue, ms in times.items())
        return sorted(found, key=lambda each: (-each.last_seen, each.queue))

    def pattern(self, error_group: str) -> str | None:
        """What a group's messages have in common, or None if there is no such group."""
        found = self._patterns(self.actions.selected_by(error_group))
        return found.get(error_group, max(found.values(), default=None))

    @abstractmethod
    def _patterns(self, groups: list[str]) -> dict[str, str]: ...
