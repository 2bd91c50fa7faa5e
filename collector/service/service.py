"""The collector's main process: its threads, how they are wired, and how they stop."""

import functools
import gc
import logging
import resource
import sqlite3
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NamedTuple

from collector.core.errors import HoofprintError
from collector.core.settings import Settings
from collector.core.values import Endpoint
from collector.incidents import receivers
from collector.incidents.watcher import Health, Watcher
from collector.model.queues import QueueNames
from collector.model.record import Batch, Cursor, Unfinished
from collector.model.shortage import FAULT, FULL, Shortage
from collector.service.buffer import MAX_BYTES, Buffer
from collector.service.discoverer import Discoverer
from collector.service.follower import Follower
from collector.service.metrics.collector import Metrics
from collector.service.metrics.server import MetricsServer
from collector.service.poller import Poller
from collector.service.repair import Repairer, open_beside_writer
from collector.service.scanner import Scanner
from collector.service.task import Task
from collector.service.writer_link import Link
from collector.service.writer_process import WriterProcess
from collector.sources.connect import connect
from collector.store import disk, meta
from collector.store.checkpoints import WritingConnection
from collector.store.database import (
    damage_message,
    format_of,
    is_damage,
)
from collector.store.file_watch import FileWatch
from collector.store.lock import collector_lock
from collector.store.write import store, unfinished
from collector.tracking.registry import Registry

log = logging.getLogger(__name__)

_JOBS_TO_RESTORE = 10_000  # The others stay on the disk, and join their finishes there.
_SIGNAL_SECONDS = 0.25
_READER_STOP_SECONDS = 8
_WRITER_STOP_SECONDS = 15


class _Saved(NamedTuple):
    first_prefix: str
    first_start: int | None
    cursors: list[Cursor]
    jobs: list[Unfinished]
    checkpoint: int = 0


