"""Finding the stored open jobs whose payload has changed. `updateData()` sends no event."""

import sqlite3
import time
from collections.abc import Iterator
from typing import Any

from collector.core.settings import Settings
from collector.model.queues import Queue
from collector.model.record import PAYLOAD_KEPT
from collector.model.snapshot import JobSnapshot, raw
from collector.redaction.labels import original
from collector.redaction.privacy import Privacy
from collector.sources.source import Source
from collector.store.bulk_sql import select_rows
from collector.store.database import as_json
from collector.store.indexes import GIVEN
from collector.store.write import unfinished
from collector.store.write.unfinished import IS_OPEN
from collector.tracking.job_reader import Lookup
from collector.tracking.messages import STATE_OF, JobsListed, Listed
from collector.tracking.status import ReaderStatus

POLLS_PER_ROUND = 4
# The queues share these evenly, so that a backlog does not make a round dearer.
JOBS_PER_ROUND = 1000
_BYTES_PER_ROUND = 8 * 2**20


class PayloadCheck:
    """Each round compares the next few jobs of each queue, and starts over at its end."""

    def __init__(
        self, settings: Settings, db: sqlite3.Connection, source: Source, reader: ReaderStatus
    ) -> None:
        self._db = db
        self._source = source
        self._reader = reader
        self._privacy = Privacy(settings)
        self._round_seconds = POLLS_PER_ROUND * settings.metrics_poll_seconds
        self._due_at = time.monotonic() + self._round_seconds
        self._checked_to: dict[Queue, int] = {}
        self._round = 0

    def changed_jobs(self) -> Iterator[JobsListed]:
        """If a round is due, the jobs that the reader should read again."""
        if time.monotonic() < self._due_at or not self._reader.is_reading:
            return
        self._due_at = time.monotonic() + self._round_seconds
        stored = unfinished.open_counts(self._db)
        queues = [queue for queue in self._reader.streams.copy() if queue.label in stored]
        self._checked_to = {queue: self._checked_to.get(queue, 0) for queue in queues}
        self._round += 1
        turns = len(queues) // JOBS_PER_ROUND + 1  # More queues than jobs take turns.
        queues = queues[self._round % turns :: turns]
        for queue in queues:
            if ids := self._changed(queue, self._next_rows(queue, len(queues))):
                now = self._source.now_ms()
                places = (job for job in self._source.locate(queue, ids) if job.state in STATE_OF)
                jobs = [Listed(job.id, STATE_OF[job.state], job.due_ms) for job in places]
                yield JobsListed(queue, now, jobs)

    def _next_rows(self, queue: Queue, queues: int) -> list[list[Any]]:
        """A running job is read again as its run ends, and a scheduler replaces its job whole."""
        most, room = max(1, JOBS_PER_ROUND // queues), _BYTES_PER_ROUND // queues
        listed = select_rows(
            self._db,
            "seq, bytes",
            f"""(
              select seq, bytes from unfinished
              where queue = ? and seq > ? and {IS_OPEN} and status != 'active'
                and scheduler_id = '' and payload in {PAYLOAD_KEPT}
              order by seq limit ?
            )""",
            *(queue.label, self._checked_to[queue], most + 1),
        )
        seqs = []
        for seq, size in listed[:most]:
            seqs.append(seq)
            if (room := room - size) < 0:
                break
        self._checked_to[queue] = seqs[-1] if len(seqs) < len(listed) else 0
        rows = f"unfinished join unfinished_details using (seq) where {GIVEN}"
        return select_rows(self._db, "id, data", rows, as_json(seqs))

    def _changed(self, queue: Queue, rows: list[list[Any]]) -> list[bytes]:
        lookups = [Lookup(queue, original(id), ("data",)) for id, _ in rows]
        chunks = self._source.snapshots(lookups, ("name", "data"))
        found = (job for chunk in chunks for job in chunk)
        return [
            lookup.id
            for lookup, (_, data), job in zip(lookups, rows, found, strict=True)
            if isinstance(job, JobSnapshot)
            and self._privacy.payload(queue.label, raw(job.data)).text != data
        ]
