"""What the other threads tell the reader's thread, which alone may change streams and trackers."""

import time
from queue import SimpleQueue
from typing import NamedTuple

from collector.model.events import Event
from collector.model.queues import Queue
from collector.model.record import Gone, Scan
from collector.redaction.labels import original
from collector.tracking.job import State
from collector.tracking.stream import Poll, Stream

# The state of the jobs under each name of `Depths.counts`, those that run soonest first.
STATE_OF: dict[str, State] = {
    "active": "active",
    "waiting": "waiting",
    "paused": "waiting",
    "prioritized": "waiting",
    "delayed": "delayed",
    "waiting_children": "waiting-children",
}


class Listed(NamedTuple):
    id: bytes
    state: State
    due_ms: int | None


class QueueFound(NamedTuple):
    queue: Queue
    absent_at: int | None  # A time at which the queue did not exist yet.


class DiscoveryEnded(NamedTuple):
    queues: set[Queue]  # Every queue that exists.


class DepthsPolled(NamedTuple):
    queue: Queue
    poll: Poll | None  # None if the source did not answer.

    def apply(self, stream: Stream) -> None:
        stream.poll = poll = self.poll
        depths = poll.depths if poll else None
        if poll and depths and depths.stream:
            stream.exists = True
            stream.note_existed(poll.time_ms)
            if depths.stream.last_position == stream.last_id:
                if not depths.unfinished:
                    stream.note_quiet()
                if (
                    poll.time_ms > stream.read_to_ms
                ):  # Or the queue may have been resumed meanwhile.
                    stream.tracker.is_paused = depths.is_paused and not depths.counts.get("active")
            stream.needs_check |= stream.was_emptied(
                depths.stream.length, depths.stream.last_position
            )
            # A hash does not say when a retry or a promotion made its job ready, but the events do.
            # They are also timed by the source's clock, and not by a worker's.
            for job_id in depths.ready_since:
                if (job := stream.tracker.waiting.get(job_id)) and job.ready_ms:
                    depths.ready_since[job_id] = job.ready_ms
            for job_id in depths.active_since:
                if job := stream.tracker.running.get(job_id):
                    depths.active_since[job_id] = job.runs[-1].started_ms
        stream.series.note_depths(depths)


class JobsListed(NamedTuple):
    """Unfinished jobs that the file lacks, or has in another state.

    This and JobsGone are sent only once the reader has read every event up to their time.
    """

    queue: Queue
    time_ms: int
    jobs: list[Listed]

    def apply(self, stream: Stream) -> None:
        seen = Event("other", None, self.time_ms, stream.last_id)
        stream.is_empty = False
        for job_id, state, due_ms in self.jobs:
            job = stream.tracker.note_listed(job_id, state, due_ms, seen, time.monotonic())
            stream.to_save[job_id] = job


class JobsGone(NamedTuple):
    queue: Queue
    jobs: list[Gone]

    def apply(self, stream: Stream) -> None:
        for gone in self.jobs:
            job = stream.tracker.get(original(gone.id))
            if not job or job.seen_ms < gone.seen_at:
                stream.tracker.drop(original(gone.id))
                stream.gone.append(gone)


class ScanEnded(NamedTuple):
    queue: Queue
    scan: Scan

    def apply(self, stream: Stream) -> None:
        stream.scan = self.scan


Message = QueueFound | DiscoveryEnded | DepthsPolled | JobsListed | JobsGone | ScanEnded
Inbox = SimpleQueue[Message]
