"""Fetching the hashes of tracked jobs, and making sure that each is that very job's."""

import logging
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from collector.core.errors import Refused
from collector.model.record import FAILED
from collector.model.snapshot import JobSnapshot, whole_number
from collector.redaction.privacy import Privacy
from collector.tracking.job import Job
from collector.tracking.job_reader import WITHOUT_RESULT, Found, JobReader, Lookup
from collector.tracking.lineage import Ancestry
from collector.tracking.logs import LINES_TO_READ, logs_as_text
from collector.tracking.stream import Stream
from collector.tracking.tracker import Fate, Finish

log = logging.getLogger(__name__)

_CLOCK_SLACK_MS = 2


class Fetch(Struct, gc=False):
    """A job that has ended, or one to read early in case BullMQ deletes it at its finish."""

    stream: Stream
    job: Job
    fate: Fate | None
    needs_hash: bool
    hash: JobSnapshot | None = None  # The fetcher fills this in.


class Fetcher:
    def __init__(self, jobs: JobReader, ancestry: Ancestry, privacy: Privacy) -> None:
        self._jobs = jobs
        self._ancestry = ancestry
        self._privacy = privacy

    def fetch(self, fetches: list[Fetch]) -> Iterator[list[Fetch]]:
        """Fill in the fetches, and yield them in order, one read's worth at a time."""
        places = [place for place, fetch in enumerate(fetches) if fetch.needs_hash]
        lookups = [_lookup(fetches[place]) for place in places]
        start = 0
        for chunk in self._jobs.snapshots(lookups, WITHOUT_RESULT):
            read, places = places[: len(chunk)], places[len(chunk) :]
            looked_ahead: dict[Stream, bool] = {}
            wanted = [fetches[place] for place in read]
            for fetch, found in zip(wanted, chunk, strict=True):
                fetch.hash = self._verified(fetch, found, looked_ahead)
            self._add_logs(wanted)
            self._add_lineages(wanted)
            end = read[-1] + 1 if places else len(fetches)
            yield fetches[start:end]
            start = end
        if not lookups:
            yield fetches

    def _verified(
        self, fetch: Fetch, found: Found, looked_ahead: dict[Stream, bool]
    ) -> JobSnapshot | None:
        """The hash, unless it may be another job's. Marks a finish that was since retried."""
        stream, job = fetch.stream, fetch.job
        finish = fetch.fate if type(fetch.fate) is Finish else None
        if isinstance(found, Refused):
            stream.series.lookup_errors["wrong_type" if found.is_malformed else "denied"] += 1
            log.warning("%s", found)
            return None
        if found is None:
            if finish:
                stream.series.lookup_errors["not_found"] += 1
                # In a backlog, even a job that BullMQ retained for a while may be gone.
                if not stream.is_behind:
                    stream.pace.note_removed(finish)
            return None
        if stream.has_sent(job.id):
            job.is_overtaken = False
            return found if found.data is not None else _with_earlier_payload(job, found)
        # Starts that we have not seen came either before our first event, or after our last.
        job.is_overtaken = not job.has_full_counts and found.start_count > job.starts
        is_doubtful = _is_doubtful(job, finish, found)
        if not is_doubtful and (finish or not job.is_overtaken):
            return found
        if stream not in looked_ahead:
            looked_ahead[stream] = stream.look_ahead()
        reused = stream.comes_later(job.id, "added")
        starts_again = stream.comes_later(job.id, "active")
        came_back = starts_again or stream.comes_later(job.id, "waiting")
        if not looked_ahead[stream]:  # The later events are not all known, so compare the times.
            starts_again |= _is_after(found.processed_on, job.seen_ms)
            reused |= is_doubtful and _is_after(found.created_at, job.first_seen_ms)
            came_back |= bool(finish and _is_after(found.finished_on, finish.event.time_ms))
        job.is_overtaken &= starts_again
        if finish and came_back and not reused:
            finish.retried = True
        if finish and finish.retried and not stream.retries_keep_stacks:
            found = replace(found, stacktrace=None, failed_reason=None)
        return None if reused else found

    def _add_logs(self, fetches: list[Fetch]) -> None:
        wanted = [(f, f.hash) for f in fetches if f.hash and self._wants_logs(f, f.hash)]
        logs = self._jobs.logs([(f.stream.queue, f.job.id) for f, _ in wanted], LINES_TO_READ)
        for (fetch, found), lines in zip(wanted, logs, strict=True):
            fetch.job.logs = logs_as_text(lines, found, self._privacy)

    def _wants_logs(self, fetch: Fetch, found: JobSnapshot) -> bool:
        job, stream = fetch.job, fetch.stream
        may_err = bool(found.failed_reason or job.stalls or job.had_failed)
        if not fetch.fate:
            # A run that has only just begun has logged nothing. One that has lasted is read in
            # case it fails and BullMQ deletes its logs with it.
            has_lasted = job.state == "active" and job.id in stream.to_save
            if not (has_lasted or job.has_setbacks or found.failed_reason):
                return False
            may_err |= has_lasted
        return self._privacy.keeps_logs(stream.queue.label, may_err)

    def _add_lineages(self, fetches: list[Fetch]) -> None:
        children = [f for f in fetches if f.hash and f.hash.parent and not f.job.lineage]
        found = self._ancestry.lineages(child.hash for child in children)
        for child, lineage in zip(children, found, strict=True):
            child.job.lineage = lineage


def _lookup(fetch: Fetch) -> Lookup:
    """Name as unsized only what may be large and is not known, since measuring has a cost."""
    queue, job, has_setbacks = fetch.stream.queue, fetch.job, fetch.job.has_setbacks
    finish = fetch.fate if type(fetch.fate) is Finish else None
    is_clean = job.added_ms is not None and not has_setbacks and not job.throws
    stack = () if is_clean and not (finish and finish.state == FAILED) else ("stacktrace",)
    # Whether a count of throws includes the latest run matters only if there was an earlier one.
    asks_if_running = has_setbacks or (not finish and not is_clean and bool(job.runs))
    if job.early and isinstance(job.early.data, bytes):
        return Lookup(queue, job.id, stack, job.early.size, asks_if_running)
    return Lookup(queue, job.id, ("data", *stack), 0, asks_if_running)


def _with_earlier_payload(job: Job, found: JobSnapshot) -> JobSnapshot | None:
    """A log of changes leaves out a large payload that has not changed."""
    if job.early and job.early.data is not None:
        return replace(found, data=job.early.data, opts=found.opts or job.early.opts)
    # The job's stored row then gives the payload. Errors are safe only if its secrets are known.
    return None if job.secrets is None else replace(found, name=None, opts=None)


def _is_doubtful(job: Job, finish: Finish | None, found: JobSnapshot) -> bool:
    # BullMQ's own ids come back only after the queue is obliterated.
    if not job.id.isdigit() or found.has_custom_id:
        return True
    if finish:
        # A quick manual retry, or a worker with a slow clock, shows only in the count of starts.
        if not found.finished_on or found.start_count > (job.starts or 1):
            return True
        return _is_after(found.finished_on, finish.event.time_ms)
    return _is_after(found.created_at, job.first_seen_ms)


def _is_after(raw_time: bytes | None, event_ms: int) -> bool:
    return (whole_number(raw_time) or 0) > event_ms + _CLOCK_SLACK_MS
