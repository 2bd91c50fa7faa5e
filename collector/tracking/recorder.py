"""What the history keeps of a tracked job, from its events and whatever hash can be trusted."""

import orjson
from msgspec.structs import replace

from collector.core.clock import MINUTE
from collector.core.settings import Settings
from collector.grouping.stacks import BARE_THROW
from collector.model.record import FAILED, Attempt, JobFields, OpenStatus, Record, Unfinished
from collector.model.snapshot import JobSnapshot, whole_number
from collector.redaction.privacy import Privacy, label
from collector.tracking import runs, throws
from collector.tracking.job import Job
from collector.tracking.logs import masked_logs, progress_as_text
from collector.tracking.records import add_outcome, describe, final_stack
from collector.tracking.tracker import Ending, Finish

MAX_CLOCK_SKEW_MS = 2 * MINUTE
_NO_HASH = JobSnapshot()


class Recorder:
    def __init__(self, settings: Settings, privacy: Privacy) -> None:
        self._privacy = privacy
        self._keeps_attempts = settings.store_unfinished

    def review(self, queue: str, job: Job, found: JobSnapshot | None) -> list[Attempt]:
        """Take in a new read of an unfinished job's hash. Returns the failures that it shows."""
        if found and not job.since_ms:
            self._date_by_hash(job, found)
        job.early_starts = job.starts
        # Without a snapshot, or with that of a finish, the finish will report what is left.
        is_retry = job.retried_from is not None and not job.runs
        if not found or found.finished_on or (found.has_finished and not is_retry):
            return []
        counts = None
        if job.added_ms is None or not (found.stacktrace and throws.was_reset(found)):
            counts = throws.counts_of(found, has_finished=False)
        self._judge(job, found, counts, is_current=throws.is_current(job, found))
        if not job.has_setbacks or not runs.has_new_attempts(job):
            return []
        described = JobFields(queue, label(job.id))
        self._describe(described, job, replace(found, stacktrace=None), outcome=None)
        return runs.new_attempts(job, described, self._errors(job, found, counts))

    def unfinished(self, queue: str, job: Job) -> Unfinished:
        known = job.early or _NO_HASH
        row = Unfinished(
            queue,
            label(job.id),
            status=_status(job, known),
            status_since=job.since_ms or job.seen_ms,
            seen_at=job.seen_ms,
            seen_event=job.seen_position.decode() or "0-0",
            due_at=job.due_ms,
            attempts=job.throws,
            max_attempts=known.max_attempts,
            starts=job.starts if job.has_full_counts else None,
            has_custom_id=not job.id.isdigit() or known.has_custom_id,
        )
        self._describe(row, job, known, outcome=known.failed_reason)
        if job.runs:  # The hash may already name the worker of a later run.
            row.worker = job.runs[-1].worker
        # A throw that still waits for its number is not in the row's count, so it stays in doubt.
        row.runs = runs.as_text(
            [
                replace(run, outcome="unknown")
                if run.is_pending and run.outcome == "retried"
                else run
                for run in job.runs
            ]
        )
        self._add_logs(row, job, is_errored=bool(job.throws or job.stalls or row.last_error))
        return row

    def ending(
        self, queue: str, ending: Ending, kept: Job | None
    ) -> tuple[Unfinished, list[Attempt]]:
        event, job = ending.event, ending.job
        attempts = []
        if job:
            counts = _early_counts(job)
            throws.judge(job, counts, job.early, is_last=True)
            row = self.unfinished(queue, job)
            attempts = runs.new_attempts(job, row, self._errors(job, job.early, counts))
        else:
            dropped_id = label(event.dropped_id or event.job_id)
            row = Unfinished(queue, dropped_id, status="deduplicated", status_since=0, seen_at=0)
            row.name, row.trace_id = label(kept.name if kept else None), dropped_id
            row.created_at, row.dropped_ids = event.time_ms, orjson.dumps([dropped_id]).decode()
        row.status, row.due_at = ending.status, None
        row.status_since = row.seen_at = event.time_ms
        if ending.status == "deduplicated":
            row.kept_id = label(event.job_id)
            row.deduplication_id = label(self._privacy.error(event.deduplication_id).encode())
        return row, attempts

    def finish(
        self, queue: str, finish: Finish, final: JobSnapshot | None
    ) -> tuple[Record, list[Attempt]]:
        """`final` is the job's hash as read after the finish, which a retry may have changed."""
        job, event, has_failed = finish.job, finish.event, finish.state == FAILED
        record = Record(queue, label(job.id), finish.state, event.time_ms)
        record.stream_id = event.position.decode()
        if job.runs and (last := job.runs[-1]).outcome in ("completed", "failed"):
            record.duration_ms = event.time_ms - last.started_ms
            if last.ready_ms is not None:
                record.wait_ms = max(0, last.started_ms - last.ready_ms)
        is_exact = final is not None and _describes(final, finish)
        counts, has_setbacks = None, job.has_setbacks
        if has_setbacks or job.uncounted:
            counts = self._judge_finish(finish, final, is_exact)
            record.unknown_runs = max(runs.count_unknown(job.runs), job.uncounted)
        if is_exact or job.has_full_counts or finish.attempts is not None:
            counted = final.start_count if final and is_exact else finish.attempts
            record.starts = max(job.starts, counted or 0)
        else:
            record.unknown_runs += 1  # There may have been runs before those that we saw.
        if finish.successor_id:
            record.successor_id = label(finish.successor_id)

        known, max_stacks = final or job.early or _NO_HASH, None
        if not is_exact:
            record.attempts = _attempts(finish, is_v4=known.v4_attempts is not None)
            known = replace(known, worker=None)  # It may be that of another run.
        if final and not is_exact:  # It has run again since, and later stacks are not this one's.
            max_stacks = max(0, record.attempts - (not has_failed) - _lost_stacks(final))
            if job.added_ms is None and throws.was_reset(final):
                max_stacks = 0
            known = replace(known, failed_reason=None)
        self._describe(record, job, known, outcome=event.outcome, max_stacks=max_stacks)
        record.worker = record.worker or (job.runs[-1].worker if job.runs else "")
        if final and is_exact:
            add_outcome(record, final)
            finished_on = record.finished_on
            if finished_on and abs(finished_on - event.time_ms) <= MAX_CLOCK_SKEW_MS:
                record.finished_at = finished_on
        elif known.v4_attempts is not None:
            record.has_thrown = False  # That count includes steps and rate limits.

        attempts = []
        if has_setbacks:
            errors = self._errors(job, final or job.early, counts, finish)
            attempts = runs.new_attempts(job, record, errors)
        if job.retried_from == b"completed":  # BullMQ counts that completion as an attempt.
            record.has_thrown = any(run.outcome == "retried" for run in job.runs)
        elif job.throws or job.had_failed:
            record.has_thrown = True
        if not has_failed and record.last_error:
            thrown = (run.ended_ms for run in reversed(job.runs) if run.outcome == "retried")
            record.thrown_at = next(thrown, 0)
        if has_failed and self._keeps_attempts and (record.attempts or job.runs):
            record.final_stack = final_stack(record, self._privacy) if final else ""
        record.runs = runs.as_text(job.runs)
        if job.logs or job.progress:
            is_errored = has_failed or bool(record.has_thrown or record.last_error or record.stalls)
            self._add_logs(record, job, is_errored, None if has_failed else event.outcome)
        return record, attempts

    def _judge_finish(
        self, finish: Finish, final: JobSnapshot | None, is_exact: bool
    ) -> throws.Counts | None:
        """Returns the counts of the job's latest snapshot, unless they are not of these runs."""
        job, has_failed = finish.job, finish.state == FAILED
        if not final:
            counts = _early_counts(job, has_failed)
        elif finish.retried and throws.was_reset(final, completions=not has_failed):
            counts = None
        else:
            counts = throws.counts_of(final, has_finished=final.has_finished, has_failed=has_failed)
        if not is_exact and finish.attempts and _counts_only_throws(finish):
            if not job.has_full_counts:
                job.uncounted, job.has_full_counts = job.uncounted + finish.attempts, True
            exhausted = throws.Counts(job.starts, finish.attempts - 1, excludes_last=True)
            throws.judge(job, exhausted, final or job.early, is_last=True)
        elif final:
            is_current = is_exact or throws.is_current(job, final)
            own = counts
            if counts and counts.throws and counts.starts > job.starts and not is_current:
                # It has been retried by hand and run again, so the count has this finish too.
                is_counted = has_failed or final.v4_attempts is None
                own = counts._replace(throws=counts.throws - is_counted)
            self._judge(job, final, own, is_current=is_current, is_last=True)
        else:
            throws.judge(job, counts, job.early, is_last=True)
        return counts

    def _judge(
        self,
        job: Job,
        found: JobSnapshot,
        counts: throws.Counts | None,
        *,
        is_current: bool,
        is_last: bool = False,
    ) -> None:
        """`found` was read after the job's last event."""
        if is_current and counts and job.runs:
            job.runs[-1].worker = label(found.worker)
        if is_current and counts and not job.has_full_counts:
            throws.complete_counts(job, counts)
        if job.has_setbacks or job.uncounted:
            throws.judge(job, counts, found, is_last=is_last)

    def _errors(
        self,
        job: Job,
        found: JobSnapshot | None,
        counts: throws.Counts | None,
        finish: Finish | None = None,
    ) -> runs.Errors | None:
        if not found:
            return None
        if not counts:  # A manual retry has reset them. Only the job's first stacks are in place.
            if job.added_ms is None or found.option("stackTraceLimit") == len(found.stacks):
                return None
            found = replace(found, failed_reason=None)
        latest = counts.throws if counts else None
        if latest is not None and finish and found.has_finished:
            # Of a later finish, only a stack more than the throws shows that it was a failure.
            latest += len(found.stacks) > latest if finish.retried else finish.state == FAILED
        return runs.Errors(found, latest, job.secrets or (), self._privacy)

    def _date_by_hash(self, job: Job, found: JobSnapshot) -> None:
        """For a job that was found by a scan, and not through an event."""
        started = whole_number(found.processed_on)
        since = found.ready_since if job.state == "waiting" else started
        job.since_ms = min(since or whole_number(found.created_at) or job.seen_ms, job.seen_ms)
        if job.state == "active" and job.runs:
            job.runs[-1].started_ms = job.since_ms

    def _describe(
        self,
        row: JobFields,
        job: Job,
        known: JobSnapshot,
        *,
        outcome: bytes | None,
        max_stacks: int | None = None,
    ) -> None:
        row.created_at, row.stalls = job.added_ms or 0, job.stalls
        row.added_event = job.added_position.decode() if job.added_position else None
        secrets = describe(
            row, known, job.lineage, self._privacy, outcome, max_stacks, job.secrets or ()
        )
        if job.throws and known.has_only_bare_throws and max_stacks is None:
            has_failed = isinstance(row, Record) and row.state == FAILED
            # The count of throws alone would also take in a completed job that was run again.
            if not has_failed and any(run.outcome == "retried" for run in job.runs):
                row.last_error = BARE_THROW
        if known.name is None:
            row.name = label(job.name)
        else:
            job.name, job.secrets = known.name, secrets
        row.has_secrets = None if job.secrets is None else bool(job.secrets)

    def _add_logs(
        self, row: JobFields, job: Job, is_errored: bool, result: bytes | None = None
    ) -> None:
        if self._privacy.keeps_logs(row.queue, is_errored):
            returned = self._privacy.json(result).secrets
            row.logs = masked_logs(job.logs, returned, self._privacy)
            if job.secrets is not None:  # Otherwise it could not be masked.
                row.progress = progress_as_text(job.progress, job.secrets + returned, self._privacy)


