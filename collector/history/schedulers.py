"""Job schedulers and legacy repeatable jobs, as the source last listed them."""

from abc import ABC, abstractmethod
from typing import NotRequired, TypedDict

from collector.history.page import Page
from collector.query.filters import Filters

STATUSES = ("ok", "overdue", "ended", "removed")


class SchedulerRun(TypedDict):
    id: str
    state: str
    finished_at: int
    duration_ms: int | None


class SchedulerRow(TypedDict):
    queue: str
    scheduler_id: str
    name: str
    pattern: str | None
    every_ms: int | None
    tz: str | None
    status: str
    next_run_at: int | None
    last_run_at: int | None
    last_state: str | None
    problem: str | None
    removed_at: int | None
    recent_runs: list[SchedulerRun]
    instance: NotRequired[str]


class Schedulers(ABC):
    @abstractmethod
    def search(
        self, filters: Filters, limit: int, offset: int = 0, statuses: tuple[str, ...] | None = None
    ) -> Page[SchedulerRow]:
        """Those of the filters' queues and names: overdue ones first, and removed ones last."""
