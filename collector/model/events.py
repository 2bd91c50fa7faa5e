"""A job's events as typed values. They say what happened, and nothing of where they were read."""

from typing import Literal

from msgspec import Struct

Kind = Literal[
    "added",
    "waiting",
    "delayed",
    "waiting-children",
    "active",
    "progress",
    "stalled",
    "completed",
    "failed",
    "retries-exhausted",
    "removed",
    "duplicated",
    "deduplicated",
    "debounced",
    "drained",
    "paused",
    "resumed",
    "cleaned",
    "other",
]


class Event(Struct, gc=False):
    kind: Kind
    job_id: bytes | None  # None for an event of the whole queue, such as `paused`.
    time_ms: int
    position: bytes = b""  # The source's own name for the event. The tracker only passes it on.
    previous: bytes | None = None  # The state that the job left, where BullMQ says so.
    name: bytes | None = None  # Of `added`.
    due_ms: int | None = None  # Of `delayed`.
    outcome: bytes | None = None  # The result of `completed`, or the reason of `failed`.
    attempts: int | None = None  # Of `retries-exhausted`.
    progress: bytes | None = None  # Of `progress`.
    # Of `deduplicated`, whose `job_id` is the job that was kept.
    deduplication_id: bytes | None = None
    dropped_id: bytes | None = None
    # Old versions fail a job that has stalled too often without sending `stalled` first.
    is_stall: bool = False

    @property
    def reopens_id(self) -> bool:
        """Whether it brings back the id of a finished job, by a manual retry or as a new job."""
        is_retry = self.kind == "waiting" and self.previous in (b"completed", b"failed")
        return is_retry or self.kind == "added"
