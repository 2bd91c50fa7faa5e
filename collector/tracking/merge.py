"""Joining a job's stored row with the later part of its life.

The tracker forgets jobs when its memory is full, and at a restart or a gap. So what it reports may
be only the latest part of a life, and may lack the options that tell which runs threw. These
functions are the only place where the two parts meet. The store just finds and writes the rows.
"""

import re
from typing import TypeVar

import orjson
from msgspec.structs import replace

from collector.model.record import (
    FAILED,
    MAX_RUNS,
    OPEN_STATUSES,
    Attempt,
    JobFields,
    Record,
    Unfinished,
)
from collector.model.snapshot import JobSnapshot
from collector.tracking import runs, throws
from collector.tracking.job import Job

MAX_DROPPED_IDS = 100
WITHHELD_ERROR = "[withheld: it may quote a secret of the payload, which BullMQ no longer has]"
_MAY_QUOTE = re.compile(
    r'"(?:[,\]}]|\Z)|\d{4}'
)  # JSON with a string, or a number as long as a PIN.

_FROM_THE_SNAPSHOT = (
    *("name", "created_at", "payload", "data", "opts", "stacktrace", "trace_id", "scheduler_id"),
    *("execution_depth", "parent_queue", "parent_id", "root_queue", "root_id", "has_secrets"),
    "otel_trace_id",
)

J = TypeVar("J", bound=JobFields)


def is_same_job(row: Unfinished, later: JobFields, id_may_be_reused: bool) -> bool:
    if later.added_event and row.added_event:
        return later.added_event == row.added_event
    if later.opts and row.opts:  # Both were read from a snapshot, which holds the time of adding.
        return later.created_at == row.created_at
    return not id_may_be_reused and not later.added_event


def continued(row: Unfinished, later: Unfinished, after_gap: bool) -> Unfinished:
    """The row of a job that still has no finish."""
    job = _life(row, later, later.seen_at, after_gap)
    joined = _with_known_fields(row, later)
    joined.runs = runs.as_text(job.runs)
    joined.last_error = later.last_error or row.last_error
    joined.has_custom_id = later.has_custom_id if later.opts else row.has_custom_id
    joined.max_attempts = later.max_attempts or row.max_attempts
    if later.starts is None:
        joined.attempts = max(later.attempts, row.attempts)
        joined.starts = job.starts if job.has_full_counts else None
    # A later throw may have the same message and come from another place.
    is_same_throw = (joined.last_error, joined.attempts) == (row.last_error, row.attempts)
    joined.error_group = row.error_group if is_same_throw else ""
    has_run = later.runs != "[]"
    if row.status == "retrying" and later.status in ("waiting", "delayed") and not has_run:
        joined.status = "retrying"
    if later.seen_at < row.seen_at and later.status in OPEN_STATUSES:
        joined.status, joined.due_at = row.status, row.due_at
        joined.seen_at, joined.seen_event = row.seen_at, row.seen_event
    if joined.status == row.status and joined.runs == row.runs:
        joined.status_since = row.status_since
    return joined


def finished(
    row: Unfinished | None, finish: Record, after_gap: bool
) -> tuple[Record, list[Attempt]]:
    """The whole finish, and the attempts that the tracker could not number or did not recognize."""
    if not row and finish.starts is not None:
        return finish, []
    row = row or Unfinished(finish.queue, finish.id, status="active", status_since=0, seen_at=0)
    joined, attempts = _with_known_fields(row, finish), []
    if row.runs != "[]" or row.attempts or "],[" in finish.runs:
        attempts = _add_runs(joined, row, finish, after_gap)
    elif (
        row.starts is not None and not after_gap
    ):  # Nearly all: the job's only run has finished it.
        joined.unknown_runs = 0
    if finish.state != FAILED and not finish.last_error:
        joined.last_error, joined.thrown_at = row.last_error, 0
    elif finish.has_secrets is None and row.has_secrets:
        joined.last_error = WITHHELD_ERROR
    if finish.has_secrets is None and row.has_secrets and _MAY_QUOTE.search(finish.result):
        joined.result = f'"{WITHHELD_ERROR}"'
    return joined, attempts


