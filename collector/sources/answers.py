"""What a source says of where jobs are, and of schedulers."""

from dataclasses import dataclass
from typing import NamedTuple

from collector.model.queues import Queue
from collector.model.snapshot import JobSnapshot, whole_number
from collector.redaction.privacy import label

MAX_SCHEDULERS = 5000  # Of one queue.


class Place(NamedTuple):
    queue: Queue
    id: bytes
    state: str  # One of the depths' STATES.
    due_ms: int | None = None  # Of a delayed job.
    priority: int | None = None  # Of a prioritized one.


class Children(NamedTuple):
    """Those that a parent still waits for."""

    total: int = 0
    places: tuple[Place, ...] = ()
    not_followed: int = 0  # Of those read, so many are in queues that the settings leave out.
    lacking: str = ""  # The grants without which they cannot be read.


@dataclass
class Scheduler:
    member: bytes
    slot_ms: int  # When its next run is planned.
    name: str = ""
    pattern: str | None = None
    every_ms: int | None = None
    tz: str | None = None
    end_ms: int | None = None
    has_reached_limit: bool = False
    is_old: bool = False  # Its jobs' ids are digests, which an application can make its own way.
    job_id: bytes = b""
    job: JobSnapshot | None = None  # None if the source does not have the next job.
    delayed_until: int | None = None  # None if that job is not among the delayed ones.

    @property
    def id(self) -> str:
        return label(self.member)

    @property
    def due_ms(self) -> int:
        """An offset or a start `immediately` puts the job at another time than its slot."""
        if self.job and self.delayed_until and not self.job.processed_on:
            return self.delayed_until
        return max(self.slot_ms, whole_number(self.job and self.job.created_at) or 0)
