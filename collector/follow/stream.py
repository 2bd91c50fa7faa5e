"""One followed stream: where it stands, and the work that its last entries left."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from collector.bullmq.events import Finish, Job, Tracker
from collector.bullmq.keys import Queue
from collector.bullmq.streams import Entry, StreamInfo, id_ms, id_order
from collector.history.record import Cursor, Gap, GapReason
from collector.metrics.queues import QueueSeries


@dataclass(eq=False)
class Stream:
    queue: Queue
    series: QueueSeries
    # As read. Until `finishes` is empty, only a part of that may be committed.
    cursor: Cursor
    # With no anchor: the time from which entries should not have been trimmed.
    floor_ms: int
    tracker: Tracker = field(default_factory=Tracker)

    finishes: deque[Finish] = field(default_factory=deque)
    changed: deque[Job] = field(default_factory=deque)
    gaps: list[Gap] = field(default_factory=list)
    unsaved: bool = True
    needs_check: bool = True
    needs_replay: bool = True
    maybe_vanished: bool = False
    # Entries after the batch in hand are gone too, and already counted.
    lost_ahead: bool = False
    # An id, and how many entries the stream had taken up to it; None on Redis 6.2.
    landmark: tuple[bytes, int | None] | None = None
    # Ids brought back by events that lie ahead, and how far ahead those were read.
    reopened: dict[bytes, tuple[bytes, bytes | None]] = field(default_factory=dict)
    scouted_to: bytes = b"0-0"
    scouted_lead: int = 0

    active_at: float = 0
    rest_until: float = 0
    _before: Cursor | None = None

    @property
    def last_id(self) -> bytes:
        return self.cursor.last_id.encode()

    @property
    def has_work(self) -> bool:
        return bool(self.finishes or self.changed or self.gaps or self.unsaved)

    @property
    def needs_landmark(self) -> bool:
        return self.cursor.position is None and self.landmark is None

    def was_emptied(self, info: StreamInfo) -> bool:
        """Whether unread entries came and all went again, which no XREAD would ever tell."""
        is_new = self.cursor.anchored or id_ms(info.last_id) >= self.floor_ms
        return not info.length and is_new and id_order(info.last_id) > id_order(self.last_id)

    def move(self, **changes: Any) -> None:
        """Change fields of the cursor."""
        moved = self.cursor._replace(**changes)
        self.unsaved |= moved != self.cursor
        self.cursor = moved

    def restart(self, last_id: bytes, position: int | None, now: int) -> None:
        """Go on without an anchor, everything up to now being accounted for."""
        self.move(last_id=last_id.decode(), anchored=False, position=position)
        self.floor_ms, self.landmark = now, None

    def lose(
        self, until_ms: int, reason: GapReason, events: int | None = None, since_ms: int = 0
    ) -> None:
        """Note a gap that starts at the cursor, or at `since_ms` if that is earlier."""
        start = id_ms(self.last_id) if self.cursor.anchored else self.floor_ms
        span = (start, until_ms, since_ms or start)
        self.gaps.append(Gap(self.queue.label, min(span), max(span), reason, events))
        # Within the gap a job may have finished, and its id gone to another.
        self.tracker.clear()
        self.landmark = None

    def advance(self, entries: list[Entry]) -> None:
        """Move the cursor past entries that the tracker has been fed."""
        position = self.cursor.position
        if position is None and self.landmark:
            position = self._position_before(entries)
        self._before = self.cursor._replace(position=position)
        oldest = (next(iter(jobs.values()), None) for jobs in self.tracker.tables())
        replay_from = min((job.first_event for job in oldest if job), key=id_order, default=None)
        self.cursor = self.cursor._replace(
            last_id=entries[-1][0].decode(),
            anchored=True,
            position=None if position is None else position + len(entries),
            replay_from=replay_from.decode() if replay_from else None,
        )
        self.scouted_lead = max(0, self.scouted_lead - len(entries))
        self.unsaved = True

    def cursor_at(self, finish: Finish) -> Cursor:
        """The cursor to commit when this is the last finish that has its record."""
        before = self._before
        assert before
        return before._replace(
            last_id=finish.event_id.decode(),
            anchored=True,
            position=None if before.position is None else before.position + finish.index + 1,
            replay_from=before.replay_from or before.last_id,
        )

    def _position_before(self, entries: list[Entry]) -> int | None:
        assert self.landmark
        landmark_id, added = self.landmark
        if added is None or id_order(landmark_id) > id_order(entries[-1][0]):
            return None
        self.landmark = None
        ids = [self.last_id, *(entry_id for entry_id, _ in entries)]
        return added - ids.index(landmark_id) if landmark_id in ids else None
