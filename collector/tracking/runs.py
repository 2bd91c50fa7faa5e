"""A job's runs as the history keeps them: a failed attempt for each that threw or stalled."""

from collections.abc import Sequence

import orjson

from collector.grouping.stacks import BARE_THROW
from collector.model.record import Attempt, JobFields
from collector.model.snapshot import JobSnapshot, raw
from collector.redaction.privacy import Privacy
from collector.tracking.job import Job, Run
from collector.tracking.records import message_of
from collector.tracking.throws import counts_of

_ERROR_IN_A_RUN = 500  # Characters. The attempt has the whole text.


def has_new_failures(job: Job) -> bool:
    return any(map(_is_new_failure, job.runs))


def _is_new_failure(run: Run) -> bool:
    return run.outcome in ("retried", "stalled") and not run.is_settled


def new_attempts(
    job: Job, described: JobFields, found: JobSnapshot | None, has_failed: bool, privacy: Privacy
) -> list[Attempt]:
    """The attempts that have not been reported yet. Their runs are given their errors."""
    attempts = []
    errors = _Errors(found, has_failed, job.secrets or (), privacy) if found else None
    throws = job.throws - sum(bool(run.attempt) for run in job.runs)
    for run in job.runs:
        throws = run.attempt or throws
        if not _is_new_failure(run):
            continue
        assert run.ended_ms is not None
        error, stack = errors.of(run.attempt) if errors and run.attempt else ("", "")
        run.error, run.is_settled = error[:_ERROR_IN_A_RUN], True
        attempts.append(
            Attempt(
                *(described.queue, described.id, described.name, described.created_at),
                trace_id=described.trace_id,
                attempt=run.attempt or throws + 1,  # A stall does not use its attempt up.
                outcome="retried" if run.attempt else "stalled",
                started_at=run.started_ms,
                ended_at=run.ended_ms,
                worker=run.worker,
                error=error,
                stack=privacy.error(stack.encode()),
                whole_stack=stack,
                event_id=run.end_position.decode(),
            )
        )
    return attempts


class _Errors:
    """A hash holds the latest throw's message, and a stack for most throws."""

    def __init__(
        self, found: JobSnapshot, has_failed: bool, secrets: Sequence[str], privacy: Privacy
    ) -> None:
        self._reason = privacy.error(found.failed_reason, secrets)
        self._stacks = privacy.stacks(raw(found.stacktrace), secrets)
        self._privacy = privacy
        self._is_bare = found.has_only_bare_throws
        throws = counts_of(found, has_failed).throws
        # When the job has finished since, a stack more than the throws shows that it failed.
        has_final = found.has_finished and (has_failed or len(self._stacks) > (throws or 0))
        self._latest = None if throws is None else throws + has_final
        self._lost = max(0, (self._latest or 0) - len(self._stacks))
        # The limit drops the oldest stacks. A throw of a value that is not an Error, or a
        # completion before a manual retry, also lacks a stack, and nothing tells which run it was.
        self._is_in_order = not self._lost or found.option("stackTraceLimit") == found.stack_count
        self._is_in_order |= found.stack_count > len(self._stacks)

    def of(self, attempt: int) -> tuple[str, str]:
        """The message and the stack of a throw, each empty if it is not known."""
        if self._is_bare and attempt <= (self._latest or 0):
            return BARE_THROW, ""
        place = attempt - 1 - self._lost
        stack = self._stacks[place] if 0 <= place < len(self._stacks) else ""
        is_latest = attempt == self._latest or (self._latest is None and not stack)
        if not self._is_in_order and not (is_latest and self._reason in stack):
            stack = ""
        message = self._reason if is_latest and self._reason else message_of(stack)
        return self._privacy.error(message.encode()), stack


def as_text(runs: list[Run]) -> str:
    """The value of the `runs` column. A job's own row names the worker of a run that finished."""
    return orjson.dumps(
        [
            (run.ready_ms, run.started_ms, run.ended_ms, run.outcome)
            if run.outcome in ("completed", "failed") or not (run.worker or run.error)
            else (run.ready_ms, run.started_ms, run.ended_ms, run.outcome, run.worker, run.error)
            for run in runs
        ]
    ).decode()


def from_text(text: str) -> list[Run]:
    """Stored runs. Those that have ended were reported when they were stored."""
    runs = [Run(*values) for values in orjson.loads(text)]
    for run in runs:
        run.is_settled = run.ended_ms is not None
        run.attempt = -1 if run.outcome == "retried" else 0
    return runs