class Service:
    def __init__(self, settings: Settings, stop: threading.Event) -> None:
        self._settings = settings
        self._stop = stop
        self._failure: BaseException | None = None
        self._has_writer = False
        self._awaited_bytes = 0  # Set if the disk was too full to start the writer.
        self._abandoned: sqlite3.Connection | None = None
        self._receivers = receivers.from_settings(settings)
        _tune_interpreter()
        self._writer = WriterProcess(settings) if settings.store_enabled else None
        self._metrics = Metrics(settings, self._writer.pid if self._writer else None)
        self._buffer = Buffer(
            settings.store_write_buffer,
            settings.store_batch_size,
            settings.store_flush_millis / 1000,
            _buffer_bytes(settings),
        )
        self._buffer.may_drop = not settings.postgres_slot
        self._metrics.buffer_depth.set_function(self._buffer.__len__)

    def run(self) -> bool:
        """Collect until `stop` is set or a thread dies, then write what is in the buffer.

        Returns True if the process has to start anew: the history file was taken away, or a disk
        that was full at the start has room.
        """
        settings, path = self._settings, self._settings.store_db_path
        address = Endpoint(settings.metrics_host or settings.server_host, settings.metrics_port)
        with ExitStack() as stack:
            db = lock = saved = None
            if self._writer:
                stack.callback(self._writer.close)
                try:
                    format_of(path)  # Leaves no lock beside a file that is not ours.
                    lock = stack.enter_context(collector_lock(path))
                    db = open_beside_writer(settings)
                    saved = self._load(db)
                except disk.DiskFull as error:
                    log.error("%s Until then only metrics are kept.", error)
                    self._metrics.shortage = Shortage(FULL, str(error))
                    self._awaited_bytes = disk.free_bytes(path) + disk.LEAST_FREE_BYTES
            server = stack.enter_context(MetricsServer(address, self._metrics))
            files = FileWatch(path) if db else None
            reader, *writers = self._start_threads(saved, lock)
            self._spawn("metrics", server.serve_forever)
            log.info("Collecting. Metrics are at http://%s/metrics", address)

            change, has_room = None, False
            # Another thread may receive a signal, whose handler then waits for this one to wake.
            while not self._stop.wait(_SIGNAL_SECONDS):
                if files and (change := files.change()):
                    log.error("%s. Starting anew, to record what the queues still have.", change)
                    self._stop.set()
                elif has_room := 0 < self._awaited_bytes <= disk.free_bytes(path):
                    log.info(
                        "The disk has room. Starting anew, to record what the queues still have."
                    )
                    self._stop.set()
            reader.join(_READER_STOP_SECONDS)
            self._buffer.close()
            for thread, seconds in zip(writers, (_WRITER_STOP_SECONDS, 1, 1), strict=False):
                thread.join(seconds)
            if writers and writers[0].is_alive():
                raise HoofprintError(
                    "Stopped before the disk had taken everything. The next start reads the "
                    "unwritten finishes again, or reports a gap."
                )
            if db and files and change:
                files.prepare_restart(db)
                # Closing the connection could delete a log that now belongs to another file.
                self._abandoned = db
                return True
            if db:
                _empty_log(db)  # Then the file alone is whole, even if the console has it open.
                db.close()
        if isinstance(self._failure, HoofprintError):
            raise self._failure
        if self._failure:
            raise HoofprintError(f"The collector stopped on an internal error: {self._failure!r}")
        return has_room

    def _load(self, db: WritingConnection) -> _Saved | None:
        """What the last run left, or None if the file is too damaged to say."""
        settings = self._settings
        try:
            if disk.is_full(settings.store_db_path):
                _empty_log(db)  # It may be what has filled the disk.
            meta.put(db, meta.KEEPS_UNFINISHED, settings.store_unfinished)
            return _Saved(
                meta.settle_first_prefix(db, settings.queue_prefix[0]),
                meta.get(db, meta.FIRST_START, None),
                store.saved_cursors(db),
                unfinished.open_jobs(db, _JOBS_TO_RESTORE if settings.store_unfinished else 0),
                meta.get(db, meta.CHECKPOINT),
            )
        except sqlite3.DatabaseError as error:
            if not is_damage(error):
                if disk.is_full(settings.store_db_path, error):
                    raise disk.DiskFull(settings.store_db_path) from error
                raise
            self._metrics.shortage = Shortage(FAULT, damage_message(settings.store_db_path, error))
            log.error("%s Until then only metrics are kept.", self._metrics.shortage.text)
            return None

    def _start_threads(self, saved: _Saved | None, lock: int | None) -> list[threading.Thread]:
        """Returns the reader, then with a file the writer and the repairer, and the watcher."""
        settings, metrics, stop = self._settings, self._metrics, self._stop
        self._has_writer = saved is not None
        saved = saved or _Saved(settings.queue_prefix[0], None, [], [])
        names = QueueNames(settings, saved.first_prefix)
        registry = Registry(names, metrics.queues, saved.cursors, saved.jobs)
        saved.jobs.clear()
        source = functools.partial(connect, settings, names, metrics.observe_redis)  # One a thread.
        follower = Follower(settings, source(), registry, self._deliver, saved.first_start)
        inbox, status = follower.inbox, follower.status
        metrics.reader, status.stored_checkpoint = status, saved.checkpoint
        watcher = Watcher(
            *(settings, source(), status, metrics.watch, metrics.queues, self._receivers, stop),
            lambda: Health(metrics.polls_up, metrics.shortage),
        )

        def start(name: str, kind: type[Task]) -> threading.Thread:
            task = kind(settings, source(), status, inbox, self._buffer, metrics, stop)
            return self._spawn(name, task.run)

        threads = []
        if self._has_writer:
            assert self._writer and lock is not None
            link = Link(self._buffer, status, metrics)
            threads.append(self._spawn("writer", functools.partial(self._writer.run, link, lock)))
            threads += [start("repair", Repairer), self._spawn("watch", watcher.run)]
            if settings.store_unfinished:
                start("scan", Scanner)
        elif metrics.shortage:
            threads.append(self._spawn("watch", watcher.run_without_file))
        start("discovery", Discoverer)
        start("depths", Poller)
        return [self._spawn("reader", lambda: follower.run(stop)), *threads]

    def _deliver(self, batch: Batch) -> None:
        gaps = list(batch.gaps)
        is_stored = self._has_writer and self._buffer.put(batch)
        # Without a writer no cursor moves, so after a full disk these are read again.
        if self._settings.store_enabled and not is_stored and not self._awaited_bytes:
            self._metrics.writes_dropped.inc(len(batch.records))
            gaps += batch.gaps_if_lost("dropped")
        self._metrics.note_gaps(gaps)
        for gap in gaps:
            log.warning("Finishes of %r may be missing (%s); see /v1/gaps.", gap.queue, gap.reason)

    def _spawn(self, name: str, work: Callable[[], None]) -> threading.Thread:
        """Start a thread. If it ends, so does the process, which would otherwise lose history."""

        def run() -> None:
            try:
                work()
            except BaseException as error:
                self._failure = self._failure or error
                if not isinstance(error, HoofprintError):
                    log.exception("The %s thread died.", name)
            finally:
                self._stop.set()

        thread = threading.Thread(target=run, name=name, daemon=True)
        thread.start()
        return thread


def _buffer_bytes(settings: Settings) -> int:
    """One write must not take the file far past a small cap, or fill a small disk."""
    path = settings.store_db_path
    room = max(disk.bytes_on_disk(path) + disk.free_bytes(path), 2**24) // 2
    return min(MAX_BYTES, min(room, settings.store_max_bytes or room) // 25)


def _empty_log(db: WritingConnection) -> None:
    with suppress(sqlite3.Error):
        db.empty_log(seconds=2)


def _tune_interpreter() -> None:
    # The reader, and the thread that feeds the writer, wait for the GIL after every system call.
    sys.setswitchinterval(0.0003)
    # Batches make many objects and no cycles, so frequent collections only cost time.
    gc.freeze()  # A collection would also write to pages that the writer shares, and copy them.
    gc.set_threshold(200_000, 10, 10)
    # A cluster takes a connection per hash tag.
    with suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 16_384 if hard == resource.RLIM_INFINITY else min(hard, 16_384)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
