"""Incidents: what the collector has found to be wrong, now and in the past."""

from abc import ABC, abstractmethod
from typing import NotRequired, TypedDict

from collector.history.instances import Instances
from collector.history.page import Page
from collector.query.filters import Filters


class IncidentRow(TypedDict):
    kind: str
    queue: str
    subject: str
    summary: str
    opened_at: int
    closed_at: int | None
    url: str
    started_at: int
    seen_at: int
    jobs: int
    error_group: str
    incident_id: str
    instance: NotRequired[str]


def has_various_errors(row: IncidentRow) -> bool:
    """No one error leads, so the row's `error_group` holds only a few of the incident's jobs."""
    return row["kind"] in ("retry_storm", "failure_spike") and not row["subject"]


class Incidents(ABC):
    @abstractmethod
    def search(
        self,
        filters: Filters,
        limit: int,
        offset: int = 0,
        *,
        is_open: bool | None = None,
        kinds: tuple[str, ...] | None = None,
    ) -> Page[IncidentRow]:
        """Those of the filters' queues that overlap their time range: open ones, then newest."""

    @abstractmethod
    def last_watched_at(self, instances: Instances = None) -> int:
        """When a collector last looked for incidents and read the schedulers, or 0.

        In a fleet, it is the time of the instance that has not looked for longest.
        """
