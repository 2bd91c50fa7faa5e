"""The bounded hand-over from the live reader to the writer."""

import math
import threading
import time
import zlib
from collections import deque
from dataclasses import dataclass, field

from collector.model.packing import pack, unpack
from collector.model.record import Batch, Gap, Record

MAX_BYTES = 16 * 2**20
# The reader waits for room for as long as the writer makes progress, and this long without any.
STALL_SECONDS = 5
# A write has a cost of its own and makes a segment of the index, so a flood gets few large ones.
_REST_SECONDS = 0.1
_OBJECT_BYTES = 1000  # What unpacking adds to a job's size.


@dataclass
class PackedBatch:
    """Batches that commit together. Their jobs are packed, to be small and quick to send."""

    jobs: deque[tuple[bytes, bool]] = field(default_factory=deque)  # Each with: is compressed.
    rest: Batch = field(default_factory=Batch)
    gaps: dict[tuple[str, str], Gap] = field(default_factory=dict)
    finishes: int = 0
    counted: int = 0  # The finishes that count toward the buffer's capacity.
    unpacked_size: int = 0
    was_crowded: bool = False  # The buffer was, when the writer took this batch.

    def unpack(self) -> Batch:
        self.rest.gaps = list(self.gaps.values())
        while self.jobs:
            jobs, is_compressed = self.jobs.popleft()
            unpack(zlib.decompress(jobs) if is_compressed else jobs, self.rest)
        return self.rest


class Buffer:
    """Batches leave in order and whole, so cursors never get ahead of their records."""

    def __init__(
        self, capacity: int, batch_size: int, flush_seconds: float, max_bytes: int = MAX_BYTES
    ) -> None:
        self._max_bytes = max_bytes
        self._capacity = capacity
        self._batch_size = min(batch_size, capacity)
        self._flush_seconds = flush_seconds
        self._changed = threading.Condition()
        self._waiting: deque[PackedBatch] = deque()
        self._bytes = self._counted = 0
        self._due_at, self._rested_at = math.inf, 0.0
        self._progress_at = time.monotonic()
        self.may_drop = True  # False where the source keeps its events for as long as we wait.
        self._dropping = False
        self._closed = False

    def __len__(self) -> int:
        """The finishes that count toward the capacity."""
        return self._counted

    @property
    def is_crowded(self) -> bool:
        """Whether work that can wait should leave the writer to the live reader."""
        return 2 * len(self) >= self._capacity or 4 * self._bytes >= self._max_bytes

    def put(self, batch: Batch) -> bool:
        """Hand over a batch. False if it found no room, so that its jobs became gaps."""
        items = max(len(batch.records), len(batch.changes)) + len(batch.attempts)
        jobs = pack(batch) if items else b""
        unpacked_size = len(jobs) + items * _OBJECT_BYTES
        # Workers can clear a stored backlog faster than we write it, and the stream is short. If
        # BullMQ has removed the jobs too, no repair could help, so only their bytes limit them.
        stored = sum(type(job) is Record and job.finished_on is None for job in batch.changes)
        count = len(batch.records) - stored
        if is_compressed := stored > count and self.is_crowded:
            jobs = zlib.compress(jobs, 1)
        with self._changed:
            self._wait_for_room(count, len(jobs))
            last, gaps = self._last(), batch.gaps
            if not (has_room := self._has_room(count, len(jobs))):
                self._dropping = True
                gaps = gaps + batch.gaps_if_lost("dropped")
                left_out = (job for job in batch.changes if not isinstance(job, Record))
                last.rest.left_out |= {job.queue: job.seen_at for job in left_out}
            elif jobs:
                last.jobs.append((jobs, is_compressed))
                last.finishes += len(batch.records)
                last.counted += count
                last.unpacked_size += unpacked_size
                self._bytes += len(jobs)
                self._counted += count
            # While the writer is away, each queue's gaps become one, so that they stay bounded.
            for gap in gaps:
                earlier = last.gaps.get((gap.queue, gap.reason))
                last.gaps[gap.queue, gap.reason] = earlier.joined(gap) if earlier else gap
            last.rest.cursors |= batch.cursors
            last.rest.scans |= batch.scans
            last.rest.added.update(batch.added)
            last.rest.checkpoint = batch.checkpoint or last.rest.checkpoint
            last.rest.first_start = last.rest.first_start or batch.first_start
            if (due_at := self._due_time()) < self._due_at:
                self._due_at = due_at
                self._changed.notify_all()
        return has_room

    def take(self, timeout: float) -> PackedBatch | None:
        """What waits, once it is enough or old enough; None if that takes longer."""
        self.note_progress()  # A writer that asks for work is not stalled.
        end = time.monotonic() + timeout
        with self._changed:
            while not (self._waiting and (self._closed or self._due_at <= time.monotonic())):
                if self._closed or time.monotonic() >= end:
                    return None
                self._changed.wait(min(end, self._due_at) - time.monotonic())
            taken = self._waiting.popleft()
            taken.was_crowded = self.is_crowded
            self._bytes -= sum(len(jobs) for jobs, _ in taken.jobs)
            self._counted -= taken.counted
            self._due_at, self._dropping = 0 if self._waiting else math.inf, False
            self._rested_at = time.monotonic() + min(_REST_SECONDS, self._flush_seconds)
            self.note_progress()
            self._changed.notify_all()
            return taken

    def note_progress(self) -> None:
        self._progress_at = time.monotonic()

    def close(self) -> None:
        """Nothing more will be put: what waits is due at once."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    @property
    def is_closed(self) -> bool:
        return self._closed

    def _last(self) -> PackedBatch:
        """The batch to add to. Its size is bounded, because the writer unpacks a batch whole."""
        if not self._waiting or 3 * self._waiting[-1].unpacked_size >= self._max_bytes:
            self._waiting.append(PackedBatch())
        return self._waiting[-1]

    def _due_time(self) -> float:
        first = self._waiting[0]
        if first.finishes >= self._batch_size or 6 * first.unpacked_size >= self._max_bytes:
            return 0 if self.is_crowded or len(self._waiting) > 1 else self._rested_at
        return time.monotonic() + self._flush_seconds

    def _has_room(self, count: int, size: int) -> bool:
        # Finishes that wait behind a stored backlog must not stop the reader until that is written.
        capacity = self._capacity + sum(each.finishes - each.counted for each in self._waiting)
        fits = len(self) + count <= capacity and self._bytes + size <= self._max_bytes
        return fits or not size or not self._bytes

    def _wait_for_room(self, count: int, size: int) -> None:
        while not self._dropping and not self._has_room(count, size):
            left = self._progress_at + STALL_SECONDS - time.monotonic() if self.may_drop else 1
            if left <= 0:
                return
            self._due_at = 0
            self._changed.notify_all()
            self._changed.wait(left)
