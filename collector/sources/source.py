"""The seam between Hoofprint and the database that holds BullMQ's queues."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from collector.model.depths import Depths
from collector.model.events import Event
from collector.model.queues import JobKey, Queue
from collector.model.record import Cursor
from collector.sources.answers import Children, Place, Scheduler
from collector.sources.events import order, time_of
from collector.sources.findings import Finding
from collector.tracking.assembler import Assembler
from collector.tracking.job_reader import JobReader
from collector.tracking.messages import QueueFound
from collector.tracking.registry import Registry
from collector.tracking.series import QueueSeries
from collector.tracking.status import ReaderStatus
from collector.tracking.stream import Stream

Pause = Callable[[float], object]  # Rests for so many seconds, and returns True to stop.
Observer = Callable[[str, float, bool], None]  # Hears an operation's name, seconds and failure.
Report = Callable[[str, Iterable[Finding]], None]  # Prints a section of `check`.


class Feed(ABC):
    """Brings the followed queues' events to the assembler. It logs and outlasts an outage."""

    def __init__(self, registry: Registry, assembler: Assembler, status: ReaderStatus) -> None:
        self._registry, self._assembler, self._status = registry, assembler, status

    @abstractmethod
    def follow(self, found: QueueFound, saved: Cursor | None, series: QueueSeries) -> Stream:
        """Read this queue from now on: after its saved cursor, or else where the settings say."""

    @abstractmethod
    def read(self) -> bool:
        """Wait a moment for events, have them taken and settled, and publish their streams.

        Before that, a stream that `needs_check` is replayed, gets a gap for what it has lost,
        and is retired if it has vanished. Returns whether the database answers for every stream.
        """

    @abstractmethod
    def settle(self) -> None:
        """Have the work done that checked streams have without any new event."""

    def _end_check(self, stream: Stream, is_gone: bool) -> bool:
        """True if the stream has vanished, and is followed no longer."""
        is_retired = (
            is_gone and stream.maybe_vanished and self._registry.retire(stream, self._status.now())
        )
        stream.needs_check = stream.maybe_vanished = False
        if is_retired:
            stream.changed.clear()
            stream.to_save = {}
            self._status.streams.pop(stream.queue, None)
        return is_retired


class Source(JobReader):
    """Only reads, and serves one thread. Any read may raise SourceDown, and a listing Refused.

    A position names one event of a queue, and only the source can look into it.
    tests/sources/test_contract.py holds what each source must do.
    """

    name: str  # Of the database, for messages.
    order = staticmethod(order)  # A key by which a queue's positions sort as its events are read.
    time_of = staticmethod(time_of)

    @abstractmethod
    def now_ms(self) -> int:
        """The clock by which events are timed."""

    @abstractmethod
    def look_again(self) -> None:
        """Find out, by the next read, whether another server has taken this one's place."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def check(self, report: Report) -> list[Queue]:
        """Diagnose the connection and its rights, and return the queues that can be read."""

    @abstractmethod
    def queues(self, pause: Pause) -> Iterator[Queue]:
        """Each wanted queue that has had an event, as soon as it is found."""

    def by_server(self, queues: list[Queue]) -> list[list[Queue]]:
        """The queues in groups, of which one may be down while the others answer."""
        return [queues]

    @abstractmethod
    def feed(self, registry: Registry, assembler: Assembler, status: ReaderStatus) -> Feed: ...

    @abstractmethod
    def events(self, queue: Queue, from_ms: int, per_page: int) -> Iterator[list[Event]]:
        """The retained events from that time on, oldest first. None, if they cannot be read."""

    @abstractmethod
    def last_position(self, queue: Queue) -> bytes | None:
        """That of the queue's newest event, if it retains any."""

    @abstractmethod
    def depths(self, queues: Sequence[Queue]) -> dict[Queue, Depths]: ...

    @abstractmethod
    def places(self, queue: Queue, state: str, first: int, last: int) -> list[Place]:
        """A state's jobs by rank, ends included. Rank 0 runs next, or else finished last."""

    @abstractmethod
    def unfinished(self, queue: Queue, state: str, most: int) -> Iterator[list[Place]]:
        """The `most` jobs that are next to run, in pages, with the page that runs last first.

        Workers take jobs from the front meanwhile, so counting from there would skip some.
        """

    @abstractmethod
    def count_finished(self, queue: Queue, state: str, from_ms: int, to_ms: int) -> int: ...

    @abstractmethod
    def finished(
        self, queue: Queue, state: str, from_ms: int, to_ms: int
    ) -> Iterator[list[tuple[bytes, int]]]:
        """Ids and finish times in a span, ends included, oldest first, by a Record's state."""

    @abstractmethod
    def locate(self, queue: Queue, ids: Sequence[bytes]) -> list[Place]:
        """Where these jobs are. One that does not exist seems to be waiting."""

    @abstractmethod
    def children(self, parent: JobKey, most: int) -> Children: ...

    @abstractmethod
    def had_children(self, jobs: Sequence[JobKey]) -> list[bool]:
        """Whether a child of each job has completed."""

    @abstractmethod
    def are_abandoned(self, jobs: Sequence[JobKey]) -> list[bool]:
        """Whether each of these active jobs has lost the lock that its worker keeps renewing."""

    def retained_log(self) -> tuple[int, int] | None:
        """The bytes of its log that the database keeps for us, and the most that it will keep."""
        return None

    @abstractmethod
    def bullmq_options(self, queue: Queue) -> dict[str, Any]:
        """For replay to open the queue with the bullmq package. Refused says why it must not."""

    @abstractmethod
    def schedulers(self, queue: Queue, known: Iterable[str], pause: Pause) -> list[Scheduler]:
        """Those that are due first, up to MAX_SCHEDULERS, and any of the `known` ids that exist."""
