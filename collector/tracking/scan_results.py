"""Applying to a stream what the other threads have found in the source."""

import time

from collector.model.events import Event
from collector.model.record import Gone
from collector.redaction.labels import original
from collector.tracking.messages import Listed
from collector.tracking.stream import Poll, Stream


def apply_poll(stream: Stream, poll: Poll | None) -> None:
    stream.poll = poll
    depths = poll.depths if poll else None
    if poll and depths and depths.stream:
        stream.exists = True
        stream.note_existed(poll.time_ms)
        if depths.stream.last_position == stream.last_id:
            if not depths.unfinished:
                stream.note_quiet()
            if poll.time_ms > stream.read_to_ms:  # Or the queue may have been resumed meanwhile.
                stream.tracker.is_paused = depths.is_paused and not depths.counts.get("active")
        stream.needs_check |= stream.was_emptied(depths.stream.length, depths.stream.last_position)
        # A hash does not say when a retry or a promotion made its job ready, but the events do.
        # They are also timed by the source's clock, and not by a worker's.
        for job_id in depths.ready_since:
            if (job := stream.tracker.waiting.get(job_id)) and job.ready_ms:
                depths.ready_since[job_id] = job.ready_ms
        for job_id in depths.active_since:
            if job := stream.tracker.running.get(job_id):
                depths.active_since[job_id] = job.runs[-1].started_ms
    stream.series.note_depths(depths)


def apply_listed(stream: Stream, time_ms: int, jobs: list[Listed]) -> None:
    seen = Event("other", None, time_ms, stream.last_id)
    stream.is_empty = False
    for job_id, state, due_ms in jobs:
        job = stream.tracker.note_listed(job_id, state, due_ms, seen, time.monotonic())
        stream.to_save[job_id] = job


def apply_gone(stream: Stream, jobs: list[Gone]) -> None:
    for gone in jobs:
        job = stream.tracker.get(original(gone.id))
        if not job or job.seen_ms < gone.seen_at:
            stream.tracker.drop(original(gone.id))
            stream.gone.append(gone)