def restored(row: Unfinished) -> Job:
    """A job as it was stored. Its payload stays on the disk."""
    job = Job(row.id.encode(), row.seen_at, row.name.encode() if row.name else None)
    if row.added_event:
        job.added_position = row.added_event.encode()
        job.added_ms = row.created_at
    job.runs = runs.from_text(row.runs)
    is_running = bool(job.runs) and job.runs[-1].ended_ms is None
    if row.status == "waiting-children":
        job.state = "waiting-children"
    elif is_running or row.due_at:
        job.state = "active" if is_running else "delayed"
    else:
        job.ready_ms = row.status_since if row.added_event or job.runs else None
    job.since_ms, job.due_ms = row.status_since, row.due_at
    job.seen_ms, job.seen_position = row.seen_at, row.seen_event.encode()
    job.starts, job.has_full_counts = row.starts or len(job.runs), row.starts is not None
    job.throws, job.stalls, job.has_row = row.attempts, row.stalls, True
    job.uncounted, job.may_have_duplicates = runs.count_unknown(job.runs), is_running
    job.secrets = () if row.has_secrets == 0 else None
    return job


def _status(job: Job, known: JobSnapshot) -> OpenStatus:
    if job.state in ("waiting", "delayed"):
        has_thrown = job.runs[-1].outcome == "retried" if job.runs else known.failed_reason
        return "retrying" if has_thrown else job.state
    return job.state


