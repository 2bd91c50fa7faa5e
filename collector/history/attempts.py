"""Failed attempts: the runs that threw or stalled, also of jobs that go on or then completed."""

from abc import ABC, abstractmethod
from typing import NotRequired, TypedDict

from collector.history.budget import ENDLESS, Budget
from collector.history.page import Page
from collector.query.filters import Filters


class AttemptRow(TypedDict):
    id: str
    queue: str
    name: str
    attempt: int
    outcome: str
    started_at: int | None
    ended_at: int
    worker: str
    error: str
    error_group: str
    created_at: int  # The job's, which tells apart jobs that share an id.
    key: str
    instance: NotRequired[str]


class AttemptDetail(AttemptRow):
    stack: str


class Attempts(ABC):
    @abstractmethod
    def search(
        self, filters: Filters, limit: int, before: int | None = None, budget: Budget = ENDLESS
    ) -> Page[AttemptRow]:
        """The newest matches. Words match an attempt's own text, or else that of its job."""

    @abstractmethod
    def of_job(
        self, queue: str, id: str, created_at: int, limit: int, instance: str | None = None
    ) -> Page[AttemptDetail]:
        """One job's newest attempts."""

    @abstractmethod
    def newest_with_stack(self, keys: list[int]) -> AttemptDetail | None:
        """The newest of these attempts whose stack was kept."""

    @abstractmethod
    def per_queue(self, filters: Filters) -> dict[str, int]:
        """How many there were. It heeds `queue`, `name`, `since_ms` and `until_ms`."""
