"""How busy each queue is, how long an outage its stream absorbs, and whether payloads last."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from collector.core.clock import DAY, HOUR, MINUTE, SECOND
from collector.core.settings import Settings, glob_matcher
from collector.core.wording import counted, show_duration, some_of
from collector.model.record import FAILED
from collector.sources.findings import OK, WARN, Finding
from collector.sources.redis.depths import read_depths
from collector.sources.redis.io.client import Redis
from collector.sources.redis.keys import FINISHED_SETS, JOB_FIELDS, Queue
from collector.sources.redis.streams import StreamInfo, as_dict, id_ms
from collector.store import indexes

_EVENTS_PER_JOB = 4
_SAMPLE_EVENTS = 100
_SAMPLE_JOBS = 5
_SAMPLE_BYTES = 2**20
_LOOKBACKS_MS = (20, SECOND, MINUTE, HOUR, 365 * DAY)
_SHORT_WINDOW_MS = 5 * MINUTE
_ADVISED_WINDOW_MS = 15 * MINUTE
_QUEUES_SHOWN = 20
# A finish's event has the name of the set that lists the job.
_FINISHES = {event.encode(): state for state, event in FINISHED_SETS.items()}


class Traffic(NamedTuple):
    queue: Queue
    max_events: int
    window_ms: float
    jobs_per_second: float
    failed_share: float
    payload_bytes: float | None  # None if no finished job is left to measure.
    removes_jobs: bool
    index_share: float | None = None  # What the index takes for each byte of payload.


def measure(redis: Redis, queues: list[Queue]) -> list[Traffic]:
    """From a few small reads per queue. Shortest window first."""
    measured = []
    all_depths = read_depths(redis, queues)
    now = redis.now_ms()
    for queue, depths in all_depths.items():
        stream = depths.stream
        if not depths.max_events:  # What little the stream holds tells nothing of the rate.
            measured.append(Traffic(queue, 0, 0, 0, 0, None, removes_jobs=False))
            continue
        if not stream or not stream.first_id:
            continue
        began = id_ms(stream.first_id)
        # A young stream that holds one burst says little about the hours to come.
        span_ms = max(now - began, MINUTE if stream.length < depths.max_events else 1)
        finishes = _latest_finishes(redis, queue, stream)
        latest = [("HSTRLEN", queue.base + job, JOB_FIELDS["data"]) for job, _ in finishes]
        latest = latest[-_SAMPLE_JOBS:]
        sizes = redis.pipeline("check", latest)
        kept = {
            key: size
            for (_, key, _), size in zip(latest, sizes, strict=True)
            if type(size) is int and size
        }
        measured.append(
            Traffic(
                queue,
                depths.max_events,
                window_ms=(depths.window_seconds(began + span_ms) or 0) * SECOND,
                jobs_per_second=stream.length / _EVENTS_PER_JOB / (span_ms / SECOND),
                failed_share=sum(state == FAILED for _, state in finishes) / max(1, len(finishes)),
                payload_bytes=sum(kept.values()) / len(kept) if kept else None,
                # BullMQ's `count` and `age` remove the oldest, so only the newest tells.
                removes_jobs=sizes[-1:] == [0],
                index_share=_index_share(redis, kept),
            )
        )
    return sorted(measured, key=lambda traffic: traffic.window_ms)


def _index_share(redis: Redis, payload_sizes: dict[bytes, int]) -> float | None:
    """From one payload, since base64 needs no index and prose one of nearly its own size."""
    readable = [key for key, size in payload_sizes.items() if size <= _SAMPLE_BYTES]
    if not readable:
        return None
    key = max(readable, key=payload_sizes.__getitem__)
    match redis.call("check", "HMGET", key, JOB_FIELDS["data"]):
        case [bytes(payload)] if payload:
            return indexes.bytes_for(payload.decode(errors="replace")) / len(payload)
    return None


def _latest_finishes(redis: Redis, queue: Queue, stream: StreamInfo) -> list[tuple[bytes, str]]:
    """Ids and states, oldest first. The least ACL lacks XREVRANGE, so this steps back in time."""
    finishes: list[tuple[bytes, str]] = []
    for lookback in _LOOKBACKS_MS:
        start = max(0, id_ms(stream.last_id) - lookback)
        page = redis.call("check", "XRANGE", queue.events, start, "+", "COUNT", _SAMPLE_EVENTS)
        # A full page ends short of the newest entry.
        if not isinstance(page, list) or (finishes and len(page) == _SAMPLE_EVENTS):
            break
        events = (as_dict(pairs) for _, pairs in page)
        finishes = [
            (event.get(b"jobId", b""), state)
            for event in events
            if (state := _FINISHES.get(event.get(b"event", b"")))
        ]
        if len(page) >= stream.length:
            break
    return finishes


def check_traffic(measured: list[Traffic], settings: Settings) -> Iterator[Finding]:
    yield from _check_windows(measured)
    skips = glob_matcher(settings.store_skip_payload_queues)
    skipped = [each.queue.label for each in measured if skips(each.queue.label)]
    removing = [t.queue.label for t in measured if t.removes_jobs and not skips(t.queue.label)]
    if skipped:
        yield Finding(OK, f"STORE_SKIP_PAYLOAD_QUEUES keeps no payloads of {some_of(skipped)}.")
    if removing:
        yield Finding(
            WARN,
            f"Jobs are removed as they finish in {some_of(removing)}. Their payloads are read "
            "early, but are lost while the collector is down, and gaps cannot be repaired. "
            "`removeOnComplete: { age: 3600 }`, and the same for removeOnFail, keeps them an hour.",
        )
    else:
        yield Finding(OK, "No queue was seen to remove jobs as they finish.")


def _check_windows(measured: list[Traffic]) -> Iterator[Finding]:
    for each in measured[:_QUEUES_SHOWN]:
        text = (
            f"{each.queue.label}: its stream of {counted(each.max_events, 'event')} absorbs a "
            f"collector outage of about {show_duration(each.window_ms)} at its recent rate."
        )
        if not each.max_events:
            yield Finding(
                WARN,
                f"{each.queue.label}: BullMQ deletes its events as it writes them, so finishes are "
                "missed. Remove `streams: { events: { maxLen: 0 } }` from its Queue objects.",
            )
        elif each.window_ms >= _SHORT_WINDOW_MS:
            yield Finding(OK, text)
        else:
            needed = each.max_events * _ADVISED_WINDOW_MS / max(each.window_ms, 1)
            step = 10 ** int(math.log10(needed))
            yield Finding(
                WARN,
                f"{text} For {show_duration(_ADVISED_WINDOW_MS)}, give every Queue object of that "
                f"name `streams: {{ events: {{ maxLen: {math.ceil(needed / step) * step} }} }}`. "
                "Redis holds those events, with the jobs' results, in memory.",
            )
    if rest := measured[_QUEUES_SHOWN:]:
        yield Finding(
            OK if rest[0].window_ms >= _SHORT_WINDOW_MS else WARN,
            f"{counted(len(rest), 'more queue')}: at least {show_duration(rest[0].window_ms)}.",
        )