def _describes(final: JobSnapshot, finish: Finish) -> bool:
    if finish.retried or not final.finished_on:
        return False
    too_large = isinstance(final.stacktrace, int)
    return finish.state != FAILED or too_large or final.failed_reason == finish.event.outcome


def _early_counts(job: Job, has_failed: bool = False) -> throws.Counts | None:
    """From the snapshot that was read before the job's last events."""
    early = job.early
    if not early or (job.added_ms is not None and throws.was_reset(early)):
        return None
    counts = throws.counts_of(early, has_finished=_is_of_finish(early, job), has_failed=has_failed)
    return counts._replace(is_early=True)


def _is_of_finish(early: JobSnapshot, job: Job) -> bool:
    """Whether a snapshot is of the job's finish, and not of one that came before a manual retry."""
    return early.has_finished and early.start_count >= job.starts


def _lost_stacks(job: JobSnapshot) -> int:
    """The most old stacks that `stackTraceLimit` may have dropped. BullMQ 4 keeps the oldest."""
    limit = job.option("stackTraceLimit")
    return max(0, (whole_number(job.attempts) or 0) - limit) if type(limit) is int else 0


def _counts_only_throws(finish: Finish) -> bool:
    """Whether the finish surely is not from BullMQ 4, whose attempts count every start."""
    early = finish.job.early or _NO_HASH
    if early.v4_attempts is not None:
        return False
    return bool(finish.event.previous or early.starts) or (finish.attempts or 0) < finish.job.starts


def _attempts(finish: Finish, is_v4: bool) -> int:
    """The attempts as BullMQ counts them, for a job whose hash is gone or has changed since."""
    job, early = finish.job, finish.job.early or _NO_HASH
    if finish.attempts is not None:
        return finish.attempts
    if job.added_ms is not None and not job.starts:
        return 0  # A parent that was failed by its child.
    if job.has_full_counts and early.start_count > job.starts:
        early = _NO_HASH  # Even the early read came after a manual retry had started.
    if early.has_finished and throws.was_reset(early, completions=finish.state != FAILED):
        early = _NO_HASH
    if is_v4:
        return max(early.start_count, job.starts)  # BullMQ 4 counts every start.
    ended = whole_number(early.attempts) or 0
    return ended if _is_of_finish(early, job) else max(ended, job.throws) + 1
