"""What a history holds and what it cannot know, which tells why a search may have found nothing."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, NotRequired, TypedDict

from collector.core.clock import MINUTE, now_ms
from collector.history.instances import InstanceRow, Instances, Silence
from collector.history.page import Page
from collector.model.queues import MAX_QUEUES
from collector.model.record import STATES
from collector.model.shortage import Shortage
from collector.query.filters import Filters

MAX_GAPS = 10_000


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


class Stored(NamedTuple):
    rows: int
    without_payload: int
    queues: list[str]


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


@dataclass(frozen=True)
class Report:
    """What is known of the queues and the time range of one search."""

    # When recording began for each of the search's queues, the earliest first.
    starts: list[tuple[str, int]]
    followed_queues: list[str]  # All of them, whatever the search.
    unfollowed_queues: list[str]  # Never followed, but with rows that were copied in.
    expired: dict[str, int]
    stored: Stored
    gaps: list[GapRow]
    late_instances: list[tuple[str, int]]
    counts_expire: bool


class Coverage(ABC):
    counts_expire = False  # Whether counts and charts lose the rows that expire.

    @abstractmethod
    def queues(self, filters: Filters, limit: int = MAX_QUEUES, offset: int = 0) -> Page[QueueRow]:
        """The queues that were followed or have rows, by name. It heeds only `queue`."""

    @abstractmethod
    def gaps(self, filters: Filters, limit: int = MAX_GAPS, offset: int = 0) -> Page[GapRow]:
        """The gaps of the filters' queues that overlap their time range, newest first."""

    @abstractmethod
    def starts(self, instances: Instances = None) -> dict[str, int]:
        """When recording began for each queue that a collector has followed, the earliest first."""

    @abstractmethod
    def cut_payloads(self, filters: Filters, most_rows: int) -> CutPayloads:
        """How many of the rows that `stored` counts hold only a part of their payload."""

    @abstractmethod
    def oldest_count(self, instances: Instances = None) -> int | None:
        """The start of the oldest hour whose finishes are still counted."""

    @abstractmethod
    def attempts_expired_to(self, instances: Instances = None) -> int:
        """The time of the newest failed attempt that retention has deleted, or 0."""

    def followed_queues(self, instances: Instances = None) -> list[str]:
        """The queues whose events a collector has followed, by name."""
        return sorted(self.starts(instances))

    @abstractmethod
    def stored(self, filters: Filters) -> Stored:
        """How many rows there are of the filters' queues, names, state and time range."""

    @abstractmethod
    def stored_unfinished(self, filters: Filters, most_rows: int) -> StoredUnfinished:
        """The unfinished jobs of the filters' queues and names that existed in their time range."""

    @abstractmethod
    def oldest_finish(self, instances: Instances = None) -> int | None:
        """The time of the oldest stored row."""

    @abstractmethod
    def expired_to(self, state: str, instances: Instances = None) -> int:
        """The time of the newest finish of this state that retention has deleted, or 0."""

    @abstractmethod
    def complete_to(self, instances: Instances = None) -> int:
        """The time up to which the events of every queue have been stored, or 0 if unknown."""

    def instances(self) -> list[InstanceRow]:
        """The collectors of a fleet that are not retired, by name."""
        return []

    def silent(self, filters: Filters) -> list[Silence]:
        """The chosen instances that lack the end of the time range, the earliest first."""
        return []

    def late_instances(self, filters: Filters) -> list[tuple[str, int]]:
        """The instances whose recording began after the range and after that of another did."""
        return []

    def shortage(self) -> Shortage | None:
        """Why rows are ending early or not being written. In a fleet, such a loss is a gap."""
        return None

    def expiries(self, state: str | None, filters: Filters) -> list[Expiry]:
        """How far into the range a state's finishes are gone, or without a state the attempts."""
        chosen = filters.instance
        reached = self.expired_to(state, chosen) if state else self.attempts_expired_to(chosen)
        return [Expiry(reached, [])] if reached > (filters.since_ms or 0) else []

    def expired(self, filters: Filters) -> dict[str, int]:
        """The states of which retention may have deleted matches, each with the time it reached."""
        found = {s: self.expiries(s, filters) for s in STATES if filters.state in (None, s)}
        return {state: max(expiries).to_ms for state, expiries in found.items() if expiries}

    def unread_since(self, filters: Filters) -> int | None:
        """When the collector stopped reading, if it is still away and the range ends later.

        That is not yet a gap, since the streams may still hold the events. Until the collector
        is back, though, the queues would look quiet.
        """
        last = self.complete_to(filters.instance)
        is_away = 0 < last < now_ms() - MINUTE
        return last if is_away and (filters.until_ms is None or filters.until_ms > last) else None

    def known_queues(self, names: tuple[str, ...], instances: Instances = None) -> set[str]:
        """Those that are followed, which is quick to tell, or that have rows."""
        known = set(names) & set(self.followed_queues(instances))
        if others := tuple(set(names) - known):
            rows = self.queues(Filters(queue=others, instance=instances)).rows
            known |= {row["queue"] for row in rows}
        return known

    def report(self, filters: Filters) -> Report:
        starts, stored, asked = self.starts(filters.instance), self.stored(filters), filters.queue
        return Report(
            starts=[start for start in starts.items() if not asked or start[0] in asked],
            followed_queues=sorted(starts),
            unfollowed_queues=[name for name in stored.queues if name not in starts],
            expired=self.expired(filters),
            stored=stored,
            gaps=self.gaps(filters).rows,
            late_instances=self.late_instances(filters),
            counts_expire=self.counts_expire,
        )
