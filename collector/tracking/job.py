"""What is known of one job while it is unfinished."""

from typing import Literal

from msgspec import Struct, field

from collector.model.snapshot import JobSnapshot, Lineage

# `retried` threw. `delayed` was put back without an error, by a rate limit or by its own handler.
# Their events are alike, so such a run is `unknown` until throws.py finds evidence.
Outcome = Literal[
    "completed", "failed", "retried", "delayed", "unknown", "waiting-children", "stalled"
]
State = Literal["waiting", "delayed", "waiting-children", "active"]


class Run(Struct, eq=False, gc=False):
    """One start of a job. It has no end and no outcome while a worker is on it."""

    ready_ms: int | None
    started_ms: int
    ended_ms: int | None = None
    outcome: Outcome | None = None
    worker: str = ""
    error: str = ""
    end_position: bytes = b""
    # For how long the job was delayed after this run. None if it was not, and 0 if that is unclear.
    pause_ms: int | None = None
    attempt: int = 0  # The number of a run that threw or stalled, once it has been given one.
    has_sure_number: bool = False  # Otherwise an earlier run may have thrown too.
    is_listed: bool = False  # Its start was not seen: a scan found the job as active.
    is_settled: bool = False  # Nothing more will be learned or reported of this run.

    @property
    def is_pending(self) -> bool:
        """Whether it may be an attempt, and the job's count of throws does not take it in yet."""
        is_open = not (self.is_settled or self.attempt)
        return is_open and self.outcome in ("unknown", "retried", "stalled")


class Job(Struct, eq=False, gc=False):
    id: bytes
    first_seen_ms: int  # The time of the first event that was seen, which need not be `added`.
    name: bytes | None = None
    added_position: bytes | None = None
    added_ms: int | None = None

    state: State = "waiting"
    since_ms: int = 0  # When it entered that state; 0 if no event told us.
    seen_ms: int = 0
    seen_position: bytes = b""
    due_ms: int | None = None
    ready_ms: int | None = None

    runs: list[Run] = field(default_factory=list)
    starts: int = 0
    throws: int = 0  # Not counting one that was final.
    uncounted: int = 0  # Earlier runs that may have thrown too. The next sure count takes them in.
    # Whether `starts` and `throws` cover the job's whole life, and not only the events we saw.
    has_full_counts: bool = False
    stalls: int = 0
    retried_from: bytes | None = None  # For a manual retry: `failed` or `completed`.
    may_have_duplicates: bool = False  # BullMQ may have dropped other jobs in its favour.

    # The hash as read before the finish, in case BullMQ deletes it then.
    early: JobSnapshot | None = None
    early_starts: int = -1  # The value of `starts` at the last read; -1 if there was none.
    is_overtaken: bool = False  # Without full counts: that read may know of a start that we do not.
    lineage: Lineage | None = None  # Kept once found, since the ancestors may go first.
    # Kept when `early` is dropped to save memory, because later errors must be masked with them.
    secrets: tuple[str, ...] | None = None
    progress: bytes | int | None = None  # As BullMQ sent it, or only its size.
    logs: str = ""  # Already redacted, as a JSON array.

    # While it has changes that are not stored: the first such event, and when that was read.
    unsaved_from: bytes = b""
    unsaved_since: float = 0
    has_row: bool = False  # It has been handed over for the table of unfinished jobs.
    size: int = 0  # Roughly the bytes of memory that it takes.

    @property
    def is_only_listed(self) -> bool:
        """Whether it is known only from a scan's list, and so may have finished long ago."""
        return not (self.since_ms or self.added_ms or self.has_row)

    @property
    def had_failed(self) -> bool:
        return self.retried_from == b"failed"

    @property
    def has_setbacks(self) -> bool:
        """Whether a run has ended without finishing the job."""
        if len(self.runs) == 1:
            return self.runs[0].outcome not in (None, "completed", "failed")
        return bool(self.runs)
