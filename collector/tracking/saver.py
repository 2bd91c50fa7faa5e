"""Deciding when an unfinished job is stored, and handing such jobs to the writer."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice

from collector.core.clock import SECOND, now_ms
from collector.model.record import Batch
from collector.tracking import memory
from collector.tracking.job import Job
from collector.tracking.recorder import Recorder
from collector.tracking.stream import Stream

# A job is stored once it has been open this long, so that quick jobs cost the file nothing.
SAVE_AFTER_SECONDS = 2
SAVED_WITHIN_MS = (SAVE_AFTER_SECONDS + 1) * SECOND  # By then such a job has been handed over.
_MAX_DUE = 1000  # Of one stream at a time, so that live events do not wait behind them.
_BATCH_BYTES = 2 * 2**20

Deliver = Callable[[Batch], None]


class Saver:
    def __init__(
        self, recorder: Recorder, streams: Collection[Stream], deliver: Deliver, is_enabled: bool
    ) -> None:
        self._recorder = recorder
        self._streams = streams
        self._deliver = deliver
        self._is_enabled = is_enabled

    def mark_due(self, streams: Iterable[Stream]) -> None:
        """Mark the jobs that have gone unstored for long enough."""
        due_at = time.monotonic() - SAVE_AFTER_SECONDS
        for stream in streams if self._is_enabled else ():
            if stream.tracker.unsaved:
                stream.to_save |= {job.id: job for job in islice(_due(stream, due_at), _MAX_DUE)}

    def mark_all_if_full(self, streams: Iterable[Stream]) -> None:
        for stream in streams if self._is_enabled and self._is_full() else ():
            stream.to_save |= stream.tracker.unsaved

    def save_marked(self, stream: Stream) -> None:
        jobs, stream.to_save = stream.to_save, {}
        self._save(stream, jobs.values())

    def save_forgotten(self, stream: Stream) -> None:
        jobs, stream.forgotten = stream.forgotten, []
        if self._is_enabled:
            self._send(stream, jobs)

    def save_all(self, stream: Stream) -> None:
        jobs = stream.tracker.unsaved.values()
        self._save(stream, [job for job in jobs if not job.is_only_listed])

    def make_room(self) -> None:
        """When memory is full, store the jobs that have been read, so that they can be dropped."""
        if not self._is_full():
            return
        for stream in self._streams:
            jobs = stream.tracker.unsaved.values()
            self._save(stream, [job for job in jobs if job.early_starts >= 0])
        trackers = [stream.tracker for stream in self._streams]
        memory.make_room(trackers, now_ms(), jobs_are_stored=self._is_enabled)

    def _is_full(self) -> bool:
        return sum(stream.tracker.size for stream in self._streams) > memory.BUDGET_BYTES

    def _save(self, stream: Stream, jobs: Collection[Job]) -> None:
        if not jobs or not self._is_enabled:
            return
        tracker = stream.tracker
        # An earlier job with the same id must reach the file first.
        pending = {fate.job.id for fate in stream.fates if fate.job}
        ready = [
            job
            for job in jobs
            if job.id in tracker.unsaved and tracker.holds(job) and job.id not in pending
        ]
        for job in ready:
            del tracker.unsaved[job.id]
        self._send(stream, ready)

    def _send(self, stream: Stream, jobs: list[Job]) -> None:
        batch, size = Batch(), 0
        for job in jobs:
            job.has_row = True
            batch.changes.append(row := self._recorder.unfinished(stream.queue.label, job))
            size += row.size
            if size > _BATCH_BYTES or job is jobs[-1]:
                self._deliver(batch)
                batch, size = Batch(), 0


def _due(stream: Stream, due_at: float) -> Iterator[Job]:
    """In a backlog a job must also be old by its events' times, or slow reading would store it."""
    due_ms = stream.read_to_ms - SAVE_AFTER_SECONDS * SECOND
    for job in stream.tracker.unsaved.values():
        if job.unsaved_since > due_at or (stream.is_behind and job.first_seen_ms > due_ms):
            return
        yield job
