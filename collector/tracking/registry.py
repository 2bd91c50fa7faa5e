"""Which streams are followed: those known from before, those listed, and those that are found."""

import logging
from collections.abc import Callable

from collector.model.queues import MAX_QUEUES, Queue, QueueNames
from collector.model.record import Cursor, Unfinished
from collector.tracking.messages import QueueFound
from collector.tracking.series import QueueMetrics, QueueSeries
from collector.tracking.stream import Stream

log = logging.getLogger(__name__)

Follow = Callable[[QueueFound, Cursor | None, QueueSeries], Stream]


class Registry:
    def __init__(
        self,
        names: QueueNames,
        metrics: QueueMetrics,
        saved: list[Cursor],
        stored_jobs: list[Unfinished],
    ) -> None:
        self.streams: dict[Queue, Stream] = {}
        self._names = names
        self.metrics = metrics
        self._saved = {(cursor.prefix, cursor.name): cursor for cursor in saved}
        self._listed = names.listed()
        self._stored_jobs: dict[str, list[Unfinished]] = {}
        for job in stored_jobs:
            self._stored_jobs.setdefault(job.queue, []).append(job)

    def known_queues(self) -> list[Queue]:
        """The queues to follow at once, without waiting for discovery."""
        cursors = (cursor for cursor in self._saved.values() if cursor.vanished_at is None)
        saved = (self._names.from_key(f"{cursor.prefix}:{cursor.name}") for cursor in cursors)
        return list(filter(self._names.wants, [*filter(None, saved), *(self._listed or ())]))

    def add(self, found: QueueFound, follow: Follow) -> Stream | None:
        """The queue's stream, if it is to be followed from now on."""
        if found.queue in self.streams:
            return None
        if len(self.streams) >= MAX_QUEUES:
            log.warning(
                "Not following %r: the limit is %d queues. Share them among collectors "
                "with QUEUE_INCLUDE.",
                *(found.queue.label, MAX_QUEUES),
            )
            return None
        queue = found.queue
        saved = self._saved.pop(queue[:2], None)
        stream = self.streams[queue] = follow(found, saved, self.metrics.series(queue.label))
        stream.move(queue=queue.label, vanished_at=None)
        stream.stored_jobs = self._stored_jobs.pop(queue.label, [])
        log.debug("Following %r from %s", found.queue.label, stream.cursor.last_id)
        return stream

    def mark_missing(self, existing: set[Queue]) -> None:
        """Have the streams checked that discovery no longer sees."""
        for queue, stream in self.streams.items():
            # A listed queue that was never seen, or is known to be gone, needs no check.
            was_there = stream.cursor.anchored or stream.exists
            if queue not in existing and (was_there or self._listed is None):
                stream.needs_check = stream.maybe_vanished = True

    def retire(self, stream: Stream, now: int) -> bool:
        """Stop following a stream that is gone, unless its queue is listed by name."""
        stream.exists = False
        self.metrics.remove(stream.queue.label, for_good=self._listed is None)
        if self._listed is not None:
            return False
        del self.streams[stream.queue]
        stream.move(vanished_at=now)
        self._saved[stream.queue[:2]] = stream.cursor
        if len(self._saved) > MAX_QUEUES:
            del self._saved[next(iter(self._saved))]
        return True
