"""One followed queue: its cursor, its tracker, and the jobs that still have to be fetched."""

import time
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from collector.core.clock import MINUTE
from collector.model.depths import Depths
from collector.model.events import Event, Kind
from collector.model.queues import Queue
from collector.model.record import Batch, Cursor, Gap, Gone, Scan, Unfinished
from collector.redaction.labels import is_redacted
from collector.tracking.job import Job
from collector.tracking.pace import Pace
from collector.tracking.recorder import restored
from collector.tracking.series import QueueSeries
from collector.tracking.tracker import Fate, Tracker

ALWAYS = 2**53
_MAX_REPLAYED = 12_000  # A little more than a stream of the default length.


class Poll(NamedTuple):
    depths: Depths
    time_ms: int  # By the source's clock, just before it was asked.


class Reading(NamedTuple):
    """BullMQ's count of the jobs that were offered to a queue."""

    value: int
    position: bytes  # The last event at that value.
    time_ms: int


@dataclass(eq=False)
class Stream:
    """A source may extend this with what its own way of reading needs."""

    retries_keep_stacks: ClassVar[bool] = True  # Whether a manual retry leaves the earlier ones.

    queue: Queue
    series: QueueSeries
    # How far events have been read. While `fates` holds any, an earlier cursor is committed.
    cursor: Cursor
    tracker: Tracker = field(default_factory=Tracker)
    pace: Pace = field(default_factory=Pace)
    active_at: float = 0  # When a read last brought events, by the monotonic clock.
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
    # When each job was added, with the place of its event in the last read.
    arrivals: list[tuple[int, int]] = field(default_factory=list)
    unsaved: bool = True  # The cursor has moved since it was last delivered.

    exists: bool = False  # The source was seen to have this stream.
    is_behind: bool = False  # More events wait than the last read took.
    needs_check: bool = True  # The source has yet to say whether events were lost.
    needs_replay: bool = True
    maybe_vanished: bool = False
    # Until when the reader was away, unless the stream is known to have outlasted that. Else 0.
    unwatched_ms: int = ALWAYS
    is_empty: bool = False  # When it was last seen, it had no job, and none had just come.
    poll: Poll | None = None
    _before: Cursor | None = None

    @property
    def last_id(self) -> bytes:
        return self.cursor.last_id.encode()

    @property
    def has_work(self) -> bool:
        jobs = self.fates or self.changed or self.to_save or self.forgotten or self.gone
        return bool(self.unsaved or jobs or self.scan or self.gaps)

    @property
    def first_unsaved(self) -> bytes | None:
        """The position of the oldest event whose effect on an unfinished job is not stored."""
        return next((job.unsaved_from for job in self.tracker.unsaved.values()), None)

    @property
    def offers(self) -> Reading | None:
        """None until the count has been read since the last gap."""
        return None

    @property
    def is_at_rest(self) -> bool:
        """Whether it was read to its end and no job could run, so that deleting it loses none."""
        # BullMQ also pauses a queue to obliterate it.
        is_halted = self.tracker.is_paused and not self.tracker.running
        return (self.is_empty or is_halted) and not (self.unwatched_ms or self.is_behind)

    def was_emptied(self, length: int, last_id: bytes) -> bool:
        """Whether a stream of this length and end shows that unread events came and all went."""
        return False

    def note_existed(self, time_ms: int = ALWAYS) -> None:
        if time_ms >= self.unwatched_ms:
            self.unwatched_ms = 0

    def note_events(self, last: Event, has_new_jobs: bool) -> None:
        self.note_existed(last.time_ms)
        self.is_empty = not (self.tracker.waiting or self.tracker.running or has_new_jobs)

    def note_quiet(self) -> None:
        """The stream is still there, and has no new events."""
        self.is_empty |= not (self.tracker.waiting or self.tracker.running)

    def look_ahead(self) -> bool:
        """Learn what follows the cursor, for `comes_later`. True if all of that is now known.

        A source whose snapshots arrive with their events has nothing to learn.
        """
        return True

    def comes_later(self, job_id: bytes, kind: Kind) -> bool:
        """Whether this id is `added` anew, `waiting` for a manual retry or `active` further on."""
        return False

    def has_sent(self, job_id: bytes) -> bool:
        """Whether this job's snapshot came with its events, and so is surely its own."""
        return False

    def move(self, **changes: Any) -> None:
        """Change fields of the cursor."""
        moved = self.cursor._replace(**changes)
        self.unsaved |= moved != self.cursor
        self.cursor = moved

    def forget_jobs(self) -> None:
        """Within a gap a job may have finished, and its id gone to another."""
        self.forgotten += [job for job in self.tracker.unsaved.values() if not job.is_only_listed]
        self.tracker.clear()

    def replay(self, pages: Iterable[list[Event]], order: Callable[[bytes], Any]) -> None:
        """After a restart, start from the stored jobs, and feed them the events that they lack.

        `pages` lead from the cursor's `replay_from` to the cursor.
        """
        self.tracker.clear()
        stored_to: dict[bytes | None, Any] = {}
        # Events name a job by its whole id. One whose id was redacted finds its row as it changes.
        for job in (restored(row) for row in self.stored_jobs if not is_redacted(row.id)):
            # One that was stored ahead of the cursor learns its events as they are read again.
            if (seen := order(job.seen_position)) <= order(self.last_id):
                stored_to[self.tracker.put(job).id] = seen
        read = 0
        for page in pages:
            new = (
                e for e in page if (to := stored_to.get(e.job_id)) is None or order(e.position) > to
            )
            self.tracker.feed(new, time.monotonic())
            if (read := read + len(page)) > _MAX_REPLAYED:
                self.tracker.clear()
                break
        self.stored_jobs, self.needs_replay = [], False
        self.changed.extend(self.tracker.unsaved.values())

    def advance(self, events: list[Event]) -> None:
        """Move the cursor past events that the tracker has been fed."""
        self._before = self.cursor
        self.cursor = _after(self.cursor, events[-1], len(events))
        self.arrivals = [(-1, time_ms) for _, time_ms in self.arrivals]
        self.arrivals += [(n, e.time_ms) for n, e in enumerate(events) if e.kind == "added"]
        self.read_to_ms = events[-1].time_ms
        self.exists = self.unsaved = True
        self.pace.note_events(len(events))

    def hand_over(self, batch: Batch) -> None:
        """Add the cursor to a batch after which no fate of the events read so far is pending."""
        if not self.needs_replay:
            self.move(replay_from=(self.first_unsaved or b"").decode() or None)
        if self.unsaved or self.gaps:
            self._add(self.cursor, batch)
        self.unsaved = False

    def hand_over_to(self, fate: Fate, batch: Batch) -> None:
        """Add the cursor to a batch in which this is the stream's last fate."""
        before = self._before
        assert before
        cursor = _after(before, fate.event, fate.index + 1)
        self._add(
            cursor._replace(replay_from=before.replay_from or before.last_id), batch, fate.index
        )

    def close(self, batch: Batch) -> None:
        """Add the findings of a scan, which must follow the events and jobs handed over so far."""
        self.hand_over(batch)
        batch.changes += self.gone
        if self.scan:
            batch.scans[self.queue.label] = self.scan
        self.gone, self.scan = [], None

    def _add(self, cursor: Cursor, batch: Batch, up_to: int = ALWAYS) -> None:
        batch.cursors[cursor.key] = cursor
        batch.gaps += self.gaps
        self.gaps = []
        passed = bisect_right(self.arrivals, (up_to, ALWAYS))
        label = self.queue.label
        batch.added.update([(label, ms - ms % MINUTE) for _, ms in self.arrivals[:passed]])
        del self.arrivals[:passed]


def _after(cursor: Cursor, last: Event, events: int) -> Cursor:
    position = None if cursor.position is None else cursor.position + events
    return cursor._replace(last_id=last.position.decode(), anchored=True, position=position)
