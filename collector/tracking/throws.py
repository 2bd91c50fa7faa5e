"""Telling which of a job's runs threw, and numbering its attempts.

A retry sends the same events as a rate limit or `moveToWait`, and a backoff the same as
`moveToDelayed`. The job's options rule some runs out, its snapshot counts the throws, and a pause
of just the backoff's length shows one. A run that none of these decides stays `unknown`.
"""

from typing import NamedTuple

from collector.model.snapshot import JobSnapshot, whole_number
from collector.tracking.job import Job, Run

_BACKOFF_SLACK_MS = 50
_MOST_DOUBLINGS = 40


class Counts(NamedTuple):
    """A job's starts and throws at one moment. A throw that finished the job is not counted."""

    starts: int
    throws: int | None  # None where BullMQ 4 has dropped stacks, which are its only count.
    stalls: int = 0
    # The last of those starts is surely not among the throws: it was under way, or a finish.
    excludes_last: bool = False
    # Taken before the job's latest events, so that the last run may have ended only afterwards.
    is_early: bool = False


def counts_of(found: JobSnapshot, *, has_finished: bool, has_failed: bool = False) -> Counts:
    stalls = whole_number(found.stalls or found.old_stalls) or 0
    throws: int | None
    if found.v4_attempts is None:
        throws = max(0, (whole_number(found.attempts) or 0) - has_finished)
    elif (stacks := len(found.stacks)) == found.option("stackTraceLimit"):
        throws = None
    else:
        is_bare = found.failed_reason and not stacks
        throws = None if is_bare else max(0, stacks - (has_finished and has_failed))
    return Counts(found.start_count, throws, stalls, has_finished or found.is_running)


def was_reset(found: JobSnapshot, completions: int = 0) -> bool:
    """Whether a manual retry has reset the count of attempts. It leaves the stacks."""
    ended = whole_number(found.attempts) or 0
    return found.v4_attempts is None and len(found.stacks) + completions > ended


def is_current(job: Job, found: JobSnapshot) -> bool:
    """Whether the snapshot knows of no start that the job's events have not shown yet."""
    return found.start_count == job.starts if job.has_full_counts else not job.is_overtaken


def complete_counts(job: Job, counts: Counts) -> None:
    """For a job whose first events were not seen, learn how many runs came before them."""
    unseen = max(0, counts.starts - job.starts - max(0, counts.stalls - job.stalls))
    if counts.throws is None:
        job.throws += unseen  # BullMQ 4 calls each of them an attempt.
    else:
        job.uncounted += unseen
    job.starts, job.has_full_counts = max(job.starts, counts.starts), True


def judge(
    job: Job, counts: Counts | None, options: JobSnapshot | None, *, is_last: bool = False
) -> None:
    """Decide the runs that can be decided. With `is_last`, no better evidence will follow."""
    like_backoff = _judge_by_options(job, options) if options and options.opts else []
    if counts and counts.throws is not None and job.has_full_counts:
        _judge_by_count(job, counts, like_backoff)
    else:
        _mark(like_backoff, threw=True)
    if is_last or (counts and counts.throws is None and job.has_full_counts):
        _number(job, _pending(job.runs))
    elif job.has_full_counts and not job.uncounted:
        # An attempt waits for its number until the runs before it are decided.
        for run in _pending(job.runs):
            if run.outcome == "unknown":
                break
            _number(job, [run])


def _pending(runs: list[Run]) -> list[Run]:
    return [run for run in runs if run.is_pending]


def _judge_by_options(job: Job, options: JobSnapshot) -> list[Run]:
    """Rule out the runs that cannot have been retried. Returns those that paused like a backoff."""
    like_backoff = []
    throws = job.throws  # The least that came before each run.
    most_retries = (options.max_attempts or 1) - 1
    backoff, plain = options.option("backoff"), _plain_backoff(options)
    for earlier, run in enumerate(job.runs, job.starts - len(job.runs)):
        if not run.is_pending or run.outcome != "unknown":
            throws += run.is_pending and run.outcome == "retried"
            continue
        if run.pause_ms is None:  # BullMQ 4 marks an immediate retry in its event.
            could_retry = options.v4_attempts is None and not plain
        else:
            could_retry = bool(backoff) or not run.pause_ms
        most = min(earlier, _MOST_DOUBLINGS) if job.has_full_counts else _MOST_DOUBLINGS
        if throws >= most_retries or not could_retry:
            run.outcome = "delayed"
        elif plain and run.pause_ms and _is_backoff(run.pause_ms, *plain, range(throws, most + 1)):
            like_backoff.append(run)
    return like_backoff


def _is_backoff(pause_ms: int, kind: str, delay: float, throws_before: range) -> bool:
    lengths = [delay] if kind == "fixed" else [delay * 2**throws for throws in throws_before]
    return any(abs(pause_ms - length) <= min(_BACKOFF_SLACK_MS, length / 4) for length in lengths)


def _plain_backoff(options: JobSnapshot) -> tuple[str, float] | None:
    """The kind and the delay of a backoff that no strategy of the application computes."""
    match options.option("backoff"):
        case {"type": "fixed" | "exponential" as kind, "delay": int(delay) | float(delay)}:
            return (kind, delay) if delay >= 1 else None
    return None


def _judge_by_count(job: Job, counts: Counts, like_backoff: list[Run]) -> None:
    """Share out the throws that the count has beyond ours among the runs that it covers."""
    assert counts.throws is not None
    covered, others = _covered(job, counts)
    pending = _pending(covered)
    unknown = [run for run in pending if run.outcome == "unknown"]
    likely = [run for run in like_backoff if run in unknown]
    _mark(like_backoff[len(likely) :], threw=True)  # These came after the count.
    if counts.starts < job.starts and not pending:
        return
    left = max(0, counts.throws - job.throws - sum(run.outcome == "retried" for run in pending))
    if left >= len(unknown) + job.uncounted + others:
        likely, left, others = unknown, left - others, 0
    if len(likely) <= left:
        _mark(likely, threw=True)
        unknown, left = [run for run in unknown if run.outcome == "unknown"], left - len(likely)
    if not left:
        _mark(unknown, threw=False)
        unknown = []
    elif others:
        return
    # The total is now sure, though maybe not which runs make it up. Later numbers follow from it.
    split = pending.index(unknown[-1]) + 1 if unknown else 0
    _number(job, pending[:split])
    job.throws, job.uncounted = job.throws + left, 0
    _number(job, pending[split:])


def _covered(job: Job, counts: Counts) -> tuple[list[Run], int]:
    """The runs that a count surely takes in, and how many more it may take in."""
    ahead = counts.starts - job.starts
    covered, others = job.runs[: max(0, len(job.runs) + ahead)], max(0, ahead)
    may_end_later = ahead <= 0 and counts.is_early
    if covered and (covered[-1].outcome is None or (may_end_later and covered[-1].is_pending)):
        covered, others = covered[:-1], others + 1
    return covered, max(0, others - counts.excludes_last)


def _number(job: Job, pending: list[Run]) -> None:
    for run in pending:
        if run.outcome == "unknown":
            run.is_settled = True
            job.uncounted += 1
        elif run.outcome != "delayed":
            run.attempt = job.throws + 1
            run.has_sure_number = job.has_full_counts and not job.uncounted
            job.throws += run.outcome == "retried"  # A stall does not use its attempt up.


def _mark(runs: list[Run], *, threw: bool) -> None:
    for run in runs:
        run.outcome = "retried" if threw else "delayed"
