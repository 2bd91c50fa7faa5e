"""What the history stores: finishes, unfinished jobs, failed attempts, gaps and cursors.

All job text here is already redacted and cut. Text that is not known is empty.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

COMPLETED = "Completed"
FAILED = "Failed"
STATES = (COMPLETED, FAILED)
PAYLOAD_KEPT = ("full", "cut")  # The values of `payload` for which there is one to search.
OTHER_NAME = "__other__"
OTHER_ERRORS = "other"

Payload = Literal["full", "cut", "skipped", "missed"]
Origin = Literal["stream", "repair", "backfill", "import"]
GapReason = Literal["trimmed", "reset", "dropped", "write_failed", "file_lost"]
MAX_RUNS = 100
GAP_REASONS = get_args(GapReason)
OpenStatus = Literal["waiting", "delayed", "retrying", "active", "waiting-children"]
EndedStatus = Literal["removed", "deduplicated", "vanished"]  # Such a job will never finish.
OPEN_STATUSES: tuple[str, ...] = get_args(OpenStatus)
ENDED_STATUSES: tuple[str, ...] = get_args(EndedStatus)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def storable(text: str) -> str:
    """Text as rows hold it: NUL ends a string in SQLite, and a lone surrogate is not UTF-8."""
    return _UNSTORABLE.sub("\ufffd", text)


class _Item(Struct, array_like=True, tag=True, gc=False):
    """A part of a batch, which goes to the writer as its type's name and its values."""


class _Details(_Item, kw_only=True):
    name: str = ""
    created_at: int = 0
    stalls: int = 0
    last_error: str = ""
    payload: Payload = "missed"
    data: str = ""
    opts: str = ""
    result: str = ""  # Only a finish has one.
    stacktrace: str = "[]"
    runs: str = "[]"  # JSON arrays of [ready_at, started_at, ended_at, outcome, worker, error].
    logs: str = ""  # A JSON array of lines.
    progress: str = ""
    trace_id: str = ""
    otel_trace_id: str = ""  # From the trace context that bullmq-otel puts in the options.
    execution_depth: int = 0
    parent_queue: str = ""
    parent_id: str = ""
    root_queue: str = ""
    root_id: str = ""
    worker: str = ""
    scheduler_id: str = ""
    # The id of the job's `added` event, if that was seen. It tells apart jobs that share an id.
    added_event: str | None = None
    # Whether the payload or the options hold secrets. None if the job's hash was not read.
    has_secrets: bool | None = None
    starts: int | None = None  # In the job's whole life. None if the earlier ones are unknown.


class JobFields(_Details):
    """What a finish and an unfinished job have in common."""

    queue: str
    id: str

    @property
    def size(self) -> int:
        """Roughly the memory that it takes."""
        # One character beyond Latin-1 doubles a string, and writing it adds a copy in UTF-8.
        size = (
            800
            + len(self.data) * (1 if self.data.isascii() else 3)
            + len(self.opts)
            + len(self.result)
            + len(self.stacktrace)
        )
        return size + len(self.runs) + len(self.logs) + len(self.progress)


class Record(JobFields):
    """One finish."""

    state: str
    finished_at: int
    source: Origin = "stream"
    duration_ms: int | None = None
    wait_ms: int | None = None
    attempts: int = 1
    unknown_runs: int = 0  # Those that may or may not have thrown. `attempts` may lack them.
    # A job that was added as this one finished. If it was dropped for this one, that is undone.
    successor_id: str = ""
    stream_id: str | None = None
    finished_on: int | None = None
    # Whether a run threw. None leaves that to be told from the error and the attempts.
    has_thrown: bool | None = None
    # When `last_error` was thrown. None is at the finish, and 0 is at an unknown, earlier time.
    thrown_at: int | None = None
    # For a failure that is also to be stored as an attempt: its stack, or "" if it left none.
    final_stack: str | None = None

    @property
    def is_errored(self) -> bool:
        has_thrown = self.attempts > 1 if self.has_thrown is None else self.has_thrown
        return has_thrown or bool(self.last_error) or self.state == FAILED


