"""Jobs as the source holds them, redacted and cut as they would be for the history."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import Any, NamedTuple

import orjson
from msgspec import structs

from collector.core.errors import Refused
from collector.model.queues import Queue
from collector.model.record import COMPLETED, Record
from collector.model.snapshot import JobSnapshot, whole_number
from collector.redaction.privacy import Privacy, label
from collector.sources.answers import Children, Place
from collector.sources.source import Source
from collector.tracking.job_reader import ALL_FIELDS, Found, Lookup
from collector.tracking.logs import LINES_TO_READ, logs_as_text, progress_as_text, secrets_of
from collector.tracking.records import add_outcome, describe
from datasette_plugins.console.parts.display import dashed
from datasette_plugins.console.search.snippets import readable

_MOST_CHILDREN = 50
# The likeliest reason for a parent's wait comes first.
_ORDER = ("failed", "delayed", "waiting_children", "waiting", "prioritized", "active", "completed")
_PREVIEW_LENGTH = 300
_PAGE_BYTES = 8 * 2**20  # The jobs after so many bytes are listed by id alone.


class Span(NamedTuple):
    """Some of a state's jobs, by their positions in it."""

    state: str
    first: int
    last: int


@dataclass
class LiveJob:
    record: Record
    queue: str  # Where the job is. The record may name another, whose privacy is stricter.
    state: str
    started_at: int | None
    due_at: int | None
    priority: int | None
    parent: tuple[str, str] | None
    progress: str = ""
    logs: list[str] = field(default_factory=list)

    @property
    def percent_done(self) -> float | None:
        """By BullMQ's convention, a progress that is a bare number is a percentage."""
        is_number = re.fullmatch(r"[0-9]{1,3}(\.[0-9]+)?", self.progress)
        return float(self.progress) if is_number and float(self.progress) <= 100 else None

    @property
    def stacks(self) -> list[str]:
        return list(orjson.loads(self.record.stacktrace))

    def as_json(self) -> dict[str, Any]:
        """With BullMQ's own names for its fields."""
        record = self.record
        texts = {"data": record.data, "opts": record.opts, "returnvalue": record.result}
        texts |= {"progress": self.progress, "stacktrace": record.stacktrace}
        return {
            "id": record.id,
            "queue": record.queue,
            "name": record.name,
            "state": dashed(self.state),
            "timestamp": record.created_at,
            "processedOn": self.started_at,
            "finishedOn": record.finished_on,
            "attemptsMade": record.attempts,
            "failedReason": record.last_error,
            "payload": record.payload,
            "logs": self.logs,
        } | {name: orjson.Fragment(text or "null") for name, text in texts.items()}


def list_jobs(
    source: Source, privacy: Privacy, queue: Queue, spans: tuple[Span, ...]
) -> list[LiveJob]:
    """A page of jobs. Within a state, the next to run comes first, or else the latest to finish."""
    return _previews(
        source, privacy, [job for span in spans for job in source.places(queue, *span)]
    )


def read_children(
    source: Source, privacy: Privacy, queue: Queue, id: bytes
) -> tuple[Children, list[LiveJob]]:
    children = source.children((queue, id), _MOST_CHILDREN)
    jobs = _previews(source, privacy, children.places)
    jobs.sort(key=lambda job: (_ORDER.index(job.state), job.queue, job.record.id))
    return children, jobs


def _previews(source: Source, privacy: Privacy, places: Sequence[Place]) -> list[LiveJob]:
    """Those of the jobs that the source still holds, with only what a list shows."""
    hashes = _snapshots(source, [Lookup(place.queue, place.id) for place in places])
    jobs = []
    budget = _PAGE_BYTES
    for place in places:
        found = next(hashes) if budget > 0 else JobSnapshot()
        if isinstance(found, JobSnapshot):
            budget -= sum(len(each) for each in structs.astuple(found) if isinstance(each, bytes))
            job = _clean(privacy, place, found)
            preview = readable(job.record.data[:_PREVIEW_LENGTH])
            job.record = structs.replace(
                job.record, data=preview, opts="", result="", stacktrace="[]"
            )
            jobs.append(job)
    return jobs


def find_job(source: Source, privacy: Privacy, queue: Queue, id: bytes) -> LiveJob | None:
    [found] = _snapshots(source, [Lookup(queue, id)])
    if not isinstance(found, JobSnapshot):
        return None
    [place] = source.locate(queue, [id])
    job = _clean(privacy, place, found)
    if not privacy.skips(job.record.queue):  # Logs and progress often quote the payload.
        job.progress = progress_as_text(found.progress, secrets_of(found, privacy), privacy)
        [lines] = source.logs([(queue, id)], LINES_TO_READ)
        job.logs = orjson.loads(logs_as_text(lines, found, privacy) or "[]")
    return job


def _snapshots(source: Source, lookups: list[Lookup]) -> Iterator[Found]:
    for found in chain.from_iterable(source.snapshots(lookups, ALL_FIELDS)):
        if isinstance(found, Refused) and not found.is_malformed:
            raise found
        yield found


def _clean(privacy: Privacy, place: Place, found: JobSnapshot) -> LiveJob:
    queue, id, state, due_at, priority = place
    record = Record(_strictest(privacy, queue, label(id)), label(id), state.capitalize(), 0)
    outcome = found.result if record.state == COMPLETED else found.failed_reason
    describe(record, found, None, privacy, outcome=outcome)
    add_outcome(record, found)
    started_at = whole_number(found.processed_on)
    return LiveJob(record, queue.label, state, started_at, due_at, priority, found.parent_link())


def _strictest(privacy: Privacy, queue: Queue, id: str) -> str:
    """Job `b:1` of queue `a` has the key of job `1` of `a:b`, whose payloads may be skipped."""
    owners = accumulate(id.split(":")[:-1], "{}:{}".format, initial=queue.label)
    return next(filter(privacy.skips, owners), queue.label)
