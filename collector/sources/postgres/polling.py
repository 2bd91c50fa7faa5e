"""The feed that only needs SELECT: it asks the table for each busy queue's unread ids."""

import logging
import time
from dataclasses import dataclass
from itertools import takewhile

from collector.core.errors import SourceDown
from collector.model.events import Event
from collector.model.record import Cursor
from collector.sources.events import MAX_EVENTS_FIELD, order, time_of
from collector.sources.postgres import events
from collector.sources.postgres.database import Database
from collector.sources.postgres.events import Row, id_of
from collector.sources.postgres.stream import PostgresStream
from collector.sources.postgres.unread import ENDLESS, Horizon, Unread, holds, within, without
from collector.sources.source import Feed
from collector.tracking.assembler import Assembler
from collector.tracking.messages import QueueFound
from collector.tracking.pace import PAUSE_SECONDS, SHORT_PAUSE_SECONDS
from collector.tracking.registry import Registry
from collector.tracking.series import QueueSeries
from collector.tracking.status import ReaderStatus

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.25
_SWEEP_SECONDS = 0.1
_SECONDS_PER_PROBE = 0.0002  # So that many queues are asked less often, and cost no more.
_SECONDS_PER_SWEPT_QUEUE = 0.001
# After its last event, a queue is asked at every poll for this long. Then only sweeps see it.
_BUSY_SECONDS = 5
_BUSY_SECONDS_IF_REMOVING = 600
_FEW_QUEUES = 25  # So few are all asked whenever one of them is.
_ROUND_EVENTS = 4000
MAX_HOLES = 200  # With more, a queue waits for them to be filled or given up.
_EXTENT = f"""select id, created_at_ms, event = 'added' and data ->> 'jobId' = '1',
  (select value from meta where queue = e.queue and field = '{MAX_EVENTS_FIELD}'),
  (select max(id) from event where queue = e.queue),
  (select created_at_ms from event where queue = e.queue and id = %s)
from event e where queue = %s order by id limit 1"""


@dataclass
class _Extent:
    first_id: int
    first_ms: int
    is_first_ever: bool
    max_events: str | None
    last_id: int
    anchor_ms: int | None  # The time of the event that has the cursor's id.


