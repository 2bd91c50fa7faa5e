"""The scan thread: compares the stored unfinished jobs with what the source holds.

Events do not cover jobs that were added before the first start or within a gap, nor those that a
drain takes away. This thread only reads. It tells the reader what differs, and the reader stores
that in order with the events, so that a job which finishes meanwhile cannot come back.
"""

import logging
import sqlite3
import threading
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from collector.core.errors import Refused, SourceDown
from collector.core.settings import Settings
from collector.model.queues import Queue
from collector.model.record import Gone, Scan
from collector.model.snapshot import JobSnapshot, whole_number
from collector.redaction.labels import label, original
from collector.service.buffer import Buffer
from collector.service.payload_check import PayloadCheck
from collector.service.scan_schedule import ScanSchedule
from collector.sources.answers import Place
from collector.sources.source import Source
from collector.store.bulk_sql import select_rows
from collector.store.caps import Caps
from collector.store.database import as_json
from collector.store.write import unfinished
from collector.store.write.job_changes import WAITING_SHARE
from collector.store.write.unfinished import IS_OPEN
from collector.tracking.job import State
from collector.tracking.messages import (
    STATE_OF,
    Inbox,
    JobsGone,
    JobsListed,
    Listed,
    Message,
    ScanEnded,
)
from collector.tracking.status import ReaderStatus

log = logging.getLogger(__name__)

JOBS_PER_SECOND = 2500  # Reading their hashes then takes under a twentieth of one Redis core.
_IDS_PER_SECOND = 50_000  # Listing an id costs Redis well under a microsecond.
_FRONT = 1000
_SEPARATOR = b"\xff\x00\xff"  # Never part of UTF-8.
_JOBS_PER_MESSAGE = 250
_POLL_SECONDS = 0.2
_QUEUES_PER_SECOND = 2500  # Asking each whether it needs a scan then takes a hundredth of a core.
_WAIT_SECONDS = 0.02
_READER_PATIENCE_SECONDS = 30


class _Interrupted(Exception):
    """The collector stops, or the reader is too far behind for a scan to be of use now."""


class ScannedJobs(NamedTuple):
    """Jobs of one state. Joined into strings, because a million separate ids would take 50 MB."""

    state: State
    ids: bytes
    due_times: bytes

    @classmethod
    def of(cls, places: list[Place]) -> "ScannedJobs":
        due_times = b" ".join(b"%d" % job.due_ms for job in places if job.due_ms is not None)
        return cls(STATE_OF[places[0].state], _SEPARATOR.join(job.id for job in places), due_times)

    def jobs(self) -> list[Listed]:
        ids = self.ids.split(_SEPARATOR)
        due_times = map(int, self.due_times.split()) if self.due_times else [None] * len(ids)
        return [Listed(id, self.state, due) for id, due in zip(ids, due_times, strict=True)]


