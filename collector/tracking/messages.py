"""What the other threads tell the reader's thread, which alone may change streams and trackers."""

from queue import SimpleQueue
from typing import NamedTuple

from collector.model.record import Gone, Scan
from collector.sources.redis.keys import Queue
from collector.sources.redis.listing import Listed
from collector.tracking.status import Poll


class QueueFound(NamedTuple):
    queue: Queue
    absent_at: int | None  # A time at which the queue did not exist yet.


class DiscoveryEnded(NamedTuple):
    queues: set[Queue]  # Every queue that exists.


class DepthsPolled(NamedTuple):
    queue: Queue
    poll: Poll | None  # None if Redis did not answer.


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
