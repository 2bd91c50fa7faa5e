"""What the other threads tell the reader's thread, which alone may change streams and trackers."""

from queue import SimpleQueue
from typing import NamedTuple

from collector.model.queues import Queue
from collector.model.record import Gone, Scan
from collector.tracking.job import State
from collector.tracking.stream import Poll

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


class JobsListed(NamedTuple):
    """Unfinished jobs that the file lacks, or has in another state.

    This and JobsGone are sent only once the reader has read every event up to their time.
    """

    queue: Queue
    time_ms: int
    jobs: list[Listed]


class JobsGone(NamedTuple):
    queue: Queue
    jobs: list[Gone]


class ScanEnded(NamedTuple):
    queue: Queue
    scan: Scan


Message = QueueFound | DiscoveryEnded | DepthsPolled | JobsListed | JobsGone | ScanEnded
Inbox = SimpleQueue[Message]