class Scanner:
    def __init__(
        self,
        settings: Settings,
        db: sqlite3.Connection,
        source: Source,
        reader: ReaderStatus,
        inbox: Inbox,
        buffer: Buffer,
        stop: threading.Event,
    ) -> None:
        self._db = db
        self._source = source
        self._reader = reader
        self._inbox = inbox
        self._buffer = buffer
        self._stop = stop
        self._limit = unfinished.limit(Caps(db, settings).as_settings())
        self._schedule = ScanSchedule(db, source, reader, self._limit)
        self._payloads = PayloadCheck(settings, db, source, reader)
        db.execute("create temp table listed (seq integer primary key)")

    def run(self) -> None:
        while not self._stop.wait(
            max(_POLL_SECONDS, len(self._reader.streams) / _QUEUES_PER_SECOND)
        ):
            try:
                for queue, is_empty in self._schedule.due():
                    self._scan_once(queue, is_empty)
                for message in self._payloads.changed_jobs():
                    self._await_reader(message.queue)
                    self._send(message, len(message.jobs))
            except _Interrupted:
                pass
            except SourceDown as error:
                log.warning(
                    "The search for unfinished jobs waits for %s. %s", self._source.name, error
                )
            except sqlite3.DatabaseError as error:
                log.warning("The search for unfinished jobs waits for the history file: %s", error)

    def _scan_once(self, queue: Queue, is_empty: bool) -> None:
        began = time.monotonic()
        scan = Scan(self._reader.now())
        try:
            if not is_empty:
                scan = self._scan(queue, scan)
        except Refused as error:
            log.warning("%s", error)
            scan = scan._replace(was_refused=True)
        except _Interrupted:
            return
        self._inbox.put(ScanEnded(queue, scan))
        self._schedule.note(queue, scan, time.monotonic() - began)

    def _scan(self, queue: Queue, scan: Scan) -> Scan:
        self._db.execute("delete from listed")
        started_at = self._source.now_ms()
        is_whole = True
        if queue in self._reader.streams:
            pages = self._list(queue)
            self._await_reader(queue)
            is_whole = self._compare(queue, pages, started_at)
        self._find_gone(queue, started_at)
        return Scan(max(scan.started_at, started_at), is_whole=is_whole)

    def _list(self, queue: Queue) -> list[ScannedJobs]:
        status = self._reader.streams.get(queue)
        if status and status.poll and status.poll.depths.unfinished > 10 * JOBS_PER_SECOND:
            # Listing all of these takes a while, and the workers will not wait for that.
            listed_at = self._source.now_ms()
            fronts = (self._source.places(queue, state, 0, _FRONT - 1) for state in STATE_OF)
            front = [ScannedJobs.of(places) for places in fronts if places]
            self._await_reader(queue)
            self._compare(queue, front, listed_at)
        pages: list[ScannedJobs] = []
        for state in STATE_OF:
            backwards = []
            for places in self._source.unfinished(queue, state, int(self._limit.jobs) + 1):
                backwards.append(ScannedJobs.of(places))
                if self._stop.wait(len(places) / _IDS_PER_SECOND):
                    raise _Interrupted
            pages += reversed(backwards)
        return pages

    def _compare(self, queue: Queue, pages: Iterable[ScannedJobs], listed_at: int) -> bool:
        """Tell the reader of listed jobs that the file lacks or has wrong. False if it is full."""
        reuse = unfinished.ids_may_be_reused_until(self._db, queue.label)
        is_whole = True
        for page in pages:
            jobs = page.jobs()
            rows = self._rows(queue, jobs)
            room = self._room(page)
            wanted = []
            for place, job in enumerate(jobs):
                if place not in rows:
                    room -= 1
                    is_whole &= room >= 0
                    wanted += [job] if room >= 0 else []
                    continue
                status, due_at, payload, has_custom_id, seen_at = rows[place]
                state = ("delayed" if due_at else "waiting") if status == "retrying" else status
                is_wrong = state != job.state or reuse.covers(has_custom_id, seen_at)
                if payload == "missed" or (is_wrong and seen_at < listed_at):
                    wanted.append(job)
            for start in range(0, len(wanted), _JOBS_PER_MESSAGE):
                some = wanted[start : start + _JOBS_PER_MESSAGE]
                self._send(JobsListed(queue, listed_at, some), len(some))
        return is_whole

    def _rows(self, queue: Queue, jobs: list[Listed]) -> dict[int, list[Any]]:
        """The open rows of these jobs, by their place. They are noted as listed."""
        found = select_rows(
            self._db,
            "key, seq, status, due_at, payload, has_custom_id, seen_at",
            f"""json_each(?) cross join unfinished indexed by unfinished_by_id
            on unfinished.id = value and queue = ? where {IS_OPEN}""",
            *(as_json([label(job.id) for job in jobs]), queue.label),
        )
        sql = "insert or ignore into listed select value from json_each(?)"
        self._db.execute(sql, (as_json([row[1] for row in found]),))
        return {place: values for place, _, *values in found}

    def _room(self, page: ScannedJobs) -> float:
        """About how many more jobs the writer would take. Reading more would be in vain."""
        usage = unfinished.usage(self._db)
        share = 1 if page.state == "active" else WAITING_SHARE
        if usage.bytes >= self._limit.bytes * share:
            return 0
        return self._limit.jobs * share - usage.jobs

    def _find_gone(self, queue: Queue, listed_at: int) -> None:
        """Look up the stored jobs that were not listed. Some have only moved meanwhile."""
        after = 0
        while rows := select_rows(
            self._db,
            "seq, id, created_at, payload",
            f"""(
              select * from unfinished not indexed where seq > ? and queue = ? and {IS_OPEN}
                and seen_at < ? and seq not in listed order by seq limit {_JOBS_PER_MESSAGE}
            )""",
            *(after, queue.label, listed_at),
        ):
            after = rows[-1][0]
            if gone := self._gone(queue, rows):
                self._await_reader(queue)
            self._send(JobsGone(queue, gone), len(rows))

    def _gone(self, queue: Queue, rows: list[list[Any]]) -> list[Gone]:
        asked_at = self._source.now_ms()
        if not self._source.names.wants(queue):
            return [Gone(queue.label, row[1], asked_at, has_vanished=False) for row in rows]
        jobs = [(queue, original(row[1])) for row in rows]
        found = self._source.peek(jobs, ("created_at", "finished_on"))
        gone = []
        for (_, id, created_at, payload), job in zip(rows, found, strict=True):
            if not isinstance(job := job or JobSnapshot(), Refused):
                # A row that was never read has only the time of its `added` event.
                is_same = payload == "missed" or whole_number(job.created_at) == created_at
                if (has_vanished := not (job.created_at and is_same)) or job.finished_on:
                    gone.append(Gone(queue.label, id, asked_at, has_vanished))
        return gone

    def _await_reader(self, queue: Queue) -> None:
        """Wait until the reader has read every event that the queue has had so far."""
        end, order = self._source.last_position(queue), self._source.order
        deadline = time.monotonic() + _READER_PATIENCE_SECONDS
        while status := self._reader.streams.get(queue):
            if status.is_checked and (not end or order(status.last_id) >= order(end)):
                return
            if self._stop.wait(_WAIT_SECONDS) or time.monotonic() > deadline:
                raise _Interrupted

    def _send(self, message: Message, jobs: int) -> None:
        """Send, and then rest for those jobs' share of a second. Live rows go first."""
        self._inbox.put(message)
        pause = jobs / JOBS_PER_SECOND
        while not self._stop.wait(pause):
            if self._inbox.qsize() < 3 and not self._buffer.is_crowded:
                return
            pause = _WAIT_SECONDS
        raise _Interrupted
