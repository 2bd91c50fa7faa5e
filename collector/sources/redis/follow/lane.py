"""A lane: a few streams that share one connection and one XREAD."""

import logging
import time
from selectors import EVENT_READ, BaseSelector
from typing import Any, NamedTuple

from collector.core.limits import MAX_READ_BYTES
from collector.core.values import Endpoint
from collector.model.snapshot import Oversize
from collector.sources.redis.follow.stream import RedisStream
from collector.sources.redis.io.client import Redis
from collector.sources.redis.io.wire import (
    REPLY_BUDGET,
    TIMEOUT_SECONDS,
    Command,
    RedisDown,
    ReplyError,
    Wire,
)
from collector.sources.redis.streams import Entry, id_before
from collector.tracking.stream import ALWAYS

log = logging.getLogger(__name__)

# XREAD costs Redis for every stream that it names, so a busy queue should not carry a thousand.
MAX_STREAMS = 50
_MAX_ENTRIES = 6000
# Nothing tells an entry's size before it is read, so the count starts low and follows the bytes.
_FIRST_COUNT = 100
_GOAL_BYTES = 2 * 2**20
_ACTIVE_SECONDS = 1
_BROKEN_SECONDS = 5
_RETRY_SECONDS = 0.2
# On a cluster each queue may have a lane. Idle lanes share this many reads per usual wait.
_IDLE_READS = 50
_LONGEST_BLOCK_SECONDS = 30


class Read(NamedTuple):
    stream: RedisStream
    entries: list[Entry]
    # The entry at the cursor came with them, which proves that nothing was lost.
    has_anchor: bool