def with_duplicate(row: Unfinished, dropped: Unfinished) -> Unfinished:
    """The record of the jobs that were dropped for one kept job, with one more."""
    ids = [id for id in orjson.loads(row.dropped_ids or "[]") if id != dropped.id]
    return replace(
        row,
        count=row.count + dropped.count,
        dropped_ids=_as_text([*ids, *orjson.loads(dropped.dropped_ids)][-MAX_DROPPED_IDS:]),
        status_since=dropped.status_since,
        seen_at=dropped.seen_at,
    )


def without_duplicate(row: Unfinished, added_id: str) -> Unfinished | None:
    """That record, less its newest job if BullMQ has added it after all. None if it was alone."""
    ids = orjson.loads(row.dropped_ids or "[]")
    if ids[-1:] != [added_id]:
        return row
    fewer = replace(row, count=row.count - 1, dropped_ids=_as_text(ids[:-1] or ids))
    return fewer if fewer.count else None


def _as_text(ids: list[str]) -> str:
    return orjson.dumps(ids).decode()


def _add_runs(joined: Record, row: Unfinished, finish: Record, after_gap: bool) -> list[Attempt]:
    """Give a finish all its runs, and the counts that follow from them."""
    job = _life(row, finish, finish.finished_at, after_gap)
    attempts = []
    if finish.finished_on is None and finish.attempts:  # No snapshot of the finish has counted.
        decided = [run for run in job.runs if run.outcome != "unknown"]
        # Where the tracker had the options, it has judged by them and by better evidence.
        options = None if finish.opts else JobSnapshot(opts=row.opts.encode())
        throws.judge(job, None, options, is_last=True)
        for run in decided if finish.starts is not None else ():
            run.is_settled = True  # The tracker has reported it.
        attempts = runs.new_attempts(job, joined)
        joined.attempts = max(finish.attempts, job.throws + 1)
    if job.throws and finish.has_thrown is None:
        joined.has_thrown = True
    joined.runs, joined.unknown_runs = runs.as_text(job.runs), runs.count_unknown(job.runs)
    if finish.starts is None:
        joined.unknown_runs += not job.has_full_counts
    else:  # The tracker may know of more than the runs that are kept.
        joined.unknown_runs += finish.unknown_runs - runs.count_unknown(runs.from_text(finish.runs))
    return attempts


def _life(row: Unfinished, later: Record | Unfinished, end_ms: int, after_gap: bool) -> Job:
    """The runs of both parts. Only those that ended after the row was stored are still to judge."""
    stored, new = runs.from_text(row.runs), runs.from_text(later.runs)
    for run in new:
        run.is_settled = run.ended_ms is not None and run.ended_ms <= row.seen_at
    earlier = [run for run in stored if not new or run.started_ms < new[0].started_ms]
    starts = row.starts or len(stored)
    if len(new) >= MAX_RUNS:  # Those in between are no longer kept, and the tracker has seen them.
        earlier = []
    if earlier and (cut_off := earlier[-1]).ended_ms is None:
        if isinstance(later, Record) and not new and not after_gap:
            cut_off.ended_ms = end_ms
            cut_off.outcome = "failed" if later.state == FAILED else "completed"
        elif later.starts is not None and later.starts < starts + len(new):
            del earlier[-1]  # It is the first of the new ones, which a scan has dated differently.
        else:
            cut_off.ended_ms = (new[0].ready_ms or new[0].started_ms) if new else end_ms
            cut_off.outcome, cut_off.is_settled = "unknown", True
    job = Job(row.id.encode(), row.seen_at, runs=earlier + new, throws=row.attempts)
    job.has_full_counts = row.starts is not None and not after_gap
    job.starts = starts + len(job.runs) - len(stored)
    job.uncounted = runs.count_unknown([run for run in job.runs if run.is_settled])
    return job


def _with_known_fields(row: Unfinished, later: J) -> J:
    """A copy of `later`, with what only the row knows."""
    joined = replace(later)
    for name in () if later.opts or not row.opts else _FROM_THE_SNAPSHOT:
        setattr(joined, name, getattr(row, name))
    if later.stacktrace != "[]":
        joined.stacktrace = later.stacktrace
    for name in ("name", "created_at", "worker", "logs", "progress", "added_event"):
        setattr(joined, name, getattr(joined, name) or getattr(row, name))
    joined.stalls = max(later.stalls, row.stalls)
    if row.execution_depth > joined.execution_depth:  # The ancestors have been removed since.
        joined.execution_depth, joined.trace_id = row.execution_depth, row.trace_id
        joined.root_queue, joined.root_id = row.root_queue, row.root_id
    return joined
