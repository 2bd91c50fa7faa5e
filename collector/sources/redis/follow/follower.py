"""The live reader: one thread that waits on every lane and turns what arrives into batches."""

import logging
import selectors
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from collector.core.clock import now_ms
from collector.core.settings import Settings
from collector.model.record import Batch
from collector.service.metrics.collector import Metrics
from collector.sources.redis.follow import id_counter, losses
from collector.sources.redis.follow.lane import Lane, Read
from collector.sources.redis.follow.replay import replay
from collector.sources.redis.follow.stream import Stream
from collector.sources.redis.io.client import Redis
from collector.sources.redis.io.wire import REPLY_BUDGET, RedisDown
from collector.sources.redis.keys import QueueNames
from collector.sources.registry import Registry
from collector.tracking import memory, scan_results
from collector.tracking.assembler import Assembler
from collector.tracking.messages import (
    DepthsPolled,
    DiscoveryEnded,
    Inbox,
    JobsGone,
    JobsListed,
    QueueFound,
    ScanEnded,
)
from collector.tracking.saver import Deliver
from collector.tracking.status import ReaderStatus, StreamStatus

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.1
_ROUND_ENTRIES = 6000
_CHORE_SECONDS = 10
_SAVE_SECONDS = 0.1
_AWAY_SECONDS = 1  # In a longer turn, a queue may run jobs and be deleted without our seeing it.


