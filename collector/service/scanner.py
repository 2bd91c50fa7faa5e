"""The scan thread: compares the stored unfinished jobs with what the source holds.

Events do not cover jobs that were added before the first start or within a gap, nor those that a
drain takes away. This thread only reads. It tells the reader what differs, and the reader stores
that in order with the events, so that a job which finishes meanwhile cannot come back.
"""

import logging
import marshal
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import Any, NamedTuple

from collector.core.errors import Refused
from collector.model.queues import Queue
from collector.model.record import Gone, Scan
from collector.model.snapshot import JobSnapshot, whole_number
from collector.redaction.labels import label, original
from collector.service.payload_check import PayloadCheck
from collector.service.scan_schedule import ScanSchedule
from collector.service.task import Interrupted, Task
from collector.sources.answers import Place
from collector.store.bulk_sql import select_rows
from collector.store.caps import Caps
from collector.store.database import as_json, open_for_reading
from collector.store.write import unfinished
from collector.store.write.job_changes import WAITING_SHARE
from collector.store.write.unfinished import IS_OPEN
from collector.tracking.job import State
from collector.tracking.messages import (
    STATE_OF,
    JobsGone,
    JobsListed,
    Listed,
    Message,
    ScanEnded,
)

log = logging.getLogger(__name__)

JOBS_PER_SECOND = 2500  # Reading their hashes then takes under a twentieth of one Redis core.
_IDS_PER_SECOND = 50_000  # Listing an id costs Redis well under a microsecond.
_FRONT = 1000
_JOBS_PER_MESSAGE = 250
_POLL_SECONDS = 0.2
_QUEUES_PER_SECOND = 2500  # Asking each whether it needs a scan then takes a hundredth of a core.
_WAIT_SECONDS = 0.02
_READER_PATIENCE_SECONDS = 30


class _Page(NamedTuple):
    """Jobs of one state. They are packed, because a million separate ids would take 50 MB."""

    state: State
    packed: bytes

    @classmethod
    def of(cls, places: list[Place]) -> "_Page":
        return cls(STATE_OF[places[0].state], marshal.dumps([(p.id, p.due_ms) for p in places]))

    def jobs(self) -> list[Listed]:
        return [Listed(id, self.state, due_ms) for id, due_ms in marshal.loads(self.packed)]


class Scanner(Task):
    subject = "The search for unfinished jobs"

    def run(self) -> None:
        self._db = db = open_for_reading(self.settings.store_db_path)
        with closing(db):
            db.executescript("pragma temp_store = memory")
            db.execute("create temp table listed (seq integer primary key)")
            self._limit = unfinished.limit(Caps(db, self.settings).as_settings())
            self._schedule = ScanSchedule(db, self.source, self.reader, self._limit)
            self._payloads = PayloadCheck(self.settings, db, self.source, self.reader)
            super().run()

    def turn(self) -> None:
        self.pause_seconds = max(_POLL_SECONDS, len(self.reader.streams) / _QUEUES_PER_SECOND)
        for queue, is_empty in self._schedule.due():
            with suppress(Interrupted):  # The reader may be behind in this queue alone.
                self._scan_once(queue, is_empty)
            self.rest(0)
        for message in self._payloads.changed_jobs():
            self._await_reader(message.queue)
            self._send(message, len(message.jobs))

    def _scan_once(self, queue: Queue, is_empty: bool) -> None:
        began = time.monotonic()
        scan = Scan(self.reader.now())
        try:
            if not is_empty:
                scan = self._scan(queue, scan)
        except Refused as error:
            log.warning("%s", error)
            scan = scan._replace(was_refused=True)
        self.inbox.put(ScanEnded(queue, scan))
        self._schedule.note(queue, scan, time.monotonic() - began)

    def _scan(self, queue: Queue, scan: Scan) -> Scan:
        self._db.execute("delete from listed")
        started_at = self.source.now_ms()
        is_whole = True
        if queue in self.reader.streams:
            pages = self._list(queue)
            self._await_reader(queue)
            is_whole = self._compare(queue, pages, started_at)
        self._find_gone(queue, started_at)
        return Scan(max(scan.started_at, started_at), is_whole=is_whole)

    def _list(self, queue: Queue) -> list[_Page]:
        status = self.reader.streams.get(queue)
        if status and status.poll and status.poll.depths.unfinished > 10 * JOBS_PER_SECOND:
            # Listing all of these takes a while, and the workers will not wait for that.
            listed_at = self.source.now_ms()
            fronts = (self.source.places(queue, state, 0, _FRONT - 1) for state in STATE_OF)
            front = [_Page.of(places) for places in fronts if places]
            self._await_reader(queue)
            self._compare(queue, front, listed_at)
        pages: list[_Page] = []
        for state in STATE_OF:
            backwards = []
            for places in self.source.unfinished(queue, state, int(self._limit.jobs) + 1):
                backwards.append(_Page.of(places))
                self.rest(len(places) / _IDS_PER_SECOND)
            pages += reversed(backwards)
        return pages

    def _compare(self, queue: Queue, pages: Iterable[_Page], listed_at: int) -> bool:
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

    def _room(self, page: _Page) -> float:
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
        asked_at = self.source.now_ms()
        if not self.source.names.wants(queue):
            return [Gone(queue.label, row[1], asked_at, has_vanished=False) for row in rows]
        jobs = [(queue, original(row[1])) for row in rows]
        found = self.source.peek(jobs, ("created_at", "finished_on"))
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
        end, order = self.source.last_position(queue), self.source.order
        deadline = time.monotonic() + _READER_PATIENCE_SECONDS
        while status := self.reader.streams.get(queue):
            if status.is_checked and (not end or order(status.last_id) >= order(end)):
                return
            if time.monotonic() > deadline:
                raise Interrupted
            self.rest(_WAIT_SECONDS)

    def _send(self, message: Message, jobs: int) -> None:
        """Send, and then rest for those jobs' share of a second. Live rows go first."""
        self.inbox.put(message)
        self.rest(jobs / JOBS_PER_SECOND)
        while self.inbox.qsize() >= 3 or self.buffer.is_crowded:
            self.rest(_WAIT_SECONDS)