class Lane:
    def __init__(
        self, redis: Redis, selector: BaseSelector, slot: int, removes_at_once: bool
    ) -> None:
        self.streams: list[RedisStream] = []
        self.wire: Wire | None = None
        self.due_at = 0.0
        self.deadline: float | None = None  # Set while a reply is awaited.
        self.is_behind = False
        self.is_down = False
        self._redis = redis
        self._selector = selector  # Has the lane while a reply is awaited.
        self._slot = slot
        self._removes_at_once = removes_at_once
        self._max_count = redis.settings.workload_metrics_batch_size
        self._count = min(_FIRST_COUNT, self._max_count)
        self._is_busy = False  # The next read is likely to find entries, so it does not block.
        self._is_idle = False  # The last read found nothing.
        self._asked: dict[bytes, tuple[RedisStream, bytes]] = {}
        self._commands_sent = 0
        self._sent_at = 0.0

    def takes(self, slot: int, removes_at_once: bool) -> bool:
        is_alike = (slot, removes_at_once) == (self._slot, self._removes_at_once)
        return is_alike and len(self.streams) < MAX_STREAMS

    def release_other_paces(self) -> list[RedisStream]:
        """Give up the streams whose pace has changed."""
        changed = [
            each for each in self.streams if each.pace.removes_at_once != self._removes_at_once
        ]
        for stream in changed:
            self.streams.remove(stream)
        return changed

    def leave_old_server(self) -> None:
        """Reconnect after a failover or a slot's move. The new server may hold an older copy."""
        if self.wire and self.wire.address != self._owner():
            self._start_afresh()

    def _owner(self) -> Endpoint:
        return self._redis.owner(self.streams[0].key)

    def ask(self, lanes: int) -> None:
        """Send the next XREAD as one of so many lanes, unless no stream is fit to be read."""
        now = time.monotonic()
        self._asked = {
            stream.key: (stream, self._start(stream, now))
            for stream in self.streams
            if stream.rest_until <= now
        }
        if not self._asked:
            self.due_at = now + _RETRY_SECONDS
            return
        self.wire = self.wire or self._redis.connect(self._owner())
        seconds = self._redis.settings.workload_metrics_block_seconds
        if self._is_idle:  # An event ends the wait at once, however long it was to be.
            seconds = max(seconds, min(seconds * lanes / _IDLE_READS, _LONGEST_BLOCK_SECONDS))
        block = () if self._is_busy else ("BLOCK", int(seconds * 1000))
        starts = [start for _, start in self._asked.values()]
        # One more than the count, as the anchor may come first.
        count = self._count + self._is_busy
        commands: list[Command] = [
            ("XREAD", "COUNT", count, *block, "STREAMS", *self._asked, *starts),
            *self._anchor_read(now),
        ]
        self.wire.send(commands)
        self._sent_at, self._commands_sent = now, len(commands)
        self.deadline = now + seconds + TIMEOUT_SECONDS
        self._selector.register(self.wire, EVENT_READ, self)

    def _start(self, stream: RedisStream, now: float) -> bytes:
        """Where entries are flowing, ask for the anchor again, which saves a separate check."""
        with_anchor = self._is_busy and _is_flowing(stream, now)
        return id_before(stream.last_id) if with_anchor else stream.last_id

    def _anchor_read(self, now: float) -> list[Command]:
        """With the short pause, anchors are asked for apart: a read that names one cannot block.

        Redis runs this as soon as the blocking read ends, and answers both in one round trip.
        """
        if self._is_busy or not self._removes_at_once:
            return []
        flowing = {
            key: id_before(start)
            for key, (stream, start) in self._asked.items()
            if _is_flowing(stream, now)
        }
        return [("XREAD", "COUNT", 1, "STREAMS", *flowing, *flowing.values())] if flowing else []

    def receive(self) -> list[Read]:
        assert self.wire
        self._stop_waiting()
        reply, *anchors = self.wire.receive(self._commands_sent)
        failed = isinstance(reply, ReplyError)
        self._is_idle = not (reply or self._is_busy)
        if self._is_busy or failed:  # A blocking read's time says nothing about Redis.
            self._redis.observe("xread", time.monotonic() - self._sent_at, failed)
        size = self.wire.last_reply_bytes
        if failed:
            reply, anchors, size = self._read_one_by_one(), [], 0
        by_key = dict(anchors[0]) if anchors and isinstance(anchors[0], list) else {}
        return self._reads(reply or [], by_key, size, cut_short=failed or size >= REPLY_BUDGET)

    def _read_one_by_one(self) -> list[Any]:
        """One broken key fails a whole XREAD, and so does a slot that is on the move."""
        self._count = min(_FIRST_COUNT, self._count)
        count = self._count + self._is_busy
        asked = self._asked.items()
        commands = [("XREAD", "COUNT", count, "STREAMS", key, start) for key, (_, start) in asked]
        replies: list[Any] = []
        for (_, (stream, _)), reply in zip(
            asked, self._redis.pipeline("xread", commands), strict=True
        ):
            if isinstance(reply, ReplyError):
                log.warning("Cannot read the events of %r: %s", stream.queue.label, reply)
                stream.rest_until = time.monotonic() + _BROKEN_SECONDS
                stream.needs_check = True
            else:
                replies += reply or []
        self.due_at = time.monotonic() + _RETRY_SECONDS
        return replies

    def _reads(
        self, reply: list[Any], anchors: dict[bytes, list[Entry]], size: int, cut_short: bool
    ) -> list[Read]:
        now = time.monotonic()
        reads = []
        behind = set()
        for key, entries in reply:
            stream = self._asked[key][0]
            if not entries:  # Redis 6.2 wakes a reader for entries that were trimmed at once.
                stream.needs_check = True
                continue
            has_anchor = entries[0][0] == stream.last_id
            if has_anchor:
                del entries[0]
                if not entries:
                    stream.note_quiet()
            elif anchor := anchors.get(key):
                has_anchor = anchor[0][0] == stream.last_id
            if len(entries) >= self._count:
                behind.add(stream)
            if cut_short and (whole := _whole_entries(entries)) < len(entries):
                del entries[whole:]
                behind.add(stream)
            if entries:
                reads.append(Read(stream, entries, has_anchor))
                is_small = sum(map(len, entries[-1][1])) < 4096
                stream.active_at = now if is_small else 0
        for stream, _ in self._asked.values():
            stream.is_behind = stream in behind
        self.is_behind = bool(behind)
        # With the short pause, most polls of thin traffic would find nothing.
        self._is_busy = self.is_behind or (bool(reads) and not self._removes_at_once)
        self._resize(max((len(read.entries) for read in reads), default=1), len(behind), size)
        return reads

    def _resize(self, most: int, behind: int, size: int) -> None:
        count = max(2 * most, _FIRST_COUNT)
        if size > _GOAL_BYTES // 2:
            count = min(count, most * _GOAL_BYTES // size)
        self._count = max(1, min(count, self._max_count, _MAX_ENTRIES // max(1, behind)))

    def _stop_waiting(self) -> None:
        if self.wire and self.deadline is not None:
            self._selector.unregister(self.wire)
        self.deadline = None

    def hang_up(self) -> None:
        self._stop_waiting()
        if self.wire:
            self.wire.close()
        self.wire = None

    def blame_server(self, error: RedisDown) -> None:
        """The lane's own connection has failed."""
        assert self.wire
        log.warning("%s Retrying.", error)
        self._redis.mark_down(self.wire.address, error)
        self._redis.observe("xread", time.monotonic() - self._sent_at, True)
        self.fail()

    def fail(self) -> None:
        """Reconnect soon and check for losses, since another Redis may answer by then."""
        self.is_down = True
        self.due_at = time.monotonic() + _RETRY_SECONDS
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.hang_up()
        self.is_behind = self._is_busy = False
        for stream in self.streams:
            stream.needs_check, stream.unwatched_ms = True, ALWAYS


def _is_flowing(stream: RedisStream, now: float) -> bool:
    return stream.cursor.anchored and now - stream.active_at < _ACTIVE_SECONDS


def _whole_entries(entries: list[Entry]) -> int:
    """How many entries come before the first that was cut only because the reply was too large."""
    for index, (_, pairs) in enumerate(entries):
        if any(type(value) is Oversize and value.size <= MAX_READ_BYTES for value in pairs):
            return index
    return len(entries)
