"""Which streams are followed: those known from before, those listed, and those that are found."""

import logging

from collector.core.settings import Settings
from collector.model.record import Cursor, Unfinished
from collector.sources.redis.discovery import MAX_QUEUES
from collector.sources.redis.follow.stream import Stream
from collector.sources.redis.keys import Queue, QueueNames
from collector.sources.redis.streams import id_ms, id_order
from collector.tracking.messages import QueueFound
from collector.tracking.series import QueueMetrics

log = logging.getLogger(__name__)


class Registry:
    def __init__(
        self,
        settings: Settings,
        names: QueueNames,
        metrics: QueueMetrics,
        saved: list[Cursor],
        stored_jobs: list[Unfinished],
    ) -> None:
        self.streams: dict[Queue, Stream] = {}
        self._start_id = settings.workload_metrics_start_id
        self._names = names
        self._metrics = metrics
        self._saved = {cursor.key: cursor for cursor in saved}
        self._listed = names.listed()
        self._stored_jobs: dict[str, list[Unfinished]] = {}
        for job in stored_jobs:
            self._stored_jobs.setdefault(job.queue, []).append(job)

    def known_queues(self) -> list[Queue]:
        """The queues to follow at once, without waiting for discovery."""
        cursors = (cursor for cursor in self._saved.values() if cursor.vanished_at is None)
        saved = (self._names.from_key(f"{cursor.prefix}:{cursor.name}") for cursor in cursors)
        return list(filter(self._names.wants, [*filter(None, saved), *(self._listed or ())]))

    def add(self, found: QueueFound, start_ms: int, first_start_ms: int) -> Stream | None:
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
        stream = self.streams[found.queue] = self._open(found, start_ms, first_start_ms)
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
        self._metrics.remove(stream.queue.label, for_good=self._listed is None)
        if self._listed is not None:
            return False
        del self.streams[stream.queue]
        stream.move(vanished_at=now)
        self._saved[stream.cursor.key] = stream.cursor
        if len(self._saved) > MAX_QUEUES:
            del self._saved[next(iter(self._saved))]
        return True

    def _open(self, found: QueueFound, start_ms: int, first_start_ms: int) -> Stream:
        queue = found.queue
        key = queue.events.decode()
        floor_ms = found.absent_at or first_start_ms
        if cursor := self._saved.pop(key, None):
            floor_ms = max(floor_ms, cursor.vanished_at or 0)
            cursor = cursor._replace(queue=queue.label, vanished_at=None)
        else:
            start = self._start_id
            last_id = "{}-{}".format(*((start_ms, 0) if start == "$" else id_order(start.encode())))
            since = id_ms(last_id.encode()) or floor_ms
            position = 0 if found.absent_at else None
            cursor = Cursor(
                key, queue.prefix, queue.name, queue.label, since, last_id, False, position
            )._replace(id_counter=0)  # Right for a new queue. For an old one it is read at once.
        floor_ms = max(floor_ms, id_ms(cursor.last_id.encode()))
        stream = Stream(queue, self._metrics.series(queue.label), cursor, floor_ms)
        stream.stored_jobs = self._stored_jobs.pop(queue.label, [])
        stream.read_to_ms = max(cursor.id_counter_ms, cursor.recorded_since)
        stream.counted_to_ms = id_ms(stream.last_id)
        return stream
