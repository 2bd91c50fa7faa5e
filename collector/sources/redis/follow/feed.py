"""Redis's feed: waits on every lane, and hands what arrives to the assembler."""

import logging
import selectors
import time
from collections.abc import Iterator
from contextlib import contextmanager

from collector.model.record import Cursor
from collector.sources.events import order, time_of
from collector.sources.redis import keys
from collector.sources.redis.follow import id_counter, losses
from collector.sources.redis.follow.lane import Lane, Read
from collector.sources.redis.follow.stream import MAX_LEAD_MS, RedisStream
from collector.sources.redis.io.client import Redis
from collector.sources.redis.io.wire import REPLY_BUDGET, RedisDown
from collector.sources.redis.streams import pages, parse_event
from collector.sources.source import Feed
from collector.tracking.assembler import Assembler
from collector.tracking.messages import QueueFound
from collector.tracking.registry import Registry
from collector.tracking.series import QueueSeries
from collector.tracking.status import ReaderStatus

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.1
_ROUND_ENTRIES = 6000


class RedisFeed(Feed):
    def __init__(
        self, redis: Redis, registry: Registry, assembler: Assembler, status: ReaderStatus
    ) -> None:
        super().__init__(registry, assembler, status)
        self._redis = redis
        self._selector = selectors.DefaultSelector()
        self._lanes: list[Lane] = []
        self._unplaced: list[RedisStream] = []

    def follow(self, found: QueueFound, saved: Cursor | None, series: QueueSeries) -> RedisStream:
        floor_ms = found.absent_at or self._status.first_started_at
        cursor = saved or self._first_cursor(found, floor_ms)
        read_ms = time_of(cursor.last_id.encode())
        floor_ms = max(floor_ms, cursor.vanished_at or 0, read_ms)
        stream = RedisStream(found.queue, series, cursor, redis=self._redis, floor_ms=floor_ms)
        stream.read_to_ms = max(cursor.id_counter_ms, cursor.recorded_since)
        stream.counted_to_ms = read_ms
        self._unplaced.append(stream)
        return stream

    def _first_cursor(self, found: QueueFound, floor_ms: int) -> Cursor:
        start = self._redis.settings.workload_metrics_start_id
        ms, counter = (self._status.started_at, 0) if start == "$" else order(start.encode())
        key, position = keys.events(found.queue).decode(), 0 if found.absent_at else None
        cursor = Cursor(key, *found.queue, ms or floor_ms, f"{ms}-{counter}", False, position)
        return cursor._replace(id_counter=0)  # Right for a new queue. An old one's is read at once.

    def read(self) -> bool:
        with self._failing([]):
            while self._unplaced:
                self._place(self._unplaced[-1])
                self._unplaced.pop()
        is_placed = not self._unplaced
        self._round()
        return is_placed and not any(lane.is_down for lane in self._lanes)

    def settle(self) -> None:
        for lane in self._lanes:
            with self._failing([lane]):
                self._settle([stream for stream in lane.streams if not stream.needs_check])

    def _place(self, stream: RedisStream) -> None:
        """Queues that remove their jobs at once have lanes apart, which are read more often."""
        slot, removes_at_once = self._redis.slot(stream.key), stream.pace.removes_at_once
        if (lane := next((x for x in self._lanes if x.takes(slot, removes_at_once)), None)) is None:
            self._lanes.append(lane := Lane(self._redis, self._selector, slot, removes_at_once))
        lane.streams.append(stream)
        if lane.deadline is not None:
            lane.hang_up()  # This ends a blocked XREAD, so that the next one names the stream.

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
                lane.blame_server(RedisDown(f"Redis at {lane.wire.address} does not answer."))

        reads = self._receive(lanes, started)
        served = [lane for lane in lanes if lane.deadline is None and lane.wire]
        if reads:
            with self._failing(served):
                self._take(reads)
        for lane in served:
            self._status.publish(lane.streams)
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
            try:
                received = lane.receive()
            except RedisDown as error:
                lane.blame_server(error)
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
        else:
            lane.ask(len(self._lanes))
        lane.is_down = False

    def _check(self, lane: Lane, unchecked: list[RedisStream]) -> None:
        """Look for losses, and let go of the streams that have vanished."""
        for stream in unchecked:
            if stream.needs_replay:
                start = (stream.cursor.replay_from or "").encode()
                read = pages(self._redis, stream.key, start, stream.last_id) if start else ()
                stream.replay(read, order)
        missing = losses.check(self._redis, {stream: [] for stream in unchecked})
        gone = [stream for stream in unchecked if self._end_check(stream, stream in missing)]
        lane.streams = [stream for stream in lane.streams if stream not in gone]
        # This asks nothing of Redis, so it cannot fail and lose their gaps.
        self._settle(gone)
        self._sample_counters(lane.streams)
        self._settle(lane.streams)
        self._status.publish(lane.streams)

    def _take(self, reads: list[Read]) -> None:
        doubtful = (r for r in reads if not r.has_anchor or r.stream.needs_position_sample)
        losses.check(self._redis, {stream: entries for stream, entries, _ in doubtful})
        for stream, entries, _ in reads:
            events, now = list(map(parse_event, entries)), self._status.now()
            entries.clear()  # The jobs that are read next then take the same memory.
            # After Redis's clock has been ahead, ids stay at that time until the clock reaches it.
            if events[-1].time_ms > now + MAX_LEAD_MS:
                for event in events:
                    event.time_ms = min(event.time_ms, now)
            self._assembler.take(stream, events)
        streams = [read.stream for read in reads]
        self._settle(streams)
        self._sample_counters(streams)

    def _sample_counters(self, streams: list[RedisStream]) -> None:
        if wanted := [stream for stream in streams if stream.id_counter.needs_sample]:
            counters = [(stream.queue, stream.id_counter, stream.last_id) for stream in wanted]
            id_counter.sample(self._redis, counters, self._status.now())
            for stream in wanted:
                stream.unsaved = True

    def _settle(self, streams: list[RedisStream]) -> None:
        if busy := [stream for stream in streams if stream.has_work]:
            for stream in busy:
                if stream.gaps:
                    stream.date_gaps(self._status.now())
            self._assembler.settle(busy)

    @contextmanager
    def _failing(self, lanes: list[Lane]) -> Iterator[None]:
        """If Redis is lost meanwhile, these lanes start afresh and the others go on."""
        try:
            yield
        except RedisDown as error:
            log.warning("%s Retrying.", error)
            for lane in lanes:
                lane.fail()

    def _close(self, lane: Lane) -> None:
        lane.hang_up()
        self._lanes.remove(lane)
