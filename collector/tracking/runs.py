"""A job's runs as the history keeps them: a failed attempt for each that threw or stalled."""

import json
from collections.abc import Sequence
from itertools import pairwise

import orjson

from collector.grouping.stacks import BARE_THROW
from collector.model.record import MAX_RUNS, Attempt, JobFields
from collector.model.snapshot import JobSnapshot
from collector.redaction.privacy import Privacy
from collector.tracking.job import Job, Run
from collector.tracking.records import message_of

_ERROR_IN_A_RUN = 500  # Characters. The attempt has the whole text.


class Errors:
    """The errors in a snapshot: the latest throw's message, and a stack for most throws."""

    def __init__(
        self, found: JobSnapshot, latest: int | None, secrets: Sequence[str], privacy: Privacy
    ) -> None:
        """`latest` is the number of the snapshot's latest throw, if that is known."""
        self._found, self._latest, self._secrets, self._privacy = found, latest, secrets, privacy
        self._reason = privacy.error(found.failed_reason, secrets)
        # The limit drops the oldest stacks, and a retry that resets the attempts leaves extra ones.
        self._lost = 0 if latest is None else latest - len(found.stacks)
        # A throw of a value that is not an Error, or a completion before a manual retry, also
        # lacks a stack, and nothing tells which run it was.
        self._is_in_order = self._lost <= 0 or found.option("stackTraceLimit") == len(found.stacks)

    def of(self, attempt: int) -> tuple[str, str, str]:
        """A throw's message, its stack as it is stored, and its whole stack. Each may be empty."""
        if self._found.has_only_bare_throws and attempt <= (self._latest or 0):
            return BARE_THROW, "", ""
        place, privacy = attempt - 1 - self._lost, self._privacy
        own = self._found.stacks[place : place + 1] if place >= 0 else []
        stack = "".join(privacy.stacks(json.dumps(own).encode(), self._secrets))
        is_latest = attempt == self._latest or (self._latest is None and not stack)
        if not self._is_in_order and not (is_latest and self._reason in stack):
            stack = ""
        message = self._reason if is_latest and self._reason else message_of(stack)
        return privacy.error(message.encode()), privacy.error(stack.encode()), stack


def has_new_attempts(job: Job) -> bool:
    return any(run.attempt and not run.is_settled for run in job.runs)


def new_attempts(job: Job, described: JobFields, errors: Errors | None = None) -> list[Attempt]:
    """The attempts that have not been reported yet. Their runs are given their errors."""
    attempts = []
    for run in job.runs:
        if run.is_settled or not run.attempt:
            continue
        assert run.ended_ms is not None
        has_thrown = run.outcome == "retried"
        is_readable = has_thrown and run.has_sure_number
        error, stack, whole = errors.of(run.attempt) if errors and is_readable else ("", "", "")
        run.error, run.is_settled = error[:_ERROR_IN_A_RUN], True
        attempts.append(
            Attempt(
                *(described.queue, described.id, described.name, described.created_at),
                trace_id=described.trace_id,
                attempt=run.attempt,
                outcome="retried" if has_thrown else "stalled",
                started_at=run.started_ms,
                ended_at=run.ended_ms,
                worker=run.worker,
                error=error,
                stack=stack,
                whole_stack=whole,
                event_id=run.end_position.decode() or None,
            )
        )
    return attempts


def count_unknown(runs: list[Run]) -> int:
    return sum(run.outcome == "unknown" for run in runs)


def as_text(runs: list[Run]) -> str:
    """The value of the `runs` column. A job's own row names the worker of a run that finished."""
    return orjson.dumps(
        [
            (run.ready_ms, run.started_ms, run.ended_ms, run.outcome)
            if run.outcome in ("completed", "failed") or not (run.worker or run.error)
            else (run.ready_ms, run.started_ms, run.ended_ms, run.outcome, run.worker, run.error)
            for run in runs[-MAX_RUNS:]
        ]
    ).decode()


def from_text(text: str) -> list[Run]:
    """Stored runs. Those that have ended were reported when they were stored."""
    runs = [Run(*values) for values in orjson.loads(text)]
    for run in runs:
        if run.ended_ms is not None:
            run.is_settled, run.pause_ms = True, 0
    for run, following in pairwise(runs):
        if run.ended_ms and following.ready_ms:
            run.pause_ms = max(0, following.ready_ms - run.ended_ms)
    return runs
