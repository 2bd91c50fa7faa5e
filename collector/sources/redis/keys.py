"""BullMQ's key and field names, and the names that Hoofprint gives to queues."""

import re
from dataclasses import dataclass
from functools import cached_property

from collector.core.settings import Settings, glob_matcher
from collector.model.record import COMPLETED, FAILED
from collector.model.snapshot import whole_number
from collector.redaction.privacy import label

EVENTS = "events"
META = "meta"
LIMITER = "limiter"  # Exists while a rate limiter counts jobs, or holds them back.
LOGS = b":logs"  # After a job's key.
ID = "id"  # The counter behind job ids, which legacy Bull keeps too.
# A job's states, by the key that lists the jobs in each.
LISTS = {"waiting": "wait", "active": "active", "paused": "paused"}
SORTED_SETS = {
    "prioritized": "prioritized",
    "waiting_children": "waiting-children",
    "delayed": "delayed",
    "completed": "completed",
    "failed": "failed",
}
FINISHED_SETS = {COMPLETED: "completed", FAILED: "failed"}
PRIORITY_STEP = 2**32  # A prioritized job's score is its priority times this, plus a counter.
DUE_TIME_STEP = 2**12  # A delayed job's score is its due time times this, plus a counter.
V4_MARKER = b"0:"  # Starts the entries that BullMQ 4 keeps in `wait` which are not jobs.

META_PAUSED = "paused"
META_MAX_EVENTS = "opts.maxLenEvents"
DEFAULT_MAX_EVENTS = 10_000

# The fields of a job's hash, by our name for each.
JOB_FIELDS = {
    "name": b"name",
    "data": b"data",
    "opts": b"opts",
    "created_at": b"timestamp",
    "processed_on": b"processedOn",
    "finished_on": b"finishedOn",
    "attempts": b"atm",
    "starts": b"ats",
    "v4_attempts": b"attemptsMade",
    "failed_reason": b"failedReason",
    "stacktrace": b"stacktrace",
    "stalls": b"stc",
    "old_stalls": b"stalledCounter",
    "worker": b"pb",
    "scheduler": b"rjk",
    "parent": b"parent",
    "result": b"returnvalue",
    "progress": b"progress",
}


@dataclass(frozen=True)
class Queue:
    prefix: str
    name: str
    label: str  # What rows, metrics and filters call it.

    @cached_property
    def base(self) -> bytes:
        """Followed by a job id, this is the key of that job's hash."""
        return f"{self.prefix}:{self.name}:".encode()

    @cached_property
    def events(self) -> bytes:
        return self.key(EVENTS)

    def key(self, suffix: str) -> bytes:
        return self.base + suffix.encode()


class QueueNames:
    """Translates between keys and queue labels, and knows which queues are wanted."""

    def __init__(self, settings: Settings, first_prefix: str | None = None) -> None:
        self._first_prefix = first_prefix or settings.queue_prefix[0]
        self.prefixes = settings.queue_prefix
        # One prefix may begin another, so the longest is tried first.
        self._longest_first = sorted({*self.prefixes, self._first_prefix}, key=len, reverse=True)
        self._include = settings.queue_include
        self._includes = glob_matcher(settings.queue_include or ("*",))
        self._excludes = glob_matcher(settings.queue_exclude)

    def from_key(self, queue_key: str) -> Queue | None:
        """The queue `<prefix>:<name>`, if its prefix is known."""
        for prefix in self._longest_first:
            if queue_key.startswith(f"{prefix}:"):
                name = queue_key[len(prefix) + 1 :]
                bare = prefix == self._first_prefix and not self._has_other_prefix(name)
                return Queue(prefix, name, name if bare else queue_key)
        return None

    def from_stream_key(self, key: bytes) -> Queue | None:
        text = label(key)
        if text.encode() != key or not text.endswith(f":{EVENTS}"):
            return None
        return self.from_key(text.removesuffix(f":{EVENTS}"))

    def from_label(self, queue: str) -> Queue:
        spelled_out = self.from_key(queue)
        if spelled_out and spelled_out.label == queue:
            return spelled_out
        return Queue(self._first_prefix, queue, queue)

    def label_of(self, queue_key: str) -> str:
        queue = self.from_key(queue_key)
        return queue.label if queue else queue_key

    def wants(self, queue: Queue) -> bool:
        named = self._includes(queue.label) and not self._excludes(queue.label)
        return named and queue.prefix in self.prefixes

    def listed(self) -> list[Queue] | None:
        """The wanted queues if QUEUE_INCLUDE names them all, so that none need be searched for."""
        if not self._include or any("*" in name or "?" in name for name in self._include):
            return None
        return [queue for queue in map(self.from_label, self._include) if self.wants(queue)]

    def _has_other_prefix(self, name: str) -> bool:
        others = (prefix for prefix in self.prefixes if prefix != self._first_prefix)
        return any(name.startswith(f"{prefix}:") for prefix in others)


def stream_pattern(prefixes: tuple[str, ...]) -> str:
    """One SCAN pattern for the event streams under all of these prefixes, and maybe more."""
    if len(prefixes) != 1:
        return f"*:{EVENTS}"
    return re.sub(r"([*?\[\]\\])", r"\\\1", prefixes[0]) + f":*:{EVENTS}"


def max_events(raw: bytes | None) -> int:
    """The length to which BullMQ trims a stream, from its field in `meta`. It may be 0."""
    limit = whole_number(raw)
    return DEFAULT_MAX_EVENTS if limit is None else limit
