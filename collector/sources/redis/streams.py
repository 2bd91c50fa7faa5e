"""Event streams: their ids, their entries as events, and what Redis says about one."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from collector.model.events import Event
from collector.model.queues import Queue
from collector.sources.events import event_of, order
from collector.sources.redis import keys
from collector.sources.redis.io.client import Redis
from collector.sources.redis.io.wire import Command, ReplyError

Entry = tuple[bytes, list[bytes]]  # An id, then names and values in turn.

# New versions give the same reason, but after a `stalled` event and with `prev` last.
_OLD_STALL_LIMIT = [b"prev", b"active", b"failedReason", b"job stalled more than allowable limit"]


def parse_event(entry: Entry) -> Event:
    entry_id, pairs = entry
    time_ms = int(entry_id.partition(b"-")[0])
    # The order of fields varies, but a plain job's events have this one, and need no look-ups.
    match pairs:
        case [b"event", b"waiting", b"jobId", job_id]:
            return Event("waiting", job_id, time_ms, entry_id)
        case [b"event", b"active", b"jobId", job_id, b"prev", previous]:
            return Event("active", job_id, time_ms, entry_id, previous)
        case [b"event", b"added", b"jobId", job_id, b"name", name]:
            return Event("added", job_id, time_ms, entry_id, None, name)
        case [b"event", b"completed", b"jobId", job_id, b"returnvalue", result, b"prev", previous]:
            return Event("completed", job_id, time_ms, entry_id, previous, outcome=result)
    field = as_dict(pairs).get
    event = event_of(field(b"event"), entry_id, field)
    event.is_stall = event.kind == "failed" and pairs[4:] == _OLD_STALL_LIMIT
    return event


def id_before(entry_id: bytes) -> bytes:
    ms, counter = order(entry_id)
    return b"%d-%d" % ((ms, counter - 1) if counter else (ms - 1, 2**64 - 1))


def as_dict(pairs: list[Any]) -> dict[bytes, Any]:
    items = iter(pairs)
    return dict(zip(items, items, strict=False))


class StreamInfo(NamedTuple):
    length: int
    first_id: bytes | None
    last_id: bytes
    added: int | None  # Entries ever added; Redis 6.2 does not say.

    @staticmethod
    def command(key: bytes) -> Command:
        """Without FULL, Redis also sends the last entry, which may hold a huge result."""
        return ("XINFO", "STREAM", key, "FULL", "COUNT", 1)

    @classmethod
    def parse(cls, reply: list[Any]) -> "StreamInfo":
        """From the reply to `command`."""
        info = as_dict(reply)
        first_id = info[b"entries"][0][0] if info[b"entries"] else None
        added = info.get(b"entries-added")
        return cls(info[b"length"], first_id, info[b"last-generated-id"], added)


def is_missing(reply: Any) -> bool:
    """Whether XINFO's reply says that there is no such stream."""
    return isinstance(reply, ReplyError) and str(reply).startswith(("ERR no such", "WRONGTYPE"))


def read_events(redis: Redis, queue: Queue, from_ms: int, per_page: int) -> Iterator[list[Event]]:
    return pages(redis, keys.events(queue), b"%d" % from_ms, b"+", per_page, per_page)


def pages(
    redis: Redis, key: bytes, start: bytes, end: bytes, count: int = 100, most: int = 2000
) -> Iterator[list[Event]]:
    """A range of events, ends included, in pages that stay small while entries are large."""
    while True:
        page = redis.call("xrange", "XRANGE", key, start, end, "COUNT", count)
        if not isinstance(page, list) or not page:
            return
        yield list(map(parse_event, page))
        if len(page) < count:
            return
        start = b"(" + page[-1][0]
        size = sum(len(value) for _, pairs in page for value in pairs)
        count = min(4 * count if size < 2**19 else max(count // 2, 10), most)


def last_id(redis: Redis, queue: Queue) -> bytes | None:
    reply = redis.call("xinfo", *StreamInfo.command(keys.events(queue)))
    info = StreamInfo.parse(reply) if isinstance(reply, list) else None
    return info.last_id if info and info.length else None
