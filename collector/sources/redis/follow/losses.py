"""Finding out what a stream lost before we read it. XREAD itself passes over such entries.

While the entry at the cursor, the anchor, still exists, nothing after it has been trimmed. Once
it is gone, Redis 7 tells how many entries it has trimmed, and those beyond our position are the
loss. Redis 6.2 does not, so there a missing anchor is a loss of unknown size.
"""

import logging
from collections.abc import Collection, Mapping

from collector.sources.events import MAX_EVENTS_FIELD, order, time_of
from collector.sources.redis import keys
from collector.sources.redis.follow.stream import PositionSample, RedisStream
from collector.sources.redis.io.client import Redis
from collector.sources.redis.io.wire import ReplyError
from collector.sources.redis.streams import Entry, StreamInfo, is_missing

log = logging.getLogger(__name__)


def check(redis: Redis, in_hand: Mapping[RedisStream, list[Entry]]) -> list[RedisStream]:
    """Note on each stream what it lost before these entries. Returns those that do not exist."""
    intact = _with_anchor(redis, in_hand)
    for stream in intact:
        stream.note_existed()
    asked = [stream for stream in in_hand if stream not in intact or stream.needs_position_sample]
    replies = redis.pipeline("xinfo", [StreamInfo.command(s.key) for s in asked])
    missing = []
    for stream, reply in zip(asked, replies, strict=True):
        entries = in_hand[stream]
        if is_missing(reply):
            missing.append(stream)
            if entries and stream.cursor.anchored and not stream.unwatched_ms:
                stream.needs_check = True  # These last entries will tell whether it was at rest.
            else:
                _deleted(stream, redis.now_ms())
        elif isinstance(reply, ReplyError):
            log.warning("Cannot check %r for lost events: %s", stream.queue.label, reply)
            if entries and stream.cursor.anchored and stream not in intact:
                stream.lose(time_of(entries[0][0]), "trimmed")
            stream.position_sample = PositionSample(b"", None)
        else:
            info = StreamInfo.parse(reply)
            if stream not in intact and entries:
                _resumed(redis, stream, entries, info)
            elif stream not in intact and (
                stream.cursor.anchored or stream.was_emptied(info.length, info.last_id)
            ):
                _silent(redis, stream, info)
            if stream.cursor.position is None:
                stream.position_sample = PositionSample(info.last_id, info.added)
    return missing


def _with_anchor(redis: Redis, streams: Collection[RedisStream]) -> set[RedisStream]:
    anchored = [stream for stream in streams if stream.cursor.anchored]
    commands = [("XRANGE", s.key, s.last_id, s.last_id) for s in anchored]
    replies = zip(anchored, redis.pipeline("xrange", commands), strict=True)
    return {stream for stream, reply in replies if reply and type(reply) is list}


def _deleted(stream: RedisStream, now: int) -> None:
    """The queue was obliterated, or Redis flushed or replaced."""
    # Keep the cursor, so that a restored stream is not read twice. But a cursor that is ahead of
    # Redis's clock would hide new entries.
    last_id = stream.last_id
    if stream.cursor.anchored:
        stream.lose_to_deletion(now)
        last_id = last_id if time_of(last_id) <= now else b"%d-0" % now
    stream.restart(last_id, 0, now)


def _silent(redis: Redis, stream: RedisStream, info: StreamInfo) -> None:
    """The anchor is gone, and no entries have come since."""
    is_ahead = order(info.last_id) > order(stream.last_id)
    if is_ahead and info.length:
        return  # The next read brings entries, and the check with them.
    now = redis.now_ms()
    if is_ahead:
        _count_trimmed(stream, time_of(info.last_id), info.added)
    elif info.last_id != stream.last_id:  # An older copy, as on a replica that lagged.
        stream.lose(now, "reset", since_ms=time_of(info.last_id))
    stream.restart(info.last_id, info.added, now)


def _resumed(redis: Redis, stream: RedisStream, entries: list[Entry], info: StreamInfo) -> None:
    """Entries have come, and without an anchor some may have been trimmed before them."""
    if stream.lost_ahead:
        stream.forget_jobs()
        stream.lost_ahead = False
    oldest = order(info.first_id) if info.first_id else (time_of(info.last_id), 2**64)
    if oldest <= order(stream.last_id):  # Nothing after the cursor was trimmed.
        if stream.cursor.anchored:  # Then this is a copy that never had our anchor.
            stream.lose(time_of(entries[0][0]), "reset")
        stream.move(position=None)
        return

    # Trimming goes on after XREAD: it may have taken some of these entries, or all and more.
    rescued = sum(order(entry_id) < oldest for entry_id, _ in entries)
    overtaken = rescued == len(entries)
    until_ms = oldest[0] if overtaken else time_of(entries[0][0])
    trimmed = None if info.added is None else info.added - info.length - rescued
    gaps_before = len(stream.gaps)
    if trimmed is not None and stream.cursor.position is not None:
        _count_trimmed(stream, until_ms, trimmed)
    elif _is_full(redis, stream, info) if trimmed is None else trimmed > 0:
        if stream.cursor.anchored or until_ms > stream.floor_ms:
            stream.lose(until_ms, "trimmed")
    elif stream.cursor.anchored:  # Redis 6.2 cannot tell a new stream from a trimmed one.
        stream.lose(until_ms, "reset")

    has_lost = len(stream.gaps) > gaps_before
    stream.lost_ahead = overtaken and has_lost
    stream.move(position=trimmed)
    stream.note_existed()
    if stream.cursor.last_id == "0-0":  # The first read shows how far back the record goes.
        since = stream.floor_ms if has_lost else time_of(entries[0][0])
        stream.move(recorded_since=min(stream.cursor.recorded_since, since))


def _count_trimmed(stream: RedisStream, until_ms: int, trimmed: int | None) -> None:
    position = stream.cursor.position
    if trimmed is None or position is None:
        stream.lose(until_ms, "trimmed")
    elif trimmed > position:
        stream.lose(until_ms, "trimmed", events=trimmed - position)
    elif trimmed < position:  # Fewer entries than we have read: another stream took the key.
        if trimmed:
            stream.lose(until_ms, "reset")
        else:
            stream.lose_to_deletion(until_ms)


def _is_full(redis: Redis, stream: RedisStream, info: StreamInfo) -> bool:
    """On Redis 6.2, the only sign that a stream has been trimmed."""
    reply = redis.call("hmget", "HMGET", keys.of(stream.queue, keys.META), MAX_EVENTS_FIELD)
    return info.length >= keys.max_events(reply[0] if isinstance(reply, list) else None)
