"""What BullMQ's record of a job says, and where the job stands in its flow."""

import functools
import json
import re
from typing import Any, NamedTuple, final

import orjson
from msgspec import Struct

Raw = bytes | int | None  # A value that is too large to fetch is its size.

# W3C Trace Context: a version, the trace's id, which is never all zeros, and the span's id.
_TRACEPARENT = re.compile(r"\b[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-")
_SCHEDULED_ID = re.compile(r"repeat:(.+):[0-9]+", re.DOTALL)


class Oversize(bytes):
    """The head of a string that was too large to keep, or came after the reply's budget."""

    size: int


@final
class JobSnapshot(Struct, frozen=True, gc=False):
    """A job's fields at one moment, as BullMQ writes them into a hash in Redis."""

    name: bytes | None = None
    data: Raw = None
    opts: bytes | None = None
    created_at: bytes | None = None
    processed_on: bytes | None = None
    finished_on: bytes | None = None
    attempts: bytes | None = None
    starts: bytes | None = None
    v4_attempts: bytes | None = None
    failed_reason: bytes | None = None
    stacktrace: Raw = None
    stalls: bytes | None = None
    old_stalls: bytes | None = None
    worker: bytes | None = None
    scheduler: bytes | None = None
    parent: bytes | None = None
    result: Raw = None
    progress: Raw = None
    is_running: bool = False  # A worker was still on its latest start. False if that is not known.

    @property
    def size(self) -> int:
        size = len(self.opts or b"") + len(self.failed_reason or b"")
        for value in (self.data, self.stacktrace):
            size += len(value) if isinstance(value, bytes) else 0
        return size

    @property
    def has_custom_id(self) -> bool:
        """Such an id may look like one of BullMQ's own, as "0042" does."""
        return (self.opts or b"").find(b'"jobId"') >= 0  # For bytes, `in` is five times as slow.

    @property
    def start_count(self) -> int:
        return whole_number(self.starts or self.v4_attempts) or 0

    @property
    def has_finished(self) -> bool:
        """Whether its last run was a finish. A manual retry deletes both times of that run."""
        return bool(self.finished_on) or (not self.processed_on and self.start_count > 0)

    @property
    def max_attempts(self) -> int | None:
        return max(1, self._whole_option("attempts")) if self.opts else None

    @property
    def may_retry(self) -> bool:
        return self._whole_option("attempts") > 1

    @property
    def ready_since(self) -> int:
        """Since when a waiting job has been ready, as far as its hash tells; 0 if it does not."""
        created_at = whole_number(self.created_at)
        due_at = created_at + self._whole_option("delay") if created_at else 0
        return whole_number(self.processed_on) or due_at

    @property
    def otel_trace_id(self) -> str:
        """The trace that added the job. bullmq-otel writes its `traceparent` into `tm`."""
        match = _TRACEPARENT.search(str(self.option("tm") or self.option("telemetry")))
        return match[1] if match else ""

    @property
    def has_only_bare_throws(self) -> bool:
        """For a job that was retried: whether it threw no Error, which leaves no trace here."""
        return bool(self.attempts) and not self.failed_reason and self.stacktrace in (None, b"[]")

    @property
    def stacks(self) -> list[Any]:
        """Not redacted, and oldest first."""
        return _parse_stacks(self.stacktrace) if isinstance(self.stacktrace, bytes) else []

    def _whole_option(self, name: str) -> int:
        return whole_number(str(self.option(name)).encode()) or 0

    def option(self, name: str) -> Any:
        opts = _parse(self.opts)
        return opts.get(name) if isinstance(opts, dict) else None

    def parent_link(self) -> tuple[str, str] | None:
        """The parent's queue key and id. `parentKey` cannot be split: both may hold colons."""
        match _parse(self.parent) if self.parent else None:
            case {"queueKey": str(queue_key), "id": str(job_id) | int(job_id)}:
                return queue_key, str(job_id)
        return None


class Lineage(NamedTuple):
    """The place in its flow of a job that has a parent."""

    parent_queue: str
    parent_id: str
    root_queue: str
    root_id: str
    depth: int
    trace_id: str  # From the nearest ancestor with a trace key, if any.


def raw(value: Raw) -> Raw:
    """A value that the connection had to cut short becomes its size."""
    return value.size if type(value) is Oversize else value


def scheduler_of(job_id: str) -> str:
    match = job_id.startswith("repeat:") and _SCHEDULED_ID.fullmatch(job_id)
    return match[1] if match else ""


def whole_number(raw: bytes | None) -> int | None:
    """A count or time from a hash or an event; None if it is absent or absurd."""
    if not raw:
        return None
    if len(raw) < 16 and raw.isdigit():
        return int(raw)
    try:
        number = int(float(raw))
    except (ValueError, OverflowError):
        return None
    return number if 0 <= number < 2**53 else None


@functools.lru_cache(maxsize=1)  # One job's are asked for several times in a row, and may be many.
def _parse_stacks(text: bytes) -> list[Any]:
    try:  # Not orjson, which refuses the halves of surrogate pairs that stacks may hold.
        stacks = json.loads(text.decode(errors="replace"), strict=False)
    except (ValueError, RecursionError):
        return []
    return stacks if isinstance(stacks, list) else []


def _parse(text: bytes | None) -> Any:
    try:
        return orjson.loads(text or b"null")
    except orjson.JSONDecodeError:
        return None
