"""What tracking asks of a source, besides its events."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from msgspec import Struct

from collector.core.errors import Refused
from collector.model.queues import JobKey, Queue, QueueNames
from collector.model.snapshot import JobSnapshot

Found = JobSnapshot | Refused | None  # None if the job is gone.
ALL_FIELDS = JobSnapshot.__struct_fields__[:-1]  # `is_running` is asked for apart.
# Without the result and the progress, for callers that have those from events or need neither.
WITHOUT_RESULT = ALL_FIELDS[:-2]


class Lookup(Struct, gc=False):
    queue: Queue
    id: bytes
    unsized: tuple[str, ...] = ("data", "stacktrace", "result", "progress")  # These may be large.
    known_bytes: int = 0  # Of the other fields.
    asks_if_running: bool = False


class JobReader(ABC):
    names: QueueNames

    @abstractmethod
    def snapshots(self, lookups: Sequence[Lookup], fields: Sequence[str]) -> Iterator[list[Found]]:
        """The jobs in order, a few MB at a time. `fields` are JobSnapshot's first ones."""

    @abstractmethod
    def peek(self, jobs: Sequence[JobKey], fields: Sequence[str]) -> list[Found]:
        """Only these fields, which must be small. A job that has none of them may seem gone."""

    @abstractmethod
    def logs(self, jobs: Sequence[JobKey], most: int) -> Iterator[list[bytes]]:
        """Each job's newest lines, oldest first."""
