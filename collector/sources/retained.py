"""The finished jobs that a source retains: the paced range read behind repair and backfill."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import orjson

from collector.core.clock import now_ms
from collector.core.settings import Settings
from collector.model.queues import Queue
from collector.model.record import COMPLETED, Origin, Record
from collector.model.snapshot import JobSnapshot, Lineage, whole_number
from collector.redaction.privacy import Privacy, label
from collector.sources.source import Pause, Source
from collector.tracking.job_reader import ALL_FIELDS, Lookup
from collector.tracking.lineage import Ancestry
from collector.tracking.logs import LINES_TO_READ, logs_as_text, progress_as_text, secrets_of
from collector.tracking.records import add_outcome, describe, final_stack

JOBS_PER_SECOND = 4000  # About a twentieth of one Redis core.

# Takes records that hold only an identity, and returns those that are worth reading whole.
Needed = Callable[[list[Record]], list[Record]]


class RetainedPart(NamedTuple):
    records: list[Record]
    listed: int  # Jobs dealt with, needed or not.
    read_to: int  # Starting again at this finish time misses nothing.


class RetainedJobs:
    def __init__(self, source: Source, settings: Settings, origin: Origin, pause: Pause) -> None:
        self._source = source
        self._privacy = privacy = Privacy(settings)
        self._keeps_attempts = settings.store_unfinished
        self._ancestry = Ancestry(source, privacy)
        self._origin = origin
        self._pause = pause

    def pages(
        self, queue: Queue, state: str, from_ms: int, to_ms: int, needed: Needed
    ) -> Iterator[RetainedPart]:
        """The jobs that finished in a span, ends included, oldest first."""
        for members in self._source.finished(queue, state, from_ms, to_ms):
            started = time.monotonic()
            stubs = [self._stub(queue, state, *member) for member in members]
            job_ids = {id(stub): member[0] for stub, member in zip(stubs, members, strict=True)}
            missing = needed(stubs)
            lookups = [Lookup(queue, job_ids[id(stub)]) for stub in missing]
            for chunk in self._source.snapshots(lookups, ALL_FIELDS):
                records, missing = missing[: len(chunk)], missing[len(chunk) :]
                read, lookups = lookups[: len(chunk)], lookups[len(chunk) :]
                jobs = [job if isinstance(job, JobSnapshot) else JobSnapshot() for job in chunk]
                lineages = self._ancestry.lineages(jobs)
                for record, job, lineage in zip(records, jobs, lineages, strict=True):
                    self._fill(record, job, lineage)
                self._add_logs(records, jobs, read)
                yield RetainedPart(records, 0, members[0][1])
            yield RetainedPart([], len(members), members[-1][1])
            if self._pause(max(0, len(members) / JOBS_PER_SECOND - (time.monotonic() - started))):
                return

    def _stub(self, queue: Queue, state: str, job_id: bytes, finished_on: int) -> Record:
        # A worker's clock may be ahead, but nothing has finished in the future.
        at = min(finished_on, now_ms())
        return Record(queue.label, label(job_id), state, at, self._origin, finished_on=finished_on)

    def _fill(self, record: Record, job: JobSnapshot, lineage: Lineage | None) -> None:
        listed_at = record.finished_on
        if whole_number(job.finished_on) != listed_at:
            job, lineage = JobSnapshot(), None  # Removed, retried or reused since it was listed.
        outcome = job.result if record.state == COMPLETED else job.failed_reason
        describe(record, job, lineage, self._privacy, outcome=outcome)
        add_outcome(record, job)
        record.finished_on = listed_at
        if record.duration_ms is not None:
            run = (None, record.finished_at - record.duration_ms, record.finished_at)
            record.runs = orjson.dumps([(*run, record.state.lower())]).decode()
        if record.state == COMPLETED:
            record.thrown_at = 0
        elif self._keeps_attempts and record.attempts:
            record.final_stack = final_stack(record, self._privacy)

    def _add_logs(
        self, records: list[Record], jobs: list[JobSnapshot], lookups: list[Lookup]
    ) -> None:
        wanted = [
            (record, job, (lookup.queue, lookup.id))
            for record, job, lookup in zip(records, jobs, lookups, strict=True)
            if record.opts and self._privacy.keeps_logs(record.queue, record.is_errored)
        ]
        found = self._source.logs([key for *_, key in wanted], LINES_TO_READ)
        for (record, job, _), lines in zip(wanted, found, strict=True):
            record.logs = logs_as_text(lines, job, self._privacy)
            secrets = secrets_of(job, self._privacy)
            record.progress = progress_as_text(job.progress, secrets, self._privacy)
