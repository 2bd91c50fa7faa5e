"""What following a queue takes in PostgreSQL: the ids that are unread, and its place in a slot."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

import orjson

from collector.model.events import Event, Kind
from collector.model.queues import JobKey
from collector.model.record import Batch, Cursor, Gap, GapReason
from collector.sources.events import time_of
from collector.sources.postgres.database import Database
from collector.sources.postgres.events import id_of, position
from collector.sources.postgres.unread import ENDLESS, Unread, within
from collector.tracking.stream import ALWAYS, Stream

Mark = tuple[int, int]  # The LSN of a transaction's commit, and an event's place in it.

_LOOKAHEAD_EVENTS = 20_000
_LATER = f"""select count(*), array_agg(event || ' ' || (data ->> 'jobId'))
  filter (where event in ('added', 'waiting', 'active'))
from (
  select e.* from jsonb_array_elements(%s::jsonb) r, lateral (
    select event, data from event
    where queue = %s and id >= (r ->> 0)::bigint and id <= (r ->> 1)::bigint order by id
  ) e limit {_LOOKAHEAD_EVENTS}
) later"""


@dataclass(eq=False, kw_only=True)
class PostgresStream(Stream):
    """Its cursor names the highest id that was read. Without one, it gives the time to start at."""

    retries_keep_stacks = False

    db: Database
    unread: Unread
    mark: Mark | None = None  # Set once the slot has taken over from polling.
    whole_ms: int  # Events that were trimmed can only be missing after this time.
    trimmed_to: int = 0  # The ids before this one are known to be gone, and make no further gap.
    polled_ms: int = 0  # The time of the last event that was polled before that.
    decoded: Container[JobKey] = ()

    def __post_init__(self) -> None:
        self.start_ms = 0 if self.cursor.anchored else time_of(self.last_id)
        self._last_before, self._positions = self.last_id, [self.last_id]
        self._marks: Sequence[Mark] = ()
        self._unread_before = self.unread
        self._later: set[str] = set()
        if self.cursor.bookmark:
            unread, mark = orjson.loads(self.cursor.bookmark)
            self.unread, self.mark = list(map(tuple, unread)), mark and tuple(mark)

    def lose(self, from_ms: int, to_ms: int, reason: GapReason) -> None:
        self.gaps.append(Gap(self.queue.label, min(from_ms, to_ms), to_ms, reason, None))
        self.whole_ms = to_ms
        self.forget_jobs()

    def restart(self) -> None:
        """The last event that was read is gone. Go on by time, since ids may have gone back."""
        self.start_ms = time_of(self.last_id) + self.cursor.anchored
        self.move(last_id=position(0, self.start_ms).decode(), anchored=False)
        self.unread, self.mark = [(1, ENDLESS)], None

    def prepare(self, unread: Unread, marks: Sequence[Mark] = ()) -> None:
        """Note where the stream will stand after the next events, which have these marks."""
        self._unread_before, self.unread, self._marks = self.unread, unread, marks
        self.mark = marks[-1] if marks else self.mark

    def advance(self, events: list[Event]) -> None:
        self._last_before, self._positions = self.last_id, [event.position for event in events]
        super().advance(events)
        self.cursor = self._highest(self.cursor, len(events))

    def _add(self, cursor: Cursor, batch: Batch, up_to: int = ALWAYS) -> None:
        unread, mark = self.unread, self.mark
        if up_to != ALWAYS:  # The later events of the last read count as unread.
            id, cursor = id_of(self._positions[up_to]), self._highest(cursor, up_to + 1)
            unread = within(unread, 0, id) + within(self._unread_before, id + 1)
            mark = self._marks[up_to] if self._marks else mark
        bookmark = orjson.dumps([unread, mark]).decode()
        self.cursor = self.cursor._replace(bookmark=bookmark)
        super()._add(cursor._replace(bookmark=bookmark), batch, up_to)

    def _highest(self, cursor: Cursor, events: int) -> Cursor:
        last = max([self._last_before, *self._positions[:events]], key=id_of)
        return cursor._replace(last_id=last.decode(), anchored=id_of(last) > 0)

    def look_ahead(self) -> bool:
        unread = [(id_of(self.last_id) + 1, ENDLESS)] if self.mark else self.unread
        [(count, later)] = self.db.select("events", _LATER, unread, self.queue.name)
        self._later = set(later or ())
        return bool(count < _LOOKAHEAD_EVENTS)

    def comes_later(self, job_id: bytes, kind: Kind) -> bool:
        return f"{kind} {job_id.decode()}" in self._later

    def has_sent(self, job_id: bytes) -> bool:
        return (self.queue, job_id) in self.decoded
