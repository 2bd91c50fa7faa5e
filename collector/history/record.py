"""What the history stores: finishes, gaps and stream cursors."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

Payload = Literal["full", "cut", "skipped", "missed"]
Source = Literal["stream", "repair", "backfill", "import"]
GapReason = Literal["trimmed", "reset", "dropped", "write_failed"]
GAP_REASONS = get_args(GapReason)


@dataclass(slots=True)
class Record:
    """One finish, already redacted and cut. Unknown text is empty."""

    queue: str
    id: str
    state: str
    finished_at: int
    source: Source = "stream"
    name: str = ""
    created_at: int = 0
    duration_ms: int | None = None
    wait_ms: int | None = None
    attempts: int = 1
    stalls: int = 0
    last_error: str = ""
    payload: Payload = "missed"
    data: str = ""
    opts: str = ""
    result: str = ""
    stacktrace: str = "[]"
    runs: str = "[]"
    trace_id: str = ""
    execution_depth: int = 0
    parent_queue: str = ""
    parent_id: str = ""
    root_queue: str = ""
    root_id: str = ""
    worker: str = ""
    scheduler_id: str = ""
    stream_id: str | None = None
    finished_on: int | None = None

    @property
    def size(self) -> int:
        """Roughly the memory that it takes."""
        return 800 + len(self.data) + len(self.opts) + len(self.result) + len(self.stacktrace)


class Gap(NamedTuple):
    """A span of one queue in which finishes may be missing."""

    queue: str
    from_ms: int
    to_ms: int
    reason: GapReason
    events_lost: int | None

    def joined(self, other: "Gap") -> "Gap":
        lost = None
        if self.events_lost is not None and other.events_lost is not None:
            lost = self.events_lost + other.events_lost
        from_ms, to_ms = min(self.from_ms, other.from_ms), max(self.to_ms, other.to_ms)
        return Gap(self.queue, from_ms, to_ms, self.reason, lost)


class Cursor(NamedTuple):
    """A row of `streams`: how far one stream has been read."""

    key: str
    prefix: str
    name: str
    queue: str
    recorded_since: int
    last_id: str
    # Whether `last_id` is an entry that was read, so that its absence means a loss.
    anchored: bool = False
    # Entries read or counted as lost, to hold against the number that Redis has trimmed.
    position: int | None = None
    # The first event of the oldest unfinished job, from which a restart rebuilds what it knew.
    replay_from: str | None = None
    vanished_at: int | None = None


@dataclass(slots=True)
class Batch:
    """What commits together."""

    records: list[Record] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    cursors: dict[str, Cursor] = field(default_factory=dict)
    first_start: int | None = None


def gaps_over(records: list[Record], reason: GapReason) -> list[Gap]:
    """The gaps that losing these records leaves, one per queue."""
    times: dict[str, list[int]] = {}
    for record in records:
        times.setdefault(record.queue, []).append(record.finished_at)
    return [Gap(queue, min(ms), max(ms), reason, len(ms)) for queue, ms in times.items()]