class Unfinished(JobFields, kw_only=True):
    """A job with no finish. What is left unknown here is taken from its stored row."""

    status: OpenStatus | EndedStatus
    status_since: int
    seen_at: int  # The time at which the status was last known to hold.
    seen_event: str = "0-0"  # The last event that this accounts for.
    due_at: int | None = None
    attempts: int = 0  # Those that have failed.
    max_attempts: int | None = None
    has_custom_id: bool = False
    error_group: str = ""
    # For a deduplicated job. Further ones with the same kept job and key join its row.
    deduplication_id: str = ""
    kept_id: str = ""
    count: int = 1
    dropped_ids: str = ""  # A JSON array of the newest of them.


class Gone(_Item):
    """The source no longer had this job as unfinished at that time, though no event said so."""

    queue: str
    id: str
    seen_at: int
    has_vanished: bool  # Otherwise it finished in a gap, or its queue is no longer followed.


# A finish is also a change if its job may have a row among the unfinished ones.
Change = Unfinished | Gone | Record


class Attempt(_Item):
    """A run that threw or stalled."""

    queue: str
    id: str
    name: str
    created_at: int  # The job's.
    trace_id: str
    attempt: int
    outcome: Literal["retried", "failed", "stalled"]
    started_at: int | None
    ended_at: int
    worker: str
    error: str
    stack: str
    event_id: str | None = None  # Of the event that ended the run, if that is known and no finish.
    whole_stack: str = ""  # Not stored. The group is read from it, since `stack` may be cut.


class Scan(NamedTuple):
    """The end of one comparison of a queue's unfinished jobs with the source."""

    started_at: int
    was_refused: bool = False
    is_whole: bool = True  # False if the table had no room for all the jobs.


class Gap(NamedTuple):
    """A span of one queue in which finishes may be missing."""

    queue: str
    from_ms: int
    to_ms: int
    reason: GapReason
    events_lost: int | None
    jobs_lost: int | None = None  # Known where we lost them ourselves. Attempts are not jobs.

    def joined(self, other: "Gap") -> "Gap":
        lost = (
            None if ours is None or theirs is None else ours + theirs
            for ours, theirs in zip(self[-2:], other[-2:], strict=True)
        )
        from_ms, to_ms = min(self.from_ms, other.from_ms), max(self.to_ms, other.to_ms)
        return Gap(self.queue, from_ms, to_ms, self.reason, *lost)


class Repair(NamedTuple):
    """A batch's finishes are those of one state that a gap lacked between these times."""

    gap_id: int
    state: str
    from_ms: int
    to_ms: int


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
    # The oldest event whose effect on an unfinished job is not stored. A restart reads from it.
    replay_from: str | None = None
    vanished_at: int | None = None
    # BullMQ's count of added jobs, at a time up to which each of them has reached the file.
    id_counter: int | None = None
    id_counter_ms: int = 0
    bookmark: str | None = None  # Whatever else the source needs to go on. Only it can read this.


@dataclass(slots=True)
class Batch:
    """What commits together."""

    records: list[Record] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    cursors: dict[str, Cursor] = field(default_factory=dict)
    first_start: int | None = None
    changes: list[Change] = field(default_factory=list)  # In the order in which they happened.
    attempts: list[Attempt] = field(default_factory=list)
    scans: dict[str, Scan] = field(default_factory=dict)  # By queue.
    # By queue, the last time that an unfinished job could not be stored.
    left_out: dict[str, int] = field(default_factory=dict)
    added: Counter[tuple[str, int]] = field(default_factory=Counter)  # Jobs, by queue and minute.
    repair: Repair | None = None
    checkpoint: int | None = None  # Once this is stored, the source may forget all before it.

    def gaps_if_lost(self, reason: GapReason) -> list[Gap]:
        """The gaps that losing this leaves, one per queue. Open jobs can be read again."""
        unfinished = (job for job in self.changes if type(job) is Unfinished)
        gaps: dict[str, Gap] = {}
        for queue, time_ms, jobs in (
            *((record.queue, record.finished_at, 1) for record in self.records),
            *((attempt.queue, attempt.ended_at, 0) for attempt in self.attempts),
            *((job.queue, job.seen_at, 1) for job in unfinished if job.status in ENDED_STATUSES),
        ):
            gap = Gap(queue, time_ms, time_ms, reason, 1, jobs)
            gaps[queue] = gaps[queue].joined(gap) if queue in gaps else gap
        return list(gaps.values())
