"""The feed that loses nothing: it decodes a replication slot, and polls while it has none.

A queue passes from polling to the slot at its first change there. What the table has of it before
that change is polled first, and what polling has already read is passed over.
"""

import logging
import time
from collections import deque
from collections.abc import Iterator
from typing import cast

from collector.core.clock import SECOND
from collector.core.errors import SourceDown, UsageError
from collector.model.depths import FINISHED
from collector.model.events import Event, Kind
from collector.model.queues import JobKey
from collector.model.snapshot import whole_number
from collector.sources.events import order, time_of
from collector.sources.postgres import events
from collector.sources.postgres.database import Database
from collector.sources.postgres.decoded import Decoded
from collector.sources.postgres.events import id_of
from collector.sources.postgres.polling import MAX_HOLES, PollingFeed
from collector.sources.postgres.replication import DELETE, INSERT, Change, Replication, Transaction
from collector.sources.postgres.slot import read_slot
from collector.sources.postgres.stream import Mark, PostgresStream
from collector.sources.postgres.unread import ENDLESS, Horizon, Unread, holds
from collector.tracking.assembler import Assembler
from collector.tracking.pace import PAUSE_SECONDS
from collector.tracking.registry import Registry
from collector.tracking.status import ReaderStatus

log = logging.getLogger(__name__)

_WAIT_SECONDS = 0.1
_CHORE_SECONDS = 0.5
_RETRY_SLOT_SECONDS = 5
_ROUND_CHANGES = 5000
_ROUND_SECONDS = 0.2
# A restart must decode again what is only in memory, so that is not acknowledged for this long.
_LONGEST_HOLD_SECONDS = 600
_MOVES = ("waiting", "delayed", "waiting-children", "active", "stalled", "removed", *FINISHED)


