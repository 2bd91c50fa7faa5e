"""Finding out what a stream lost before we read it. XREAD itself passes over such entries.

While the entry at the cursor, the anchor, still exists, nothing after it has been trimmed. Once
it is gone, Redis 7 tells how many entries it has trimmed, and those beyond our position are the
loss. Redis 6.2 does not, so there a missing anchor is a loss of unknown size.
"""

import logging
from collections.abc import Sequence

from collector.bullmq import keys
from collector.bullmq.streams import Entry, StreamInfo, id_ms, id_order, is_missing
from collector.follow.stream import Stream
from collector.history.record import Gap, GapReason
from collector.redis_io.client import Redis
from collector.redis_io.wire import ReplyError

log = logging.getLogger(__name__)


def check(redis: Redis, batches: Sequence[tuple[Stream, list[Entry]]]) -> list[Stream]:
    """Note on each stream what it lost before these entries. Returns those that do not exist."""
    anchored = [stream for stream, _ in batches if stream.cursor.anchored]
    replies = redis.pipeline(
        "xrange", [("XRANGE", s.queue.events, s.last_id, s.last_id) for s in anchored]
    )
    intact = {
        s for s, reply in zip(anchored, replies, strict=True) if reply and type(reply) is list
    }
    doubtful = [batch for batch in batches if batch[0] not in intact or needs_landmark(batch[0])]
    replies = redis.pipeline("xinfo", [("XINFO", "STREAM", s.queue.events) for s, _ in doubtful])
    missing = []
    for (stream, entries), reply in zip(doubtful, replies, strict=True):
        if is_missing(reply):
            missing.append(stream)
            _after_deletion(redis, stream, entries)
        elif isinstance(reply, ReplyError):
            log.warning("Cannot check %r for lost events: %s", stream.queue.label, reply)
            if entries and stream.cursor.anchored and stream not in intact:
                _note(stream, id_ms(entries[0][0]), "trimmed", None)
            stream.landmark = (b"", None)
        else:
            info = StreamInfo.parse(reply)
            if stream not in intact:
                (_before_entries if entries else _without_entries)(redis, stream, entries, info)
            if stream.cursor.position is None:
                stream.landmark = (info.last_id, info.added)
    return missing


def needs_landmark(stream: Stream) -> bool:
    return stream.cursor.position is None and stream.landmark is None


def _after_deletion(redis: Redis, stream: Stream, entries: list[Entry]) -> None:
    if entries:
        return  # Deleted since they were read; the next check finds their anchor gone.
    now = redis.now_ms()
    if stream.cursor.anchored:
        _note(stream, now, "reset", None)
    _move(stream, anchored=False, position=0)
    stream.floor_ms = now


def _without_entries(redis: Redis, stream: Stream, _: list[Entry], info: StreamInfo) -> None:
    cursor = stream.cursor
    ahead = id_order(info.last_id) > id_order(stream.last_id)
    if not cursor.anchored or (ahead and info.length):
        return  # The next read brings entries, and the check with them.
    now = redis.now_ms()
    if ahead:
        lost = None if None in (info.added, cursor.position) else info.added - cursor.position  # type: ignore[operator]
        _note(stream, id_ms(info.last_id), "trimmed", lost if lost and lost > 0 else None)
    elif info.last_id != stream.last_id:
        # An older copy of the stream. If its clock is behind too, new ids stay below our cursor.
        _note(stream, now, "reset", None, from_ms=id_ms(info.last_id))
    _move(stream, last_id=info.last_id.decode(), anchored=False, position=info.added)
    stream.floor_ms = now


def _before_entries(redis: Redis, stream: Stream, entries: list[Entry], info: StreamInfo) -> None:
    cursor = stream.cursor
    first_left = id_order(info.first_id) if info.first_id else (id_ms(info.last_id), 2**64)
    # Trimming goes on after XREAD, so some of what is counted as trimmed is in our hands.
    in_hand = sum(id_order(entry_id) < first_left for entry_id, _ in entries)
    overtaken = in_hand == len(entries)
    resumes_ms = first_left[0] if overtaken else id_ms(entries[0][0])
    starts_before_cursor = first_left <= id_order(stream.last_id)
    trimmed = None if info.added is None else info.added - info.length - in_hand
    if stream.lost_ahead:
        stream.tracker.clear()
    stream.lost_ahead = False

    gaps_before = len(stream.gaps)
    if starts_before_cursor:
        if cursor.anchored:  # Older entries remain, so this is a copy that never had our anchor.
            _note(stream, resumes_ms, "reset", None)
        _move(stream, position=None if cursor.anchored else cursor.position)
        return
    if trimmed is not None and cursor.position is not None:
        lost = trimmed - cursor.position
        if lost:
            _note(stream, resumes_ms, *(("trimmed", lost) if lost > 0 else ("reset", None)))
    else:
        was_trimmed = trimmed > 0 if trimmed is not None else _is_full(redis, stream, info)
        if cursor.anchored:
            _note(stream, resumes_ms, "trimmed" if was_trimmed else "reset", None)
        elif was_trimmed and resumes_ms > stream.floor_ms:
            _note(stream, resumes_ms, "trimmed", None)
    noted = len(stream.gaps) > gaps_before
    stream.lost_ahead = overtaken and noted
    _move(stream, position=trimmed)
    if cursor.last_id == "0-0":
        since = stream.floor_ms if noted else id_ms(entries[0][0])
        _move(stream, recorded_since=min(cursor.recorded_since, since))


def _is_full(redis: Redis, stream: Stream, info: StreamInfo) -> bool:
    reply = redis.call("hmget", "HMGET", stream.queue.key(keys.META), keys.META_MAX_EVENTS)
    limit = keys.whole_number(reply[0]) if isinstance(reply, list) else None
    return info.length >= (limit or keys.DEFAULT_MAX_EVENTS)


def _move(stream: Stream, **changes: object) -> None:
    moved = stream.cursor._replace(**changes)  # type: ignore[arg-type]
    stream.unsaved |= moved != stream.cursor
    stream.cursor = moved


def _note(
    stream: Stream, to_ms: int, reason: GapReason, lost: int | None, from_ms: int | None = None
) -> None:
    since = id_ms(stream.last_id) if stream.cursor.anchored else stream.floor_ms
    since = min(since, from_ms or since)
    stream.gaps.append(Gap(stream.queue.label, min(since, to_ms), max(since, to_ms), reason, lost))
    # Within the gap a job may have finished, and its id gone to another.
    stream.tracker.clear()
    stream.landmark = None
