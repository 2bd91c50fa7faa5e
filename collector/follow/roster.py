"""Which streams are followed: those known from before, those listed, and those that are found."""

import logging
import threading
from collections.abc import Iterator
from queue import SimpleQueue
from typing import NamedTuple

from collector.bullmq.discovery import MAX_QUEUES, find_queues
from collector.bullmq.keys import Queue, QueueNames
from collector.bullmq.streams import id_ms, id_order
from collector.follow.stream import Stream
from collector.history.record import Cursor
from collector.metrics.queues import QueueMetrics
from collector.redis_io.client import Redis
from collector.redis_io.wire import RedisDown
from collector.settings import Settings

log = logging.getLogger(__name__)


class _Found(NamedTuple):
    queue: Queue
    absent_at: int | None  # A time at which it did not exist yet.


class Roster:
    """`discover` runs in a thread of its own. The rest belongs to the follower's."""

    def __init__(
        self, settings: Settings, names: QueueNames, metrics: QueueMetrics, saved: list[Cursor]
    ) -> None:
        self.streams: dict[Queue, Stream] = {}
        self._settings = settings
        self._names = names
        self._metrics = metrics
        self._saved = {cursor.key: cursor for cursor in saved}
        self._listed = names.listed()
        self._news: SimpleQueue[_Found | set[Queue]] = SimpleQueue()
        known = (names.from_key(f"{c.prefix}:{c.name}") for c in saved if c.vanished_at is None)
        for queue in [*filter(None, known), *(self._listed or ())]:
            if names.wants(queue):
                self._news.put(_Found(queue, None))

    def discover(self, redis: Redis, stop: threading.Event) -> None:
        absent_at = None
        present: set[Queue] = set()
        while not stop.is_set():
            pause = self._settings.workload_metrics_poll_seconds
            found: set[Queue] = set()
            try:
                started = redis.now_ms()
                for queue in find_queues(redis, self._names, stop.wait):
                    found.add(queue)
                    self._news.put(_Found(queue, None if queue in present else absent_at))
                if not found and absent_at is None:
                    log.info("No queues yet. `hoofprint check` looks under other prefixes too.")
                if not stop.is_set():
                    self._news.put(found)
                present, absent_at = found, started
            except RedisDown as error:
                log.warning("Cannot look for new queues. %s", error)
                if not found:  # Or one dead node would have the others scanned all the time.
                    pause = min(pause, 1)
            stop.wait(pause)

    def arrivals(self, start_ms: int, first_start_ms: int) -> Iterator[Stream]:
        """Streams to follow from now on. Also marks those that discovery no longer sees."""
        while not self._news.empty():
            news = self._news.get()
            if isinstance(news, set):
                for queue, stream in self.streams.items():
                    # A listed queue that was never seen, or is known to be gone, needs no check.
                    was_there = stream.cursor.anchored or stream.series.exists
                    if queue not in news and (was_there or self._listed is None):
                        stream.needs_check = stream.maybe_vanished = True
            elif news.queue in self.streams:
                continue
            elif len(self.streams) >= MAX_QUEUES:
                log.warning(
                    "Not following %r: the limit is %d queues. Share them among collectors "
                    "with QUEUE_INCLUDE.",
                    *(news.queue.label, MAX_QUEUES),
                )
            else:
                stream = self.streams[news.queue] = self._open(news, start_ms, first_start_ms)
                log.debug("Following %r from %s", news.queue.label, stream.cursor.last_id)
                yield stream

    def retire(self, stream: Stream, now: int) -> bool:
        """Stop following a stream that is gone, unless its queue is listed by name."""
        self._metrics.remove(stream.queue.label, for_good=self._listed is None)
        if self._listed is not None:
            return False
        del self.streams[stream.queue]
        stream.move(vanished_at=now)
        self._saved[stream.cursor.key] = stream.cursor
        if len(self._saved) > MAX_QUEUES:
            del self._saved[next(iter(self._saved))]
        return True

    def ready_since(self, queue: Queue, job_id: bytes) -> int | None:
        stream = self.streams.get(queue)
        job = stream.tracker.waiting.get(job_id) if stream else None
        return job.ready_ms if job else None

    def _open(self, found: _Found, start_ms: int, first_start_ms: int) -> Stream:
        queue = found.queue
        key = queue.events.decode()
        floor_ms = found.absent_at or first_start_ms
        if cursor := self._saved.pop(key, None):
            floor_ms = max(floor_ms, cursor.vanished_at or 0)
            cursor = cursor._replace(queue=queue.label, vanished_at=None)
        else:
            start = self._settings.workload_metrics_start_id
            last_id = "{}-{}".format(*((start_ms, 0) if start == "$" else id_order(start.encode())))
            since = id_ms(last_id.encode()) or floor_ms
            position = 0 if found.absent_at else None
            cursor = Cursor(
                key, queue.prefix, queue.name, queue.label, since, last_id, False, position
            )
        floor_ms = max(floor_ms, id_ms(cursor.last_id.encode()))
        return Stream(queue, self._metrics.series(queue.label), cursor, floor_ms)
