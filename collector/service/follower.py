"""The reader thread: runs the source's feed, and applies what the other threads have found."""

import logging
import threading
import time

from collector.core.clock import now_ms
from collector.core.errors import SourceDown
from collector.core.settings import Settings
from collector.model.record import Batch
from collector.sources.source import Source
from collector.tracking import memory
from collector.tracking.assembler import Assembler
from collector.tracking.messages import DiscoveryEnded, Inbox, JobsGone, QueueFound
from collector.tracking.registry import Registry
from collector.tracking.saver import Deliver
from collector.tracking.status import ReaderStatus

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.1
_CHORE_SECONDS = 10
_SAVE_SECONDS = 0.1
_AWAY_SECONDS = 1  # In a longer turn, a queue may run jobs and be deleted without our seeing it.


class Follower:
    """Other threads use only `inbox`, to tell it something, and `status`, to see how it does."""

    def __init__(
        self,
        settings: Settings,
        source: Source,
        registry: Registry,
        deliver: Deliver,
        first_start_ms: int | None,
    ) -> None:
        self.inbox: Inbox = Inbox()
        self.status = ReaderStatus(first_started_at=first_start_ms or 0)
        self._source, self._registry, self._deliver = source, registry, deliver
        self._assembler = Assembler(settings, source, registry.streams.values(), deliver)
        self._feed = source.feed(registry, self._assembler, self.status)
        self._created_at = time.monotonic()
        self._chores_at = self._created_at + _CHORE_SECONDS
        self._saves_at = 0.0
        for queue in registry.known_queues():
            self.inbox.put(QueueFound(queue, None))

    def run(self, stop: threading.Event) -> None:
        was_down = False
        while not stop.is_set():
            started = time.monotonic()
            try:
                self._admit()
            except SourceDown as error:
                log.warning("%s Retrying.", error)
                stop.wait(_RETRY_SECONDS)
            self.status.is_reading = self._feed.read() and bool(self.status.started_at)
            if was_down and self.status.is_reading:
                log.info("%s answers again.", self._source.name)
            was_down = not self.status.is_reading
            self._save_jobs()
            if time.monotonic() - started > _AWAY_SECONDS:
                for stream in self._registry.streams.values():
                    stream.unwatched_ms = max(stream.unwatched_ms, self.status.now())
        self._assembler.shut_down()

    def _admit(self) -> None:
        if not self.status.started_at:
            self._note_start()
        self._read_inbox()
        if time.monotonic() >= self._chores_at:
            self._chores_at = time.monotonic() + _CHORE_SECONDS
            self._source.look_again()
            now = self._read_clock()
            for stream in self._registry.streams.values():
                memory.expire(stream.tracker, now - memory.MAX_AGE_MS)

    def _read_inbox(self) -> None:
        streams = self._registry.streams
        while not self.inbox.empty():
            match self.inbox.get():
                case QueueFound() as found:
                    if stream := self._registry.add(found, self._feed.follow):
                        self.status.publish([stream])
                case DiscoveryEnded(queues):
                    self._registry.mark_missing(queues)
                case message if stream := streams.get(message.queue):
                    message.apply(stream)
                    self.status.publish([stream])
                case JobsGone(_, jobs):
                    self._deliver(Batch(changes=list(jobs)))

    def _save_jobs(self) -> None:
        """Store the jobs that are due, also of queues in which nothing else is happening."""
        if time.monotonic() >= self._saves_at:
            self._saves_at = time.monotonic() + _SAVE_SECONDS
            streams = self._registry.streams.values()
            self._assembler.saver.mark_due(each for each in streams if not each.needs_check)
            self._feed.settle()

    def _note_start(self) -> None:
        """By the source's clock, since that times the events."""
        status = self.status
        status.started_at = self._read_clock() - int((time.monotonic() - self._created_at) * 1000)
        status.first_started_at = status.first_started_at or status.started_at
        self._assembler.count_from_ms = status.first_started_at
        self._deliver(Batch(first_start=status.first_started_at))

    def _read_clock(self) -> int:
        self.status.clock.observe(self._source.now_ms())
        self._registry.metrics.clock_offset_ms = self.status.now() - now_ms()
        return self.status.now()
