"""Telling which of a job's runs threw.

A retry sends the same events as a rate limit or `moveToWait`, and a backoff the same as
`moveToDelayed`. The job's options rule some runs out, and its hash counts the throws. A run
that neither can decide stays `unknown`, and is never called a failure.
"""

from typing import NamedTuple

from collector.model.snapshot import JobSnapshot, whole_number
from collector.tracking.job import Job, Run

CLOCK_SLACK_MS = 2
_BACKOFF_SLACK_MS = 50


class Counts(NamedTuple):
    """A job's starts and throws at one moment. A throw that finished the job is not counted."""

    starts: int
    throws: int | None  # None where BullMQ 4 has dropped stacks, which are its only count.
    stalls: int = 0
    # Taken during the last of those runs, so that its throw may have come later.
    is_early: bool = False


def counts_of(found: JobSnapshot, has_failed: bool, is_early: bool = False) -> Counts:
    stalls = whole_number(found.stalls or found.old_stalls) or 0
    is_finished = found.has_finished
    if found.v4_attempts is None:
        throws = max(0, (whole_number(found.attempts) or 0) - is_finished)
        return Counts(found.start_count, throws, stalls, is_early)
    starts, stacks = found.start_count, found.stack_count
    if stacks == found.option("stackTraceLimit") or (found.failed_reason and not stacks):
        return Counts(starts, None, stalls, is_early)
    return Counts(starts, max(0, stacks - (is_finished and has_failed)), stalls, is_early)


def is_current(job: Job, found: JobSnapshot) -> bool:
    """Whether the hash knows of no start that the job's events have not shown yet."""
    if job.has_full_counts:
        return found.start_count == job.starts
    return (whole_number(found.processed_on) or 0) <= job.seen_ms + CLOCK_SLACK_MS


def complete_counts(job: Job, counts: Counts, options: JobSnapshot) -> None:
    """For a job whose first events were not seen, take its earlier life from a current hash."""
    candidates = _candidates(job, options)
    certain = sum(run.outcome == "retried" and not run.attempt for run in job.runs)
    harmless = sum(run.outcome in ("delayed", "waiting-children") for run in job.runs)
    is_on_last_run = bool(job.runs) and job.runs[-1].outcome in (None, "completed", "failed")
    could_throw = counts.starts - counts.stalls - harmless - is_on_last_run
    throws = could_throw if counts.throws is None else min(counts.throws, could_throw)
    if counts.throws is None or 0 < throws < could_throw:
        # Only some of its runs threw, and the count does not say whether ours are among them.
        _judge_by_backoff(candidates, options)
        for run in candidates:
            run.is_settled = run.outcome == "unknown"
        candidates = [run for run in candidates if run.outcome == "retried"]
    job.starts = max(job.starts, counts.starts)
    job.throws = max(job.throws, throws - certain - len(candidates))
    job.has_full_counts = True


def judge(job: Job, counts: Counts | None, options: JobSnapshot | None) -> None:
    """Decide the runs that can be decided, and number the throws."""
    candidates = _candidates(job, options)
    if candidates and counts and counts.throws is not None and job.has_full_counts:
        has_backoff = bool(options and options.option("backoff"))
        _judge_by_count(job, candidates, counts, has_backoff)
    elif candidates and counts and counts.throws == 0 and not counts.is_early:
        _mark(candidates, threw=False)
    if options:
        _judge_by_backoff([run for run in candidates if run.outcome == "unknown"], options)
    for run in job.runs:
        if run.outcome == "retried" and not run.attempt:
            run.attempt = job.throws = job.throws + 1


def _candidates(job: Job, options: JobSnapshot | None) -> list[Run]:
    """The undecided runs. Those that the options rule out are decided on the way."""
    runs = [run for run in job.runs if run.outcome == "unknown" and not run.is_settled]
    if runs and options and options.opts:
        _mark([run for run in runs if not _could_be_retry(run, options)], threw=False)
    return [run for run in runs if run.outcome == "unknown"]


def _could_be_retry(run: Run, options: JobSnapshot) -> bool:
    if not options.may_retry:
        return False
    if run.pause_ms is not None:
        return bool(options.option("backoff"))
    # BullMQ 4 marks an immediate retry in its event. With a plain backoff no retry is immediate.
    return options.v4_attempts is None and not _plain_backoff(options)


def _judge_by_count(job: Job, candidates: list[Run], counts: Counts, has_backoff: bool) -> None:
    assert counts.throws is not None
    known = job.throws + sum(run.outcome == "retried" and not run.attempt for run in job.runs)
    unexplained = counts.throws - known
    # The runs that the counts cover. Ids, because two runs may be equal.
    counted = job.runs[: max(0, len(job.runs) - max(0, job.starts - counts.starts))]
    counted_ids = set(map(id, counted))
    covered = [run for run in candidates if id(run) in counted_ids]
    if not covered:
        return
    is_last_open = counted[-1].outcome is None
    if counts.is_early and covered[-1] is counted[-1] and unexplained < len(covered):
        is_last_open = True
        covered.pop()
    # The count may include throws of runs whose end we have not seen. Without a backoff the next
    # run is nearly always under way, so waiting for its end would leave most retries undecided.
    other_runs = max(0, counts.starts - job.starts) + (is_last_open and has_backoff)
    if unexplained <= 0:
        _mark(covered, threw=False)
    elif unexplained - other_runs >= len(covered):
        _mark(covered, threw=True)


def _judge_by_backoff(runs: list[Run], options: JobSnapshot) -> None:
    """A pause that is just as long as the job's backoff shows a throw."""
    if runs and (backoff := _plain_backoff(options)):
        kind, delay = backoff
        lengths = [delay] if kind == "fixed" else [delay * 2**step for step in range(40)]
        for run in runs:
            if any(abs((run.pause_ms or 0) - length) <= _BACKOFF_SLACK_MS for length in lengths):
                run.outcome = "retried"


def _plain_backoff(options: JobSnapshot) -> tuple[str, float] | None:
    """The kind and the delay of a backoff that no strategy of the application computes."""
    match options.option("backoff"):
        case {"type": "fixed" | "exponential" as kind, "delay": int(delay) | float(delay)}:
            return (kind, delay) if delay >= 1 else None
    return None


def _mark(runs: list[Run], *, threw: bool) -> None:
    for run in runs:
        run.outcome = "retried" if threw else "delayed"
