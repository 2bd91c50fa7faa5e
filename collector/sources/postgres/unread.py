"""Never skipping an event that commits late.

An event gets its id before it commits, so a reader passes ids that may yet appear. It keeps asking
for these holes until every transaction that could hold one has ended.
"""

import time
from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from collector.sources.postgres.database import NOW_MS, Database

ENDLESS = 2**62
# Ranges of ids, ends included, in order. The last one is endless, and the others are holes.
Unread = list[tuple[int, int]]

_ASK_SECONDS = 0.2
# A transaction may take an event's id a moment before it gets an id of its own.
_XID_SECONDS = 1
# Whoever inserts an event locks the table before taking an id, and until after the commit. A
# standby does not see those locks, and has to wait for all the transactions of the server.
_TRANSACTIONS = f"""select {NOW_MS}, pg_snapshot_xmin(s)::text::bigint,
  pg_snapshot_xmax(s)::text::bigint + age(pg_snapshot_xmax(s)::xid),
  case when not pg_is_in_recovery() then array(
    select virtualtransaction from pg_locks
    where relation = 'event'::regclass and mode = 'RowExclusiveLock'
      and database = (select oid from pg_database where datname = current_database())
  ) end
from pg_current_snapshot() s"""


def without(unread: Unread, ids: Sequence[int]) -> Unread:
    """`ids` are in order."""
    left = []
    for first, last in unread:
        for id in ids[bisect_left(ids, first) : bisect_right(ids, last)]:
            if id > first:
                left.append((first, id - 1))
            first = id + 1
        if first <= last:
            left.append((first, last))
    return left


def within(unread: Unread, low: int, high: int = ENDLESS) -> Unread:
    return [(max(a, low), min(b, high)) for a, b in unread if max(a, low) <= min(b, high)]


def holds(unread: Unread, id: int) -> bool:
    place = bisect_right(unread, (id, ENDLESS))
    return place > 0 and id <= unread[place - 1][1]


class Horizon:
    """The id up to which every event has committed, or never will."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.id = self.time_ms = 0
        self._next_id = self._next_ms = self._next_xid = 0
        self._writers: set[str] | None = None
        self._noted_at = self._asked_at = 0.0

    def advance(self, newest_id: int) -> None:
        """`newest_id` is that of an event which has been seen."""
        now = time.monotonic()
        if newest_id <= self.id or now < self._asked_at + _ASK_SECONDS:
            return
        self._asked_at = now
        [(now_ms, oldest_xid, next_xid, writers)] = self._db.select("horizon", _TRANSACTIONS)
        if self._next_id <= self.id:
            self._next_id, self._next_ms, self._noted_at = newest_id, now_ms, now
            self._writers, self._next_xid = None, 0
        if writers is not None:
            self._writers = set(writers).intersection(self._writers or writers)
        elif now >= self._noted_at + _XID_SECONDS:
            self._next_xid = self._next_xid or next_xid
        if self._writers == set() or 0 < self._next_xid <= oldest_xid:
            self.id, self.time_ms = self._next_id, self._next_ms