class Follower:
    """Other threads use only `inbox`, to tell it something, and `status`, to see how it does."""

    def __init__(
        self,
        settings: Settings,
        names: QueueNames,
        registry: Registry,
        metrics: Metrics,
        deliver: Deliver,
        first_start_ms: int | None,
    ) -> None:
        self.inbox: Inbox = Inbox()
        self.status = ReaderStatus()
        self._settings = settings
        self._registry = registry
        self._metrics = metrics
        self._deliver = deliver
        self._redis = Redis(settings, metrics.observe_redis)
        self._assembler = Assembler(
            settings, self._redis, names, registry.streams.values(), deliver
        )
        self._selector = selectors.DefaultSelector()
        self._lanes: list[Lane] = []
        self._unplaced: list[Stream] = []
        self._created_at = time.monotonic()
        self._chores_at = self._created_at + _CHORE_SECONDS
        self._saves_at = 0.0
        self._start_ms = 0
        self._first_start_ms = first_start_ms or 0
        self._was_down = False
        for queue in registry.known_queues():
            self.inbox.put(QueueFound(queue, None))

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            started = time.monotonic()
            try:
                self._admit()
            except RedisDown as error:
                self._report(error)
                stop.wait(_IDLE_SECONDS)
            self._round()
            self._save_jobs()
            if time.monotonic() - started > _AWAY_SECONDS:
                for stream in self._registry.streams.values():
                    stream.unwatched_ms = max(stream.unwatched_ms, self.status.redis_now())
        self._assembler.shut_down()

    def _admit(self) -> None:
        if not self._start_ms:
            self._set_clock()
        self._read_inbox()
        while self._unplaced:
            self._place(self._unplaced[-1])
            self._unplaced.pop()
        if time.monotonic() >= self._chores_at:
            self._chores_at = time.monotonic() + _CHORE_SECONDS
            self._redis.look_again()
            now = self._read_clock()
            for stream in self._registry.streams.values():
                memory.expire(stream.tracker, now - memory.MAX_AGE_MS)

    def _place(self, stream: Stream) -> None:
        """Hurried streams have lanes of their own, so that no other is read as often."""
        slot, is_hurried = self._redis.slot(stream.queue.events), stream.pace.is_hurried
        if (lane := next((x for x in self._lanes if x.takes(slot, is_hurried)), None)) is None:
            self._lanes.append(lane := Lane(self._settings, self._redis, slot, is_hurried))
        lane.streams.append(stream)
        self._interrupt(lane)

    def _read_inbox(self) -> None:
        streams = self._registry.streams
        while not self.inbox.empty():
            match self.inbox.get():
                case QueueFound() as found:
                    if stream := self._registry.add(found, self._start_ms, self._first_start_ms):
                        self._unplaced.append(stream)
                        self._publish([stream])
                case DiscoveryEnded(queues):
                    self._registry.mark_missing(queues)
                case JobsGone(queue, jobs) if queue not in streams:
                    self._deliver(Batch(changes=list(jobs)))
                case message if message.queue not in streams:
                    pass
                case DepthsPolled(queue, poll):
                    scan_results.note_poll(streams[queue], poll)
                    self._publish([streams[queue]])
                case JobsListed(queue, time_ms, jobs):
                    scan_results.note_listed(streams[queue], time_ms, jobs)
                case JobsGone(queue, jobs):
                    scan_results.note_gone(streams[queue], jobs)
                case ScanEnded(queue, scan):
                    streams[queue].scan = scan

    def _publish(self, streams: list[Stream]) -> None:
        for stream in streams:
            self.status.streams[stream.queue] = StreamStatus(
                stream.last_id,
                stream.is_behind,
                not stream.needs_check,
                stream.poll,
                stream.id_counter.current,
            )
            if not stream.is_behind:
                stream.series.behind_ms = None

    def _save_jobs(self) -> None:
        """Store the jobs that are due, also of queues in which nothing else is happening."""
        if time.monotonic() < self._saves_at:
            return
        self._saves_at = time.monotonic() + _SAVE_SECONDS
        for lane in self._lanes:
            streams = [stream for stream in lane.streams if not stream.needs_check]
            self._assembler.saver.mark_due(streams)
            with self._failing([lane]):
                self._settle(streams)

    def _set_clock(self) -> None:
        """Note our start by Redis's clock, since that is the clock of stream ids."""
        now = self._read_clock()
        self._start_ms = now - int((time.monotonic() - self._created_at) * 1000)
        self._first_start_ms = self._first_start_ms or self._start_ms
        self._assembler.count_from_ms = self._first_start_ms
        self._deliver(Batch(first_start=self._first_start_ms))

    def _read_clock(self) -> int:
        self.status.redis_clock.observe(self._redis.now_ms())
        now = self.status.redis_now()
        self._metrics.queues.clock_offset_ms = now - now_ms()
        return now

    def _round(self) -> None:
        for lane in list(self._lanes):
            if lane.deadline is None and lane.due_at <= time.monotonic():
                with self._failing([lane]):
                    self._start_read(lane)
        dues = (lane.due_at - time.monotonic() for lane in self._lanes if lane.deadline is None)
        ready = self._selector.select(max(0, min([_IDLE_SECONDS, *dues])))
        started = time.monotonic()
        lanes: list[Lane] = sorted((key.data for key, _ in ready), key=lambda lane: lane.due_at)
        for lane in self._lanes:
            if lane.wire and lane.deadline and lane.deadline < started and lane not in lanes:
                silence = RedisDown(f"Redis at {lane.wire.address} does not answer.")
                self._fail(lane, silence, blame_server=True)

        reads = self._receive(lanes, started)
        served = [lane for lane in lanes if lane.deadline is None and lane.wire]
        if reads:
            with self._failing(served):
                self._take(reads)
        for lane in served:
            self._publish(lane.streams)
        is_down = any(x.is_down for x in self._lanes) or bool(self._unplaced) or not self._start_ms
        self.status.is_reading = self._metrics.streams_up = not is_down
        if self._was_down and not is_down:
            self._was_down = False
            log.info("Redis answers again.")
        for lane in served:
            self._unplaced += lane.release_other_paces()
            if not lane.streams:
                self._close(lane)

    def _receive(self, lanes: list[Lane], started: float) -> list[Read]:
        reads: list[Read] = []
        size = 0
        for lane in lanes:
            if size > REPLY_BUDGET // 2 or sum(len(r.entries) for r in reads) > _ROUND_ENTRIES:
                break  # The others' replies wait in their sockets for the next round.
            assert lane.wire
            self._selector.unregister(lane.wire)
            try:
                received = lane.receive()
            except RedisDown as error:
                lane.deadline = None
                self._fail(lane, error, blame_server=True)
                continue
            reads += received
            size += lane.wire.last_reply_bytes
            pause = min((read.stream.pace.pause_seconds for read in received), default=0)
            lane.due_at = started if lane.is_behind else max(lane.due_at, started + pause)
        return reads

    def _start_read(self, lane: Lane) -> None:
        # Work that a failure left over comes before any check, which may move the cursor.
        self._settle(lane.streams)
        lane.leave_old_server()
        now = time.monotonic()
        if unchecked := [s for s in lane.streams if s.needs_check and s.rest_until <= now]:
            self._check(lane, unchecked)
        if not lane.streams:
            self._close(lane)
        elif lane.ask():
            assert lane.wire
            self._selector.register(lane.wire, selectors.EVENT_READ, lane)
        lane.is_down = False

    def _check(self, lane: Lane, unchecked: list[Stream]) -> None:
        """Look for losses, and let go of the streams that have vanished."""
        for stream in unchecked:
            if stream.needs_replay:
                replay(self._redis, stream)
                stream.needs_replay = False
        missing = losses.check(self._redis, {stream: [] for stream in unchecked})
        gone = [s for s in missing if s.maybe_vanished and self._registry.retire(s, now_ms())]
        for stream in unchecked:
            stream.needs_check = stream.maybe_vanished = False
        lane.streams = [stream for stream in lane.streams if stream not in gone]
        for stream in gone:
            stream.changed.clear()
            stream.to_save = {}
            del self.status.streams[stream.queue]
        # This asks nothing of Redis, so it cannot fail and lose their gaps.
        self._settle(gone)
        self._sample_counters(lane.streams)
        self._settle(lane.streams)
        self._publish(lane.streams)

    def _take(self, reads: list[Read]) -> None:
        doubtful = (r for r in reads if not r.has_anchor or r.stream.needs_position_sample)
        losses.check(self._redis, {stream: entries for stream, entries, _ in doubtful})
        for stream, entries, _ in reads:
            self._assembler.take(stream, entries, self.status.redis_now())
        streams = [read.stream for read in reads]
        self._settle(streams)
        self._sample_counters(streams)

    def _sample_counters(self, streams: list[Stream]) -> None:
        wanted = [(s.queue, s.id_counter, s.last_id) for s in streams if s.id_counter.needs_sample]
        if wanted:
            id_counter.sample(self._redis, wanted, self.status.redis_now())
            for stream in streams:
                stream.unsaved = True

    def _settle(self, streams: list[Stream]) -> None:
        if busy := [stream for stream in streams if stream.has_work]:
            for stream in busy:
                if stream.gaps:
                    stream.date_gaps(self.status.redis_now())
            self._assembler.settle(busy)

    @contextmanager
    def _failing(self, lanes: list[Lane]) -> Iterator[None]:
        """If Redis is lost meanwhile, these lanes start afresh and the others go on."""
        try:
            yield
        except RedisDown as error:
            for lane in lanes:
                self._fail(lane, error, blame_server=False)

    def _fail(self, lane: Lane, error: RedisDown, *, blame_server: bool) -> None:
        if lane.wire and lane.deadline is not None:
            self._selector.unregister(lane.wire)
        lane.fail(error, blame_server=blame_server)
        self._report(error)

    def _interrupt(self, lane: Lane) -> None:
        """End a blocked XREAD, so that the next one names a new stream."""
        if lane.wire and lane.deadline is not None:
            self._selector.unregister(lane.wire)
            lane.hang_up()

    def _close(self, lane: Lane) -> None:
        lane.hang_up()
        self._lanes.remove(lane)

    def _report(self, error: RedisDown) -> None:
        self._was_down = True
        log.warning("%s Retrying.", error)
