"""Deciding when a queue's unfinished jobs are worth a scan, from what is polled anyway."""

import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from collector.model.queues import Queue
from collector.model.record import Scan
from collector.sources.source import Source
from collector.store.write import unfinished
from collector.tracking.messages import STATE_OF
from collector.tracking.saver import SAVED_WITHIN_MS
from collector.tracking.status import ReaderStatus, StreamStatus
from collector.tracking.stream import Poll

# A busy queue can hide a few missing jobs from a comparison of counts.
_ROUTINE_SECONDS = 3600
# After a scan that only a difference in counts asked for, rest this many times as long as it took.
_REST_FACTOR = 10
_ROOM_TO_TRY_AGAIN = 0.8
# BullMQ counts a retrying job as waiting or as delayed, so those are compared together.
_GROUPS = {"delayed": "waiting", "retrying": "waiting"}


@dataclass
class _Past:
    scan: Scan
    ended: float
    seconds: float
    poll: Poll | None = None  # One that waits to be old enough for a comparison.
    # A difference that a scan did not end, such as an id in a list that has no job.
    difference: object = None


class ScanSchedule:
    def __init__(
        self, db: sqlite3.Connection, source: Source, reader: ReaderStatus, limit: unfinished.Usage
    ) -> None:
        self._db = db
        self._source = source
        self._reader = reader
        self._limit = limit
        self._past: dict[Queue, _Past] = {}

    def note(self, queue: Queue, scan: Scan, seconds: float) -> None:
        before = self._past.get(queue)
        self._past[queue] = _Past(
            scan, time.monotonic(), seconds, None, before and before.difference
        )

    def due(self) -> Iterator[tuple[Queue, bool]]:
        """The queues to scan, smallest first, each with whether there is nothing to compare."""
        if not self._reader.is_reading:
            return
        streams = self._reader.streams.copy()
        stored = unfinished.open_counts(self._db)
        for queue in map(self._source.names.from_label, stored):
            past = self._past.get(queue)
            if queue not in streams and not (past and time.monotonic() - past.ended < 10):
                yield queue, False
        self._past = {q: p for q, p in self._past.items() if q in streams or q.label in stored}
        losses = self._losses()
        polls = {q: s.poll for q, s in streams.items() if s.poll and s.is_checked}
        for queue, poll in sorted(polls.items(), key=lambda pair: pair[1].depths.unfinished):
            past, counts = self._past.get(queue), stored.get(queue.label, Counter())
            if not past:
                is_known = len(poll.depths.counts) > len(STATE_OF)  # No count was refused.
                yield queue, is_known and not counts and not poll.depths.unfinished
            elif past.scan.started_at <= losses.get(queue.label, 0):
                yield queue, False
            elif counts or poll.depths.unfinished:
                rested = time.monotonic() - past.ended
                if rested > past.seconds * _REST_FACTOR and (
                    rested > _ROUTINE_SECONDS or self._differs(queue, past, streams[queue], counts)
                ):
                    yield queue, False

    def _losses(self) -> dict[str, int]:
        """For each queue, the last time that a gap or a lack of room may have cost it a job."""
        has_room = unfinished.usage(self._db).share_of(self._limit) < _ROOM_TO_TRY_AGAIN
        sql = """
        select queue, max(at) from (
          select queue, to_ms as at from gaps where reason != 'unshipped'
          union all select queue, left_out_at from unfinished_scans where ? and left_out_at
        ) where at <= ? group by queue
        """
        return dict(self._db.execute(sql, (has_room, self._reader.now())))

    def _differs(
        self, queue: Queue, past: _Past, status: StreamStatus, counts: Counter[str]
    ) -> bool:
        """Whether the file disagrees with a poll, in a way that later events do not explain."""
        poll = past.poll = past.poll or status.poll
        if not poll or self._reader.now() < poll.time_ms + SAVED_WITHIN_MS:
            return False
        past.poll = None
        stream = poll.depths.stream
        last_id = stream.last_position if stream and stream.length else status.last_id
        if self._source.order(status.last_id) < self._source.order(last_id):
            return False
        polled: Counter[str] = Counter()
        for name, state in STATE_OF.items():
            polled[_GROUPS.get(state, state)] += poll.depths.counts.get(name, 0)
        changed_since = self._db.execute(
            "select status, count(*) from unfinished where queue = ?"
            f" and {unfinished.IS_OPEN} and status_since >= ? group by status",
            (queue.label, poll.time_ms),
        )
        unchanged = _grouped(counts) - _grouped(dict(changed_since))
        is_quiet = status.last_id == last_id
        difference = (unchanged - polled, polled - unchanged if is_quiet else Counter())
        is_new = any(difference) and (difference, last_id) != past.difference
        past.difference = (difference, last_id)
        return is_new


def _grouped(counts: dict[str, int]) -> Counter[str]:
    grouped: Counter[str] = Counter()
    for status, count in counts.items():
        grouped[_GROUPS.get(status, status)] += count
    return grouped
