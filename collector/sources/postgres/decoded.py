"""The jobs as the slot's changes have left them, which stand in for reads of the table."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from collector.model.queues import JobKey
from collector.sources.postgres import jobs
from collector.sources.postgres.database import Database
from collector.sources.postgres.replication import DELETE, INSERT, Change, Row
from collector.tracking.job_reader import Found, Lookup
from collector.tracking.logs import LINES_TO_READ

_MAX_BYTES = 32 * 2**20  # Beyond it, the longest unchanged jobs are read from the table again.
_ROW_BYTES = 2000
_CHUNK_BYTES = 2 * 2**20


@dataclass(slots=True)
class _Job:
    row: Row = field(default_factory=dict)
    logs: list[bytes] = field(default_factory=list)
    has_all_logs: bool = False
    is_deleted: bool = False
    size: int = 0


class Decoded:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._jobs: dict[JobKey, _Job] = {}
        self._size = 0
        # A later change to one of these must wait until the run that ended has been recorded.
        self.ended: set[JobKey] = set()
        self.logging_since: dict[JobKey, float] = {}  # Oldest first, by the monotonic clock.

    def __contains__(self, key: object) -> bool:
        return key in self._jobs and "state" in self._jobs[key].row

    def state(self, key: JobKey) -> bytes | None:
        return job.row.get("state") if (job := self._jobs.get(key)) else None

    def due(self, key: JobKey) -> bytes | None:
        return job.row.get("process_at_ms") if (job := self._jobs.get(key)) else None

    def apply(self, key: JobKey, change: Change) -> None:
        table, action, row = change
        job = self._jobs.pop(key, None) or _Job()
        self._size -= job.size
        if table == "job_log":
            job.logs = [*job.logs[1 - LINES_TO_READ :], row["row"] or b""]
            self.logging_since.setdefault(key, time.monotonic())
        elif action == INSERT:
            job = _Job(row, has_all_logs=True)
        elif action == DELETE:
            self.ended.add(key)
            job.is_deleted = True
        else:
            was_active = job.row.get("state") == b"active"
            job.row |= row
            if row["finished_at_ms"] or (was_active and row["state"] != b"active"):
                self.ended.add(key)
        job.size = _ROW_BYTES + sum(map(len, filter(None, chain(job.row.values(), job.logs))))
        self._size += job.size
        self._jobs[key] = job

    def release(self) -> None:
        """All that has changed so far has been recorded."""
        for key in self.ended:
            if (job := self._jobs[key]).is_deleted or job.row.get("finished_at_ms"):
                self._drop(key)
        self.ended = set()
        if self._size > _MAX_BYTES:
            for key in list(self._jobs)[: len(self._jobs) // 4 + 1]:
                self._drop(key)

    def clear(self) -> None:
        self._jobs, self._size, self.ended, self.logging_since = {}, 0, set(), {}

    def _drop(self, key: JobKey) -> None:
        self._size -= self._jobs.pop(key).size
        self.logging_since.pop(key, None)

    def snapshots(self, lookups: Sequence[Lookup], fields: Sequence[str]) -> Iterator[list[Found]]:
        keys = [(each.queue, each.id) for each in lookups]
        known = [self._jobs[key].row if key in self else {} for key in keys]
        is_whole = ["data" in row for row in known]
        asked = [key for key, whole in zip(keys, is_whole, strict=True) if not whole]
        stored = chain.from_iterable(jobs.read_rows(self._db, asked, fields))
        chunk: list[Found] = []
        size = 0
        for row, whole in zip(known, is_whole, strict=True):
            if not whole and (now := next(stored)):
                if not row:
                    row = now
                elif row["added_at_ms"] == now.get("added_at_ms"):
                    row = {"data": now.get("data"), "opts": now.get("opts")} | row
            chunk.append(job := jobs.snapshot(self._db, row, fields) if row else None)
            if (size := size + (job.size if job else 0)) > _CHUNK_BYTES:
                yield chunk
                chunk, size = [], 0
        if chunk:
            yield chunk

    def logs(self, keys: Sequence[JobKey], most: int) -> Iterator[list[bytes]]:
        known = [self._jobs.get(key) or _Job() for key in keys]
        is_whole = [job.has_all_logs or job.is_deleted for job in known]
        asked = [key for key, whole in zip(keys, is_whole, strict=True) if not whole]
        stored = jobs.read_logs(self._db, asked, most)
        for job, whole in zip(known, is_whole, strict=True):
            yield (not whole and next(stored)) or job.logs[-most:]
