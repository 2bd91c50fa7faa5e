"""The writer: commits batches, and sweeps and checkpoints in between."""

import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import suppress

from collector.core.clock import MINUTE, SteadyClock, now_ms
from collector.core.errors import HoofprintError
from collector.core.settings import Settings
from collector.model.record import Batch
from collector.model.shortage import FAULT, FULL, READER, Shortage
from collector.service.writer_link import Link
from collector.store import disk, lock, meta, outbox, shortage
from collector.store.checkpoints import HeldByReader, WritingConnection
from collector.store.database import bytes_in_use, damage_message, is_damage
from collector.store.retention import Retention
from collector.store.wal import WriteAheadLog
from collector.store.write import refusals, store, unfinished

log = logging.getLogger(__name__)

BUSY_SECONDS = 2
_RETRY_SECONDS = 0.5
_LAST_TRIES = 3
_CHORE_SECONDS = 1
_HEARTBEAT_SECONDS = 15
_SWEEP_RETRY_SECONDS = 5
_SWEEP_PAUSE_WHEN_BEHIND_SECONDS = 2
_SOURCE_CLOCK_WAIT_SECONDS = 5
_CAP_TOLERANCE = 1.05
_PROGRESS_STEPS = 1000  # Of SQLite's virtual machine, which takes a few hundred for a row.
_PROGRESS_SECONDS = 0.25