class PollingFeed(Feed):
    def __init__(
        self, db: Database, registry: Registry, assembler: Assembler, status: ReaderStatus
    ) -> None:
        super().__init__(registry, assembler, status)
        self._db = db
        self._streams: dict[str, PostgresStream] = {}
        self._busy: set[PostgresStream] = set()
        # Only the ids of the queues that are left out are read, lest they look like holes.
        self._others: dict[str, int] = {}
        self._horizon = Horizon(db)
        self._heads: dict[str, int] = {}
        self._swept_to = 0  # A queue that the last sweep did not see has no event up to this id.
        self._sweep_at = self._poll_at = 0.0

    def follow(
        self, found: QueueFound, saved: Cursor | None, series: QueueSeries
    ) -> PostgresStream:
        queue, start = found.queue, self._db.settings.workload_metrics_start_id
        floor_ms = found.absent_at or self._status.first_started_at
        start_ms = self._status.started_at if start == "$" else time_of(start.encode())
        key = f"{queue.prefix}:{queue.name}:events"
        cursor = saved or Cursor(key, *queue, start_ms or floor_ms, f"{start_ms}-0")
        read_ms = time_of(cursor.last_id.encode())
        whole_ms = read_ms if cursor.anchored else max(floor_ms, read_ms, cursor.vanished_at or 0)
        unread = [(1 if queue.name in self._heads else self._swept_to + 1, ENDLESS)]
        stream = PostgresStream(
            queue, series, cursor, db=self._db, unread=unread, whole_ms=whole_ms
        )
        stream.read_to_ms, stream.counted_to_ms = cursor.recorded_since, read_ms
        self._streams[queue.name] = stream
        return stream

    def read(self) -> bool:
        try:
            if self._status.started_at:  # Until then the follower waits for the database.
                self._read()
            return True
        except SourceDown as error:
            self._fail(error)
            return False

    def settle(self) -> None:
        try:
            self._settle([each for each in self._streams.values() if not each.needs_check])
        except SourceDown as error:
            self._fail(error)

    def _read(self) -> None:
        time.sleep(max(0, min(self._poll_at - time.monotonic(), _SWEEP_SECONDS)))
        if (now := time.monotonic()) < self._poll_at:
            return
        if now >= self._sweep_at or not self._busy:
            self._sweep()
        # Notifications cost the server a little for each event, so they only end a rest.
        is_listening = self._db.listen(not (self._busy or self._others))
        if not self._busy:
            if is_listening:
                self._db.wait_for_event(_SWEEP_SECONDS)
            pause = SHORT_PAUSE_SECONDS if is_listening else PAUSE_SECONDS
            self._poll_at = now + max(pause, len(self._heads) * _SECONDS_PER_SWEPT_QUEUE)
            return
        few = self._streams.values() if len(self._streams) <= _FEW_QUEUES else ()
        if not self._poll([*self._busy.union(each for each in few if not each.needs_check)]):
            pause = min(stream.pace.pause_seconds for stream in self._busy)
            self._poll_at = now + max(pause, len(self._busy) * _SECONDS_PER_PROBE)

    def _fail(self, error: SourceDown) -> None:
        """Another server may answer next, with other events and other transactions."""
        log.warning("%s Retrying.", error)
        for stream in self._streams.values():
            stream.needs_check = True
            stream.unwatched_ms = max(stream.unwatched_ms, self._status.now())
        self._horizon, self._heads, self._swept_to = Horizon(self._db), {}, 0
        self._sweep_at, self._others = 0, {}
        time.sleep(_RETRY_SECONDS)

    def _stream_of(self, name: str) -> PostgresStream | None:
        """A new queue is followed at once, since its first jobs may not wait for discovery."""
        if name not in self._streams and self._db.names.wants(queue := self._db.queue_named(name)):
            self._registry.add(QueueFound(queue, None), self.follow)
        return self._streams.get(name)

    def _sweep(self) -> None:
        """Look at every queue's newest id, to learn which queues are busy, new or gone."""
        # Work that a failure left over comes before any check, which may move the cursor.
        self._settle([each for each in self._streams.values() if each.fates])
        self._horizon.advance(max((self._heads or events.heads(self._db)).values(), default=0))
        heads, now = events.heads(self._db), time.monotonic()
        if not self._sweep_at and (warning := self._db.version_warning):
            log.warning(warning)
        self._others = {
            name: id
            for name, id in heads.items()
            if not self._stream_of(name) and id > self._horizon.id
        }
        self._heads, self._swept_to = heads, self._horizon.id
        self._busy = set()
        for name, stream in list(self._streams.items()):
            if stream.needs_check or (stream.cursor.anchored and not heads.get(name)):
                self._check(stream)
            rest = _BUSY_SECONDS_IF_REMOVING if stream.pace.removes_at_once else _BUSY_SECONDS
            if heads.get(name, 0) >= stream.unread[0][0] or now < stream.active_at + rest:
                self._busy.add(stream)
            else:
                self._pass_horizon(stream)
        self._busy &= set(self._streams.values())
        self._sweep_at = now + max(_SWEEP_SECONDS, len(heads) * _SECONDS_PER_SWEPT_QUEUE)

    def _pass_horizon(self, stream: PostgresStream) -> None:
        stream.unread = within(stream.unread, self._horizon.id + 1)
        stream.whole_ms = max(stream.whole_ms, self._horizon.time_ms)

    def _check(self, stream: PostgresStream) -> None:
        """While the last event that was read is still there, nothing after it has been trimmed."""
        extent, now = self._extent(stream), self._status.now()
        if stream.needs_replay:
            self._replay(stream)
        is_intact = extent and extent.anchor_ms == time_of(stream.last_id)
        if stream.mark:  # The slot is lost, and it alone knew which events were read.
            stream.lose(time_of(stream.last_id) or stream.whole_ms, now, "reset")
            stream.unread, stream.mark = [(id_of(stream.last_id) + 1, ENDLESS)], None
            stream.decoded = ()
            if not is_intact:
                stream.restart()
        elif stream.cursor.anchored and not is_intact:
            if not extent and stream.is_at_rest:
                stream.forget_jobs()  # The queue was obliterated after it had been read to its end.
            elif extent and extent.first_id > id_of(stream.last_id):
                stream.lose(stream.whole_ms, extent.first_ms, "trimmed")
            else:
                stream.lose(min(stream.whole_ms, self._last_ms(stream)), now, "reset")
            stream.restart()
        elif extent:
            stream.note_existed()
            if not stream.cursor.anchored and stream.cursor.last_id == "0-0":
                stream.move(recorded_since=min(stream.cursor.recorded_since, extent.first_ms))
        if extent and not stream.cursor.anchored and extent.first_ms <= stream.whole_ms:
            stream.trimmed_to = extent.first_id
        self._finish_check(stream, is_gone=not extent and stream.queue.name not in self._heads)

    def _finish_check(self, stream: PostgresStream, is_gone: bool) -> None:
        self._settle([stream])
        if self._end_check(stream, is_gone):
            del self._streams[stream.queue.name]
        self._settle([stream])

    def _last_ms(self, stream: PostgresStream) -> int:
        """Where the table is an older copy, this is when that copy was made."""
        last = events.last_position(self._db, stream.queue)
        return time_of(last) if last else stream.whole_ms

    def _extent(self, stream: PostgresStream) -> _Extent | None:
        rows = self._db.select("events", _EXTENT, id_of(stream.last_id), stream.queue.name)
        return _Extent(*rows[0]) if rows else None

    def _replay(self, stream: PostgresStream) -> None:
        start, end = stream.cursor.replay_from, id_of(stream.last_id)
        first = id_of(start.encode()) if start else 0
        pages = events.pages(self._db, stream.queue, first, end, _ROUND_EVENTS) if start else ()
        unread = [] if stream.mark else stream.unread
        read = ([e for e in page if not holds(unread, id_of(e.position))] for page in pages)
        stream.replay((self._with_implied(stream, page) for page in read), order)

    def _with_implied(self, stream: PostgresStream, found: list[Event]) -> list[Event]:
        return events.with_implied(self._db, stream.queue, stream.tracker, found)

    def _poll(self, streams: list[PostgresStream], up_to: int = ENDLESS) -> bool:
        """Take the next events of these streams. True if more wait."""
        per_queue = max(_ROUND_EVENTS // len(streams), 20)
        most = min(self._db.settings.workload_metrics_batch_size, per_queue)
        ends = {s: min(up_to, s.unread[:MAX_HOLES][-1][1]) for s in streams}
        ranges = [(s.queue.name, *r, True) for s in streams for r in within(s.unread, 0, ends[s])]
        ranges += [(name, id + 1, ENDLESS, False) for name, id in self._others.items()]
        rows = events.read_ranges(self._db, ranges, most)
        by_queue: dict[str, list[Row]] = {}
        for row in rows:
            by_queue.setdefault(row[0], []).append(row)
        self._others |= {name: by_queue[name][-1][1] for name in self._others.keys() & by_queue}
        ids = [row[1] for row in rows]
        try:
            for stream in streams:
                self._take(stream, by_queue.get(stream.queue.name, []), ids, most, ends[stream])
        finally:
            self._settle(streams)
        return any(stream.is_behind and stream.queue.name in by_queue for stream in streams)

    def _take(
        self, stream: PostgresStream, own: list[Row], ids: list[int], most: int, end: int
    ) -> None:
        """Any queue's id is no hole in this one, so `ids` has those of the whole read."""
        rows = list(takewhile(lambda row: row[4], own[:most]))
        is_cut = len(own) >= most or len(rows) < len(own)
        read_to = (rows[-1][1] if rows else 0) if is_cut else end
        unread = without(within(stream.unread, 0, read_to), ids) + within(
            stream.unread, read_to + 1
        )
        given_up = within(unread, 0, final := min(self._horizon.id, read_to))
        parsed = (events.parse(id, at, kind, data or "") for _, id, at, kind, data in rows)
        found = self._with_implied(stream, [e for e in parsed if e.time_ms >= stream.start_ms])
        self._look_for_trimming(stream, given_up)
        stream.is_behind = is_cut or len(stream.unread) > MAX_HOLES
        stream.prepare(within(unread, final + 1))
        if found:
            stream.active_at = time.monotonic()
            self._busy.add(stream)
            self._assembler.take(stream, found)
        if final:
            is_whole = final == self._horizon.id
            whole_ms = self._horizon.time_ms if is_whole else stream.read_to_ms
            stream.whole_ms = max(stream.whole_ms, whole_ms)

    def _look_for_trimming(self, stream: PostgresStream, given_up: Unread) -> None:
        """An id that never came was rolled back or another queue's, unless it was trimmed."""
        if not given_up or not (extent := self._extent(stream)) or extent.is_first_ever:
            return
        trimmed_to = min(extent.first_id - 1, extent.last_id - events.max_events(extent.max_events))
        if within(given_up, stream.trimmed_to, trimmed_to):
            stream.lose(stream.whole_ms, extent.first_ms, "trimmed")
            stream.trimmed_to = extent.first_id

    def _settle(self, streams: list[PostgresStream]) -> None:
        if busy := [stream for stream in streams if stream.has_work]:
            self._assembler.settle(busy)
        self._status.publish(s for s in streams if s.queue.name in self._streams)
