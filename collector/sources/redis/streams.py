"""Event streams: their ids, their entries as events, and what Redis says about one."""

from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

from collector.model.events import Event, Kind
from collector.model.queues import Queue
from collector.model.snapshot import whole_number
from collector.sources.redis import keys
from collector.sources.redis.io.client import Redis
from collector.sources.redis.io.wire import Command, ReplyError

Entry = tuple[bytes, list[bytes]]  # An id, then names and values in turn.

_KINDS: dict[bytes | None, Kind] = {kind.encode(): kind for kind in get_args(Kind)}
# New versions give the same reason, but after a `stalled` event and with `prev` last.
_OLD_STALL_LIMIT = [b"prev", b"active", b"failedReason", b"job stalled more than allowable limit"]


def parse_event(entry: Entry) -> Event:
    entry_id, pairs = entry
    time_ms = int(entry_id[: entry_id.index(b"-")])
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
    kind = _KINDS.get(field(b"event"), "other")
    event = Event(kind, field(b"jobId"), time_ms, entry_id, field(b"prev"))
    if kind == "added":
        event.name = field(b"name")
    elif kind == "completed":
        event.outcome = field(b"returnvalue")
    elif kind == "failed":
        event.outcome, event.is_stall = field(b"failedReason"), pairs[4:] == _OLD_STALL_LIMIT
    elif kind == "delayed":
        event.due_ms = whole_number(field(b"delay"))
    elif kind == "retries-exhausted":
        event.attempts = whole_number(field(b"attemptsMade"))
    elif kind == "progress":
        event.progress = field(b"data")
    elif kind in ("deduplicated", "debounced"):
        event.deduplication_id = field(b"deduplicationId") or field(b"debounceId")
        event.dropped_id = field(b"deduplicatedJobId")
    return event


def id_ms(entry_id: bytes) -> int:
    return int(entry_id.partition(b"-")[0])


def id_order(entry_id: bytes) -> tuple[int, int]:
    ms, _, counter = entry_id.partition(b"-")
    return int(ms), int(counter or 0)


def id_before(entry_id: bytes) -> bytes:
    ms, counter = id_order(entry_id)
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
    start, key = b"%d" % from_ms, keys.events(queue)
    while page := redis.call("xrange", "XRANGE", key, start, "+", "COUNT", per_page):
        if isinstance(page, ReplyError):
            return
        yield list(map(parse_event, page))
        start = b"(" + page[-1][0]


def last_id(redis: Redis, queue: Queue) -> bytes | None:
    reply = redis.call("xinfo", *StreamInfo.command(keys.events(queue)))
    info = StreamInfo.parse(reply) if isinstance(reply, list) else None
    return info.last_id if info and info.length else None
