"""What a history holds and what it cannot know, which tells why a search may have found nothing."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from typing import NamedTuple, NotRequired, TypedDict

from collector.history.instances import InstanceRow, Instances, Progress, Silence
from collector.history.page import Page
from collector.history.time_ranges import end_of
from collector.model.queues import MAX_QUEUES
from collector.model.record import STATES
from collector.model.shortage import Shortage
from collector.query.filters import Filters

MAX_GAPS = 10_000
ATTEMPTS = "attempts"  # A kind of row that expires, as the states of finishes are.


class QueueRow(TypedDict):
    queue: str
    recorded_since: int | None
    rows: int
    newest_finished_at: int | None
    payload_share: float | None
    unfinished_problem: str | None


class GapRow(TypedDict):
    queue: str
    from_ms: int
    to_ms: int
    reason: str
    status: str
    events_lost: int | None
    jobs_recovered: int
    jobs_missing: int | None  # An estimate. None while the gap is open, or if it cannot be counted.
    instance: NotRequired[str]


class Recording(NamedTuple):
    since: int
    queue: str
    instance: str = ""


class CutPayloads(NamedTuple):
    payloads: int
    among_newest: int | None  # How many rows were looked at, unless that was all of them.


class StoredUnfinished(NamedTuple):
    rows: int  # Without those of the `dropped`.
    without_payload: int
    cut: int
    dropped: int  # The jobs that deduplication dropped. Their payloads never reached the queue.
    among_newest: int | None


class Expiry(NamedTuple):
    to_ms: int
    queues: list[str]  # Empty if all queues are kept alike.


class Coverage(ABC):
    counts_expire = False  # Whether counts and charts lose the rows that expire.

    @abstractmethod
    def queues(self, filters: Filters, limit: int = MAX_QUEUES, offset: int = 0) -> Page[QueueRow]:
        """The queues that were followed or have rows, by name. It heeds only `queue`."""

    @abstractmethod
    def gaps(self, filters: Filters, limit: int = MAX_GAPS, offset: int = 0) -> Page[GapRow]:
        """The gaps of the filters' queues that overlap their time range, newest first."""

    @abstractmethod
    def recordings(self, instances: Instances, queues: Collection[str] | None) -> list[Recording]:
        """When each instance began to follow each of these queues, the earliest first.

        If no queue is named, those that vanished long ago may be left out, except for the first.
        """

    def starts(
        self, instances: Instances = None, queues: Collection[str] | None = None
    ) -> dict[str, int]:
        """The same for all instances together."""
        return earliest((each.queue, each.since) for each in self.recordings(instances, queues))

    def followed_queues(self, instances: Instances = None) -> list[str]:
        """The queues whose events a collector has followed, by name."""
        return sorted(self.starts(instances))

    def known_queues(self, names: tuple[str, ...], instances: Instances = None) -> set[str]:
        """Those that are followed, which is quick to tell, or that have rows."""
        known = set(self.starts(instances, names))
        if others := tuple(set(names) - known):
            rows = self.queues(Filters(queue=others, instance=instances)).rows
            known |= {row["queue"] for row in rows}
        return known

    @abstractmethod
    def cut_payloads(self, filters: Filters, most_rows: int) -> CutPayloads:
        """How many rows of the filters' queues, names, state and time hold a part of a payload."""

    @abstractmethod
    def stored_unfinished(self, filters: Filters, most_rows: int) -> StoredUnfinished:
        """The unfinished jobs of the filters' queues and names that existed in their time range."""

    @abstractmethod
    def unfinished_problems(self, filters: Filters) -> dict[str, list[str]]:
        """The queues whose unfinished jobs may be incomplete, by problem. It heeds only `queue`."""

    @abstractmethod
    def oldest_count(self, instances: Instances = None) -> int | None:
        """The start of the oldest hour whose finishes are still counted."""

    @abstractmethod
    def oldest_finish(self, instances: Instances = None) -> int | None:
        """The time of the oldest stored row."""

    @abstractmethod
    def expiries(self, filters: Filters) -> dict[str, list[Expiry]]:
        """For each state and for ATTEMPTS, how far into the range retention has deleted rows."""

    def expired(self, filters: Filters) -> dict[str, int]:
        """The states of which retention may have deleted matches, each with the time it reached."""
        found, states = self.expiries(filters), [filters.state] if filters.state else STATES
        return {state: max(found[state]).to_ms for state in states if found[state]}

    @abstractmethod
    def progress(self, instances: Instances = None) -> list[Progress]:
        """Of the chosen collectors that are not retired, by name."""

    def complete_to(self, instances: Instances = None) -> int:
        """The time up to which the events of every queue have been stored, or 0 if unknown."""
        return min((p.complete_to for p in self.progress(instances) if p.read_at), default=0)

    def last_watched_at(self, instances: Instances = None) -> int:
        """That of the collector which has not looked for incidents for longest, or 0."""
        return min((each.watched_at for each in self.progress(instances)), default=0)

    def silent(self, filters: Filters) -> list[Silence]:
        """The chosen collectors that lack the end of the time range, the earliest first.

        That is not yet a gap, since the streams may still hold the events. Until the collector
        is back, though, the queues would look quiet.
        """
        found = filter(None, map(Progress.silence, self.progress(filters.instance)))
        lacking = (each for each in found if each.complete_to < end_of(filters.until_ms))
        return sorted(lacking, key=lambda each: each.complete_to)

    def instances(self) -> list[InstanceRow]:
        """Those of a fleet."""
        found = (each for each in self.progress() if each.instance)
        return [
            InstanceRow(instance=p.instance, last_seen=p.last_seen, lag_ms=p.lag_ms) for p in found
        ]

    def shortage(self) -> Shortage | None:
        """Why rows are ending early or not being written. In a fleet, such a loss is a gap."""
        return None


def earliest(times: Iterable[tuple[str, int]]) -> dict[str, int]:
    """The first time of each name, given rising times."""
    found: dict[str, int] = {}
    for name, time_ms in times:
        found.setdefault(name, time_ms)
    return found