class SlotFeed(PollingFeed):
    def __init__(
        self, db: Database, registry: Registry, assembler: Assembler, status: ReaderStatus
    ) -> None:
        super().__init__(db, registry, assembler, status)
        self.decoded = Decoded(db)
        self._link: Replication | None = None
        self._problem: str | None = None
        self._lsn = self._checkpoint = self._opened_lsn = self._last_id = 0
        self._opened_heads: dict[str, int] = {}
        self._past: deque[tuple[float, int]] = deque()  # How far it had read, at some times.
        self._pending: dict[PostgresStream, list[tuple[Event, Mark]]] = {}
        self._resent: dict[PostgresStream, list[Event]] = {}  # Those to replay after a restart.
        self._taken: set[PostgresStream] = set()
        self._is_behind = self._is_full = False
        self._open_at = self._chores_at = 0.0

    def _read(self) -> None:
        self._flush()
        if not self._link and time.monotonic() >= self._open_at:
            self._open()
        if not self._link:
            super()._read()
            return
        started, changes = time.monotonic(), 0
        self._is_behind = self._lsn < self._opened_lsn
        for transaction in self._link.transactions(0 if self._is_full else _WAIT_SECONDS):
            self._apply(transaction)
            changes += len(transaction.changes)
            if changes >= _ROUND_CHANGES or time.monotonic() > started + _ROUND_SECONDS:
                self._is_full = True
                break
        else:
            self._is_full = False
        self._flush()
        if time.monotonic() >= self._chores_at:
            self._do_chores(self._link)
        if not self._is_full:
            time.sleep(max(0, started + PAUSE_SECONDS - time.monotonic()))

    def _fail(self, error: SourceDown) -> None:
        if self._link:
            self._link.close()
            self._link, self._open_at = None, 0
        super()._fail(error)

    def _open(self) -> None:
        heads, slot = events.heads(self._db), read_slot(self._db)
        stored = self._status.stored_checkpoint
        if slot.is_unlimited:
            if not stored:
                raise UsageError(slot.problem)
            log.error(slot.problem)  # To stop reading it now would only fill the disk sooner.
            slot = slot._replace(problem=None)
        # A slot that is ahead of the file is a new one, and a server that is behind it another.
        is_same = slot.acknowledged_lsn <= max(stored, self._lsn) <= slot.server_lsn
        if slot.problem or not is_same:
            for stream in [each for each in self._streams.values() if each.mark]:
                super()._check(stream)
            self.decoded.clear()
            self._lsn, self._resent = 0, {}
        if slot.problem:
            if slot.problem != self._problem:
                log.error("Polling, in place of decoding. %s", slot.problem)
            self._problem, self._open_at = slot.problem, time.monotonic() + _RETRY_SLOT_SECONDS
            return
        if not self._lsn:
            self._lsn = stored if is_same else slot.acknowledged_lsn
            self._past, self._checkpoint = deque([(0, self._lsn)]), 0
            # This tells the slot from a later one, so it is stored before any of its events.
            self._store_checkpoint(self._lsn)
        self._db.listen(False)
        self._link = Replication(self._db, self._lsn)
        self._opened_heads, self._opened_lsn, self._problem = heads, slot.server_lsn, None
        self._busy, self._others, self._heads, self._swept_to = set(), {}, {}, 0
        log.info("Decoding the slot %s.", self._db.settings.postgres_slot)

    def _apply(self, transaction: Transaction) -> None:
        """Whatever can fail comes first, so that a transaction is taken whole or not at all."""
        changes = list(self._ours(transaction))
        if any(key in self.decoded.ended for _, _, key, _ in changes):
            self._flush()
        # The jobs that have changed and had no event, with what they were before.
        silent: dict[JobKey, tuple[PostgresStream, int, Change, bytes | None, bytes | None]] = {}
        announced = set()
        for place, stream, key, change in changes:
            if key:
                if change.table == "job":
                    was = silent[key][3:] if key in silent else self._standing(stream, key)
                    silent[key] = (stream, place, change, *was)
                self.decoded.apply(key, change)
                continue
            id, time_ms = (int(change.row[column] or 0) for column in ("id", "created_at_ms"))
            kind, data = change.row["event"] or b"", change.row["data"] or b""
            event, self._last_id = events.parse(id, time_ms, kind.decode(), data), id
            self._offer(stream, event, (transaction.lsn, place))
            if event.kind in _MOVES:
                announced.add((stream.queue, event.job_id))
        for key, (stream, place, change, *before) in sorted(silent.items(), key=lambda x: x[1][1]):
            if key not in announced:
                mark = (transaction.lsn, len(transaction.changes) + place)
                for event in _unannounced(key[1], change, transaction.time_ms, *before):
                    self._offer(stream, event, mark)
        self._lsn = max(self._lsn, transaction.end_lsn)
        self._is_behind |= 0 < transaction.time_ms < self._status.now() - SECOND

    def _ours(
        self, transaction: Transaction
    ) -> Iterator[tuple[int, PostgresStream, JobKey | None, Change]]:
        """The changes to followed queues, each with its place and, unless an event, its job.

        After each part's places, as many are left for the events that its changes lack.
        """
        for place, change in enumerate(transaction.changes, 2 * transaction.earlier):
            table, _, row = change
            if not (stream := self._stream_of((row["queue"] or b"").decode())):
                continue
            if not stream.mark:
                own = (c.row for c in transaction.changes if c.table == "event")
                ids = (int(each["id"] or 0) for each in own if each["queue"] == row["queue"])
                if not (first_id := next(ids, self._last_id and self._last_id + 1)):
                    continue
                self._take_over(stream, first_id)
            id = row["id" if table != "job_log" else "job_id"] or b""
            yield place, stream, None if table == "event" else (stream.queue, id), change

    def _standing(self, stream: PostgresStream, key: JobKey) -> tuple[bytes | None, bytes | None]:
        """A job's state and due time, as far as they are known."""
        if key in self.decoded:
            return self.decoded.state(key), self.decoded.due(key)
        job = stream.tracker.get(key[1])
        return (job.state.encode(), b"%d" % (job.due_ms or 0)) if job else (None, None)

    def _offer(self, stream: PostgresStream, event: Event, mark: Mark) -> None:
        assert stream.mark
        if mark <= stream.mark:
            start = stream.needs_replay and stream.cursor.replay_from
            if start and event.time_ms >= time_of(start.encode()) - SECOND:
                self._resent.setdefault(stream, []).append(event)
            return
        id = id_of(event.position)
        was_polled = not holds(stream.unread, id) if id else event.time_ms < stream.polled_ms
        if not was_polled and event.time_ms >= stream.start_ms:
            self._pending.setdefault(stream, []).append((event, mark))

    def _take_over(self, stream: PostgresStream, first_id: int) -> None:
        if first_id > id_of(stream.last_id):
            stream.maybe_vanished = False
            super()._check(stream)
        elif stream.needs_replay:
            super()._replay(stream)
        if not stream.cursor.anchored:
            stream.unread = [(1, ENDLESS)]
        self._horizon.id = max(0, first_id - MAX_HOLES)  # A later commit comes through the slot.
        try:
            while self._poll([stream], first_id - 1):
                pass
        finally:
            self._horizon = Horizon(self._db)
        stream.mark, stream.polled_ms = (0, 0), time_of(stream.last_id)
        stream.decoded, stream.unsaved = self.decoded, True

    def _look_for_trimming(self, stream: PostgresStream, given_up: Unread) -> None:
        if not self._link:
            super()._look_for_trimming(stream, given_up)

    def _resume(self, stream: PostgresStream) -> None:
        stream.decoded = self.decoded
        if stream.needs_replay:
            resent = self._resent.get(stream, [])
            stream.replay((self._with_implied(stream, page) for page in [resent]), order)
            self._resent.pop(stream, None)
        stream.needs_check = stream.maybe_vanished

    def _flush(self) -> None:
        for stream, pending in list(self._pending.items()):
            self._resume(stream)
            own = {id(event): mark for event, mark in pending}
            found, mark = self._with_implied(stream, [event for event, _ in pending]), (0, 0)
            marks = [mark := own.get(id(event), mark) for event in reversed(found)]
            stream.prepare(stream.unread, marks[::-1])
            stream.is_behind = self._is_behind
            self._assembler.take(stream, found)
            self._taken.add(stream)
            del self._pending[stream]
        self._settle(list(self._taken))
        self._taken = set()
        self.decoded.release()

    def _do_chores(self, link: Replication) -> None:
        self._chores_at = time.monotonic() + _CHORE_SECONDS
        if self._lsn >= self._opened_lsn and not self._is_behind:
            for stream in list(self._streams.values()):
                if not stream.mark:
                    self._take_over(stream, self._opened_heads.get(stream.queue.name, 0) + 1)
                if stream.needs_check:
                    self._resume(stream)
                    is_gone = stream.needs_check and stream.queue.name not in events.heads(self._db)
                    self._finish_check(stream, is_gone)
                stream.is_behind = False
            self._settle(list(self._streams.values()))
        self._db.now_ms()  # A server that shuts down waits for this connection to end.
        if not self._resent:
            self._past.append((time.monotonic(), self._lsn))
        unsaved = (next(iter(s.tracker.unsaved.values()), None) for s in self._streams.values())
        times = [job.unsaved_since for job in unsaved if job and self._db.settings.store_unfinished]
        held_at = min([*times, *self.decoded.logging_since.values(), time.monotonic()])
        held_at = max(held_at, time.monotonic() - _LONGEST_HOLD_SECONDS)
        while len(self._past) > 1 and self._past[1][0] <= held_at:
            self._past.popleft()
        self._store_checkpoint(self._past[0][1])
        # One that is beyond ours was of another server. To acknowledge 0 only shows that we live.
        stored = self._status.stored_checkpoint
        link.acknowledge(stored if stored <= self._checkpoint else 0)

    def _store_checkpoint(self, lsn: int) -> None:
        if lsn > self._checkpoint:
            self._checkpoint = lsn
            self._assembler.checkpoint(lsn)


def _unannounced(
    id: bytes, change: Change, time_ms: int, was: bytes | None, was_due: bytes | None
) -> Iterator[Event]:
    """The events that Redis would have for a change that has none here."""
    row, at = change.row, events.position(0, time_ms)
    if change.action == DELETE:
        if was and was.decode() not in FINISHED:
            yield Event("removed", id, time_ms, at, was)
        return
    if change.action == INSERT:
        yield Event("added", id, time_ms, at, name=row["name"])
    state, due = row["state"] or b"", row["process_at_ms"]
    has_moved = state != was or (state == b"delayed" and due != was_due)
    if (has_moved or change.action == INSERT) and state.decode() not in ("active", *FINISHED):
        due_ms = whole_number(due) if state == b"delayed" else None
        yield Event(cast(Kind, state.decode()), id, time_ms, at, was, due_ms=due_ms)
