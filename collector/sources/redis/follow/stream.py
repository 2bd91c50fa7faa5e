"""One followed stream: its cursor, its tracker, and the jobs that still have to be fetched."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from collector.core.clock import SECOND
from collector.model.events import Event
from collector.model.record import Batch, Cursor, Gap, GapReason, Gone, Scan, Unfinished
from collector.sources.redis.follow.id_counter import IdCounter
from collector.sources.redis.follow.lookahead import Lookahead
from collector.sources.redis.follow.pace import Pace
from collector.sources.redis.keys import Queue
from collector.sources.redis.streams import Entry, StreamInfo, id_ms, id_order
from collector.tracking.job import Job
from collector.tracking.series import QueueSeries
from collector.tracking.status import Poll
from collector.tracking.tracker import Fate, Tracker

MAX_LEAD_MS = 5 * SECOND  # An id that is further ahead of Redis's clock is not used as a time.
ALWAYS = 2**53


class PositionSample(NamedTuple):
    """From one XINFO. Once the reader has reached this entry, it knows its own position."""

    entry_id: bytes
    entries_added: int | None  # Up to and with that entry. Redis 6.2 does not say.


@dataclass(eq=False)
class Stream:
    queue: Queue
    series: QueueSeries
    # How far entries have been read. While `fates` holds any, an earlier cursor is committed.
    cursor: Cursor
    # Until an entry has been read, trimming after this time counts as a gap.
    floor_ms: int
    tracker: Tracker = field(default_factory=Tracker)
    lookahead: Lookahead = field(default_factory=Lookahead)
    pace: Pace = field(default_factory=Pace)

    id_counter: IdCounter = field(default_factory=IdCounter)
    read_to_ms: int = 0  # The true time up to which events have been read.
    stored_jobs: list[Unfinished] = field(default_factory=list)  # Until the replay takes them.
    counted_to_ms: int = 0  # An earlier collector has counted the attempts before this time.

    # What is left to do.
    fates: deque[Fate] = field(default_factory=deque)
    changed: deque[Job] = field(default_factory=deque)  # Their hashes are to be read.
    to_save: dict[bytes, Job] = field(default_factory=dict)
    forgotten: list[Job] = field(default_factory=list)  # No longer tracked, and not yet stored.
    gone: list[Gone] = field(default_factory=list)
    scan: Scan | None = None
    gaps: list[Gap] = field(default_factory=list)
    unsaved: bool = True  # The cursor has moved since it was last delivered.

    exists: bool = False  # Redis was seen to have this stream.
    is_behind: bool = False  # More entries wait than the last read took.
    needs_check: bool = True
    needs_replay: bool = True
    maybe_vanished: bool = False
    # Entries after the batch in hand were trimmed too, and are already part of a gap.
    lost_ahead: bool = False
    position_sample: PositionSample | None = None

    # Until when the reader was away, unless the stream is known to have outlasted that. Else 0.
    unwatched_ms: int = ALWAYS
    is_at_rest: bool = False  # When it was last seen, no job was about to finish.

    poll: Poll | None = None
    active_at: float = 0
    rest_until: float = 0
    _before: Cursor | None = None

    @property
    def last_id(self) -> bytes:
        return self.cursor.last_id.encode()

    @property
    def has_work(self) -> bool:
        jobs = self.fates or self.changed or self.to_save or self.forgotten or self.gone
        return bool(self.unsaved or jobs or self.scan or self.gaps)

    @property
    def needs_position_sample(self) -> bool:
        return self.cursor.position is None and self.position_sample is None

    def was_emptied(self, info: StreamInfo) -> bool:
        """Whether unread entries came and all went again, which no XREAD would ever tell."""
        is_new = self.cursor.anchored or id_ms(info.last_id) >= self.floor_ms
        return not info.length and is_new and id_order(info.last_id) > id_order(self.last_id)

    def note_existed(self, time_ms: int = ALWAYS) -> None:
        if time_ms >= self.unwatched_ms:
            self.unwatched_ms = 0

    def note_events(self, last: Event, has_new_jobs: bool) -> None:
        self.note_existed(last.time_ms)
        is_paused = last.kind == "paused"  # BullMQ pauses a queue to obliterate it.
        is_empty = not (self.tracker.waiting or has_new_jobs)
        self.is_at_rest = (is_paused or is_empty) and not self.tracker.running

    def note_quiet(self) -> None:
        """The stream is still there, and has no new events."""
        self.is_at_rest |= not (self.tracker.waiting or self.tracker.running)

    def lose_to_deletion(self, until_ms: int) -> None:
        """Note a gap, unless the queue was at rest and had been read to its end."""
        if self.unwatched_ms or self.is_behind or not self.is_at_rest:
            self.lose(until_ms, "reset")
        else:
            self.forget_jobs()

    def move(self, **changes: Any) -> None:
        """Change fields of the cursor."""
        moved = self.cursor._replace(**changes)
        self.unsaved |= moved != self.cursor
        self.cursor = moved

    def restart(self, last_id: bytes, position: int | None, now: int) -> None:
        """Continue from an id that is no entry. Any loss up to now has been noted as a gap."""
        self.move(last_id=last_id.decode(), anchored=False, position=position)
        self.floor_ms, self.position_sample = now, None

    def lose(
        self, until_ms: int, reason: GapReason, events: int | None = None, since_ms: int = 0
    ) -> None:
        """Note a gap that starts at the cursor, or at `since_ms` if that is earlier."""
        start = id_ms(self.last_id) if self.cursor.anchored else self.floor_ms
        span = (start, until_ms, since_ms or start)
        self.gaps.append(Gap(self.queue.label, min(span), max(span), reason, events))
        self.forget_jobs()
        self.position_sample = None

    def date_gaps(self, now: int) -> None:
        """Replace times that were taken from ids which lie in the future."""
        self.gaps = [
            gap._replace(from_ms=min(gap.from_ms, self.read_to_ms or now, now), to_ms=now)
            if gap.to_ms > now + MAX_LEAD_MS
            else gap
            for gap in self.gaps
        ]

    def forget_jobs(self) -> None:
        """Within a gap a job may have finished, and its id gone to another."""
        unsaved = (each.job for each in self.tracker.unsaved.values())
        self.forgotten += [job for job in unsaved if not job.is_only_listed]
        self.tracker.clear()
        self.id_counter = IdCounter(is_denied=self.id_counter.is_denied)

    def advance(self, entries: list[Entry]) -> None:
        """Move the cursor past entries that the tracker has been fed."""
        position = self.cursor.position
        if position is None and self.position_sample:
            position = self._position_before(entries)
        self._before = self.cursor._replace(position=position)
        self.cursor = self.cursor._replace(
            last_id=entries[-1][0].decode(),
            anchored=True,
            position=None if position is None else position + len(entries),
        )
        self.lookahead.cursor_moved(len(entries))
        self.pace.note_events(len(entries))
        self.exists = self.unsaved = True

    def hand_over(self, batch: Batch) -> None:
        """Add the cursor to a batch after which no fate of the events read so far is pending."""
        if not self.needs_replay:
            oldest = next(iter(self.tracker.unsaved.values()), None)
            self.move(replay_from=oldest.position.decode() if oldest else None)
            if reading := self.id_counter.before(oldest.position if oldest else None):
                self.move(id_counter=reading.value, id_counter_ms=reading.time_ms)
        if self.unsaved or self.gaps:
            self._add(self.cursor, batch)
        self.unsaved = False

    def hand_over_to(self, fate: Fate, batch: Batch) -> None:
        """Add the cursor to a batch in which this is the stream's last fate."""
        before = self._before
        assert before
        cursor = before._replace(
            last_id=fate.event.position.decode(),
            anchored=True,
            position=None if before.position is None else before.position + fate.index + 1,
            replay_from=before.replay_from or before.last_id,
        )
        self._add(cursor, batch)

    def close(self, batch: Batch) -> None:
        """Add the findings of a scan, which must follow the events and jobs handed over so far."""
        self.hand_over(batch)
        batch.changes += self.gone
        if self.scan:
            batch.scans[self.queue.label] = self.scan
        self.gone, self.scan = [], None

    def _add(self, cursor: Cursor, batch: Batch) -> None:
        batch.cursors[cursor.key] = cursor
        batch.gaps += self.gaps
        self.gaps = []

    def _position_before(self, entries: list[Entry]) -> int | None:
        assert self.position_sample
        sampled_id, added = self.position_sample
        if added is None or id_order(sampled_id) > id_order(entries[-1][0]):
            return None
        self.position_sample = None
        ids = [self.last_id, *(entry_id for entry_id, _ in entries)]
        return added - ids.index(sampled_id) if sampled_id in ids else None