class Writer:
    def __init__(self, settings: Settings, db: WritingConnection, link: Link) -> None:
        self._settings = settings
        self._db = db
        self._link = link
        self._used_bytes = 0
        self._clock = SteadyClock()
        self._source_due_at = time.monotonic() + _SOURCE_CLOCK_WAIT_SECONDS
        self._retention = Retention(db, settings)
        self._unfinished_limit = unfinished.limit(settings)
        self._sweep: Iterator[int] | None = None
        self._sweep_at = self._step_at = self._chores_at = self._heartbeat_at = 0.0
        self._wal = WriteAheadLog(db)
        self._failure: Shortage | None = None
        self._progress_at = 0.0
        db.set_progress_handler(self._note_progress, _PROGRESS_STEPS)

    def run(self) -> None:
        """Write until the buffer is closed and empty."""
        closed = False
        while True:
            next_task = min(self._step_at if self._sweep else self._sweep_at, self._chores_at)
            started, is_behind = None, False
            if packed := self._link.take(max(0, next_task - time.monotonic())):
                started, is_behind = time.monotonic(), packed.was_crowded
                self._write_until_stored(packed.unpack())
                del packed  # Its jobs need not stay in memory during the chores.
            elif closed:
                return
            if not (closed := self._link.is_closed()):
                self._maintain(time.monotonic() - started if started else 0, is_behind)

    def _write_until_stored(self, batch: Batch) -> None:
        """Keep a batch while the file is in trouble. The buffer meanwhile fills, then drops."""
        last_tries = _LAST_TRIES
        while True:
            try:
                self._bound_wal()
                self._write(batch)
                break
            except sqlite3.Error as error:
                self._note_failure(error)
            last_tries -= self._link.is_closed()
            if not last_tries:
                raise HoofprintError(
                    f"Stopped with finishes unwritten, as {self._settings.store_db_path} takes "
                    "no writes. The next start reads them again, or reports a gap."
                )
            time.sleep(_RETRY_SECONDS)
            self._maintain(0)  # Retention may make the room that is lacking.
        self._note_recovery()

    def _write(self, batch: Batch) -> None:
        started = time.perf_counter()
        try:
            committed = store.commit(self._db, batch, self._unfinished_limit)
        except Exception as error:
            gaps = Batch(refusals.take_out(self._db, batch, error)).gaps_if_lost("write_failed")
            self._link.note_write_error(gaps)
            batch.gaps += gaps
            self._write(batch)
            return
        self._link.note_write(committed, time.perf_counter() - started)

    def _note_progress(self) -> None:
        """Work that ends in a failed commit is no reason for the reader to wait."""
        if (now := time.monotonic()) >= self._progress_at and not self._failure:
            self._progress_at = now + _PROGRESS_SECONDS
            self._link.note_progress()

    def _note_failure(self, error: sqlite3.Error) -> None:
        path = self._settings.store_db_path
        cause, text = FAULT, f"Cannot write {path}: {error}. Check its disk and other writers."
        if is_damage(error):  # The process goes on, since metrics matter most at such a time.
            text = damage_message(path, error)
        elif not refusals.is_about_the_file(error):
            raise HoofprintError(
                f"{path} is damaged: {error}. Restore a backup, or move the file away and "
                "run `hoofprint backfill`."
            ) from error
        elif isinstance(error, HeldByReader):
            cause, text = READER, f"Nothing is being recorded: {error}. End that read."
        elif disk.is_full(path, error):
            cause, text = FULL, str(disk.DiskFull(path))
        log.warning("%s", text)
        self._link.note_write_error([])
        last = self._failure
        if not last or last.cause != cause or last.until < now_ms() + MINUTE // 2:
            self._failure = Shortage(cause, text, now_ms() + MINUTE)
            self._link.note_shortage(self._failure)
            if cause != FAULT:
                with suppress(sqlite3.Error):  # One page may fit where a batch does not.
                    shortage.note(self._db, self._failure)

    def _note_recovery(self) -> None:
        if self._failure:
            self._failure = None
            log.info("The history file takes writes again.")
            with suppress(sqlite3.Error):  # The note also ends by itself.
                shortage.clear(self._db, meta.WRITES_FAIL)

    def _maintain(self, last_write_seconds: float, is_behind: bool = False) -> None:
        try:
            if time.monotonic() >= self._chores_at or self._is_far_over_cap():
                self._chores_at = time.monotonic() + _CHORE_SECONDS
                self._chores()
            # Old rows can be deleted later, but BullMQ trims the events that wait for the writer.
            if not is_behind or self._retention.is_over_a_cap():
                self._sweep_some(last_write_seconds)
            elif time.monotonic() >= self._step_at + _SWEEP_PAUSE_WHEN_BEHIND_SECONDS:
                self._sweep_some(0)
        except sqlite3.Error as error:
            self._note_failure(error)
            self._sweep, self._sweep_at = None, time.monotonic() + _SWEEP_RETRY_SECONDS

    def _sweep_some(self, seconds: float) -> None:
        """One step, or as much time as the last write took: deleting must keep up with adding."""
        now = time.monotonic()
        if self._sweep is None and now >= self._sweep_at and (time_ms := self._sweep_time()):
            self._end_abandoned_shipping()
            self._sweep = self._retention.sweep(time_ms)
            self._sweep_at = now + self._settings.store_sweep_seconds
            self._link.note_sweep(0, False)
        while self._sweep and now >= self._step_at:
            self._bound_wal()
            deleted = next(self._sweep, None)
            self._note_progress()
            if deleted is None:
                self._sweep = None
            self._link.note_sweep(deleted or 0, deleted is None)
            if time.monotonic() - now >= seconds and not self._is_far_over_cap():
                self._step_at = time.monotonic() + self._settings.store_sweep_pause_millis / 1000

    def _end_abandoned_shipping(self) -> None:
        """Else one start with a mistyped CLICKHOUSE_URL would keep every row for ever."""
        settings = self._settings
        is_unwanted = not settings.clickhouse_url and outbox.looks_abandoned(self._db)
        if is_unwanted and not lock.has_shipper(settings.store_db_path):
            outbox.turn_off(self._db)
            log.info("No longer keeping rows for ClickHouse, since nothing ships them.")

    def _sweep_time(self) -> int | None:
        """The earlier of our clock and the source's, so that a fast one deletes nothing early."""
        self._clock.observe(now_ms())
        reader = self._link.reader()
        if not reader.knows_source_time and time.monotonic() < self._source_due_at:
            self._sweep_at = time.monotonic() + 0.1
            return None
        return min(self._clock.now_ms(), reader.source_now)

    def _is_far_over_cap(self) -> bool:
        """Then the sweep goes on without a pause, and new rows wait for it."""
        cap = self._retention.caps.bytes()
        return cap * _CAP_TOLERANCE < bytes_in_use(self._db) and not self._link.is_closed()

    def _chores(self) -> None:
        used = bytes_in_use(self._db)
        grew = used > self._used_bytes
        self._used_bytes = used
        self._link.note_used_bytes(used)
        self._unfinished_limit = unfinished.limit(self._retention.caps.as_settings())
        if grew and self._sweep is None and self._retention.is_over_a_cap():
            self._sweep_at = 0  # The cap protects the disk, so it does not wait for the next sweep.
        self._bound_wal()
        self._note_reading()
        if self._failure and self._failure.until < now_ms():  # No write has been tried since.
            self._failure = None
        self._link.note_shortage(self._failure or shortage.current(self._db))

    def _note_reading(self) -> None:
        """Let readers of the file tell quiet queues from a collector that is away."""
        if time.monotonic() >= self._heartbeat_at and (reader := self._link.reader()).is_reading:
            self._heartbeat_at = time.monotonic() + _HEARTBEAT_SECONDS
            with suppress(sqlite3.Error):  # Nothing is lost, and the next batch reports the cause.
                meta.put(self._db, meta.READING_AT, min(now_ms(), reader.source_now))

    def _bound_wal(self) -> None:
        if self._wal.bound():
            self._note_progress()
