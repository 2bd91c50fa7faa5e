"""How busy each queue is, how long an outage its stream absorbs, and whether payloads last."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from collector.core.clock import DAY, HOUR, MINUTE, SECOND
from collector.core.settings import Settings, glob_matcher
from collector.core.wording import counted, show_duration, some_of
from collector.model.depths import FINISHED, Extent
from collector.model.events import Event
from collector.model.queues import Queue
from collector.model.snapshot import JobSnapshot, raw
from collector.sources.findings import Finding, ok, warn
from collector.sources.source import Source
from collector.store import indexes
from collector.tracking.job_reader import Lookup

_EVENTS_PER_JOB = 4
_SAMPLE_EVENTS = 100
_SAMPLE_JOBS = 5
_SAMPLE_BYTES = 2**20
_LOOKBACKS_MS = (20, SECOND, MINUTE, HOUR, 365 * DAY)
_SHORT_WINDOW_MS = 5 * MINUTE
_ADVISED_WINDOW_MS = 15 * MINUTE
_QUEUES_SHOWN = 20


class Traffic(NamedTuple):
    queue: Queue
    max_events: int
    window_ms: float
    jobs_per_second: float
    failed_share: float
    payload_bytes: float | None  # None if no finished job is left to measure.
    removes_jobs: bool
    index_share: float | None = None  # What the index takes for each byte of payload.


def measure(source: Source, queues: list[Queue]) -> list[Traffic]:
    """From a few small reads per queue. Shortest window first."""
    measured = []
    all_depths = source.depths(queues)
    now = source.now_ms()
    for queue, depths in all_depths.items():
        stream = depths.stream
        if not depths.max_events:  # What little the stream holds tells nothing of the rate.
            measured.append(Traffic(queue, 0, 0, 0, 0, None, removes_jobs=False))
            continue
        if not stream or stream.first_ms is None:
            continue
        began = stream.first_ms
        # A young stream that holds one burst says little about the hours to come.
        span_ms = max(now - began, MINUTE if stream.length < depths.max_events else 1)
        finishes = _latest_finishes(source, queue, stream)
        latest = [Lookup(queue, e.job_id or b"", ("data",)) for e in finishes[-_SAMPLE_JOBS:]]
        jobs = list(chain.from_iterable(source.snapshots(latest, ("name", "data"))))
        payloads = [raw(job.data) for job in jobs if isinstance(job, JobSnapshot)]
        kept = [len(each) if isinstance(each, bytes) else each for each in payloads if each]
        measured.append(
            Traffic(
                queue,
                depths.max_events,
                window_ms=(depths.window_seconds(began + span_ms) or 0) * SECOND,
                jobs_per_second=stream.length / _EVENTS_PER_JOB / (span_ms / SECOND),
                failed_share=sum(e.kind == "failed" for e in finishes) / max(1, len(finishes)),
                payload_bytes=sum(kept) / len(kept) if kept else None,
                # BullMQ's `count` and `age` remove the oldest, so only the newest tells.
                removes_jobs=jobs[-1:] == [None],
                index_share=_index_share([p for p in payloads if isinstance(p, bytes)]),
            )
        )
    return sorted(measured, key=lambda traffic: traffic.window_ms)


def _index_share(payloads: list[bytes]) -> float | None:
    """From one payload, since base64 needs no index and prose one of nearly its own size."""
    payload = max((each for each in payloads if len(each) <= _SAMPLE_BYTES), key=len, default=b"")
    return indexes.bytes_for(payload.decode(errors="replace")) / len(payload) if payload else None


def _latest_finishes(source: Source, queue: Queue, stream: Extent) -> list[Event]:
    """Oldest first. Events can only be read forwards, so this steps back in time."""
    finishes: list[Event] = []
    for lookback in _LOOKBACKS_MS:
        start = max(0, source.time_of(stream.last_position) - lookback)
        page = next(source.events(queue, start, _SAMPLE_EVENTS), [])
        if finishes and len(page) == _SAMPLE_EVENTS:  # A full page ends short of the newest event.
            break
        finishes = [event for event in page if event.kind in FINISHED]
        if len(page) >= stream.length:
            break
    return finishes


def check_traffic(measured: list[Traffic], settings: Settings) -> Iterator[Finding]:
    if settings.postgres_slot:
        yield ok("The slot keeps events and payloads, whatever BullMQ trims or removes.")
        return
    yield from _check_windows(measured, settings)
    skips = glob_matcher(settings.store_skip_payload_queues)
    skipped = [each.queue.label for each in measured if skips(each.queue.label)]
    removing = [t.queue.label for t in measured if t.removes_jobs and not skips(t.queue.label)]
    if skipped:
        yield ok(f"STORE_SKIP_PAYLOAD_QUEUES keeps no payloads of {some_of(skipped)}.")
    if removing:
        yield warn(
            f"Jobs are removed as they finish in {some_of(removing)}. Their payloads are read "
            "early, but are lost while the collector is down, and gaps cannot be repaired. "
            "`removeOnComplete: { age: 3600 }`, and the same for removeOnFail, keeps them an hour."
        )
    else:
        yield ok("No queue was seen to remove jobs as they finish.")


def _check_windows(measured: list[Traffic], settings: Settings) -> Iterator[Finding]:
    for each in measured[:_QUEUES_SHOWN]:
        text = (
            f"{each.queue.label}: its stream of {counted(each.max_events, 'event')} absorbs a "
            f"collector outage of about {show_duration(each.window_ms)} at its recent rate."
        )
        if not each.max_events:
            yield warn(
                f"{each.queue.label}: BullMQ deletes its events as it writes them, so finishes are "
                "missed. Remove `streams: { events: { maxLen: 0 } }` from its Queue objects."
            )
        elif each.window_ms >= _SHORT_WINDOW_MS:
            yield ok(text)
        else:
            needed = each.max_events * _ADVISED_WINDOW_MS / max(each.window_ms, 1)
            step = 10 ** int(math.log10(needed))
            yield warn(
                f"{text} For {show_duration(_ADVISED_WINDOW_MS)}, give every Queue object of that "
                f"name `streams: {{ events: {{ maxLen: {math.ceil(needed / step) * step} }} }}`. "
                + (
                    "In PostgreSQL that counts the events of all queues."
                    if settings.postgres_url
                    else "Redis holds those events, with the jobs' results, in memory."
                ),
            )
    if rest := measured[_QUEUES_SHOWN:]:
        level = ok if rest[0].window_ms >= _SHORT_WINDOW_MS else warn
        yield level(
            f"{counted(len(rest), 'more queue')}: at least {show_duration(rest[0].window_ms)}."
        )
