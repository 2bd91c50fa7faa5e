"""Reading the finished jobs that Redis retains: the paced range read behind repair and backfill."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import orjson

from collector.core.clock import now_ms
from collector.core.errors import HoofprintError
from collector.core.settings import Settings
from collector.model.record import COMPLETED, Record, Source
from collector.model.snapshot import JobSnapshot, Lineage, whole_number
from collector.redaction.privacy import Privacy, label
from collector.sources.redis.discovery import Pause
from collector.sources.redis.hashes import Lookup, read_hashes
from collector.sources.redis.io.client import Redis
from collector.sources.redis.io.wire import Command, ReplyError
from collector.sources.redis.keys import FINISHED_SETS, Queue, QueueNames
from collector.store.write.rows import is_errored
from collector.tracking.lineage import Ancestry
from collector.tracking.logs import LogPolicy, logs_as_text, progress_as_text, read_logs, secrets_of
from collector.tracking.records import add_outcome, describe, final_stack

JOBS_PER_SECOND = 4000  # About a twentieth of one Redis core.
_PAGE = 250

# Takes records that hold only an identity, and returns those that are worth reading whole.
Needed = Callable[[list[Record]], list[Record]]


class Unreadable(HoofprintError):
    """Redis refuses to list a queue's finished jobs."""


class Page(NamedTuple):
    records: list[Record]
    listed: int  # Jobs dealt with, needed or not.
    read_to: int  # Starting again at this finish time misses nothing.


class RetainedJobs:
    def __init__(
        self, redis: Redis, names: QueueNames, settings: Settings, source: Source, pause: Pause
    ) -> None:
        self._redis = redis
        self._privacy = privacy = Privacy(settings)
        self._logs = LogPolicy(settings, privacy)
        self._keeps_attempts = settings.store_unfinished
        self._ancestry = Ancestry(redis, names, privacy)
        self._source = source
        self._pause = pause

    def count(self, queue: Queue, state: str, from_ms: int, to_ms: int) -> int:
        return int(self._ask(queue, ("ZCOUNT", _set(queue, state), from_ms, to_ms)))

    def pages(
        self, queue: Queue, state: str, from_ms: int, to_ms: int, needed: Needed
    ) -> Iterator[Page]:
        """The jobs that finished in a span, ends included, oldest first."""
        for members in self._members(queue, state, from_ms, to_ms):
            started = time.monotonic()
            # A worker's clock may be ahead, but nothing has finished in the future.
            stubs = [
                Record(
                    queue.label,
                    label(job_id),
                    state,
                    min(score, now_ms()),
                    self._source,
                    finished_on=score,
                )
                for job_id, score in members
            ]
            job_ids = {id(stub): member[0] for stub, member in zip(stubs, members, strict=True)}
            missing = needed(stubs)
            lookups = [Lookup(queue.base + job_ids[id(stub)]) for stub in missing]
            for chunk in read_hashes(self._redis, lookups):
                records, missing = missing[: len(chunk)], missing[len(chunk) :]
                keys, lookups = lookups[: len(chunk)], lookups[len(chunk) :]
                jobs = [job if isinstance(job, JobSnapshot) else JobSnapshot() for job in chunk]
                links = [job.parent_link() for job in jobs]
                lineages = self._ancestry.resolve(filter(None, links))
                for record, job, link in zip(records, jobs, links, strict=True):
                    self._fill(record, job, lineages[link] if link else None)
                self._add_logs(records, jobs, [lookup.key for lookup in keys])
                yield Page(records, 0, members[0][1])
            yield Page([], len(members), members[-1][1])
            if self._pause(max(0, len(members) / JOBS_PER_SECOND - (time.monotonic() - started))):
                return

    def _members(
        self, queue: Queue, state: str, from_ms: int, to_ms: int
    ) -> Iterator[list[tuple[bytes, int]]]:
        # Pages go by score, not by offset, since BullMQ removes old members meanwhile.
        # Those that share the last score are listed again, and passed over.
        seen: set[bytes] = set()
        while True:
            limit = _PAGE + len(seen)
            span = (_set(queue, state), from_ms, to_ms, "BYSCORE", "LIMIT", 0, limit)
            reply = self._ask(queue, ("ZRANGE", *span, "WITHSCORES"))
            listed = list(zip(reply[::2], (int(float(s)) for s in reply[1::2]), strict=True))
            if new := [member for member in listed if member[0] not in seen or member[1] > from_ms]:
                yield new
            if len(listed) < limit:
                return
            from_ms = listed[-1][1]
            seen = {job_id for job_id, score in listed if score == from_ms}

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

    def _add_logs(self, records: list[Record], jobs: list[JobSnapshot], keys: list[bytes]) -> None:
        wanted = [
            (record, job, key)
            for record, job, key in zip(records, jobs, keys, strict=True)
            if record.opts and self._logs.keeps(record.queue, is_errored(record))
        ]
        found = read_logs(self._redis, [key for *_, key in wanted])
        for (record, job, _), lines in zip(wanted, found, strict=True):
            record.logs = logs_as_text(lines, job, self._privacy)
            secrets = secrets_of(job, self._privacy)
            record.progress = progress_as_text(job.progress, secrets, self._privacy)

    def _ask(self, queue: Queue, command: Command) -> Any:
        reply = self._redis.call("zrange", *command)
        if isinstance(reply, ReplyError):
            raise Unreadable(
                f"Cannot list the finished jobs of {queue.label!r}: {reply}. "
                "`hoofprint check` shows what the ACL lacks."
            )
        return reply


def _set(queue: Queue, state: str) -> bytes:
    return queue.key(FINISHED_SETS[state])
