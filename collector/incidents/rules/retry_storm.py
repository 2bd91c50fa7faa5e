"""retry_storm: many jobs are retrying on one error, and that is not how they poll."""

from collector.incidents import rise
from collector.incidents.queue_errors import QueueErrors
from collector.incidents.rise import LEAST_JOBS, LEAST_SHARE, Share
from collector.incidents.timeline import names_repeat
from collector.model.record import COMPLETED

# So many retrying jobs are a storm even if they are a small share of a busy queue.
MANY_RETRYING = 100
_SHARE_WITH_MANY = 0.01
_LEAST_POLLED = 3
_MOST_AT_ONCE = 0.02  # The share of polling jobs that may complete on their first run.


def retry_storm(errors: QueueErrors, groups: set[str], open_since: int | None) -> int | None:
    """When the storm began, if there is one now."""
    now, limits, retrying = errors.now, errors.limits, errors.retrying_on(groups)
    if retrying < (1 if open_since else LEAST_JOBS) or is_polling(errors, groups):
        return None
    share = _SHARE_WITH_MANY if retrying >= MANY_RETRYING else LEAST_SHARE
    if not open_since:
        start = errors.rise_start(groups, share, of_retries=True)
        return start if start and not _has_passed(errors, groups, start) else None
    series = errors.series(groups, share, of_retries=True)
    # Jobs in a long backoff throw nothing, and their trouble is not over for that.
    is_alive = retrying >= LEAST_JOBS or not rise.is_silent(series, now, limits)
    return open_since if is_alive and rise.goes_on(series, open_since, now, limits) else None


def _has_passed(errors: QueueErrors, groups: set[str], start: int) -> bool:
    """Retries get over a brief fault, so a storm must show in the last seconds as in its first."""
    counts = list(errors.counts(groups, of_retries=True))
    whole, last = (
        Share.of([count for count in counts if count.end > since])
        for since in (start, errors.now - errors.limits.look_every)
    )
    return bool(last.runs) and last.value < whole.value / 2


def is_polling(errors: QueueErrors, groups: set[str]) -> bool:
    """Whether such jobs throw on purpose until what they wait for is ready.

    A flaky dependency lets some jobs through at once, and one that is down lets too few through.
    """
    since = errors.now - errors.limits.close_after
    lately = [job for job in errors.finishes if job.finished_at > since]
    completed = [job for job in lately if job.state == COMPLETED]
    polled = [job for job in completed if job.error_group in groups]
    if len(polled) < _LEAST_POLLED:
        return False
    names = {job.name for job in (polled if names_repeat(lately) else completed)}
    at_once = sum(job.name in names and not job.error_group for job in completed)
    explained = sum(job.attempts - 1 for job in polled)
    counts = errors.counts(groups, of_retries=True)
    thrown = Share.of([count for count in counts if count.end > since]).bad
    finishes = sum(part.finishes for part in errors.slices_since(since))
    # Both are for each finish, since `lately` may hold only a part of a busy queue's jobs.
    get_through = explained / len(lately) >= thrown / max(1, finishes) / 2
    return get_through and at_once <= _MOST_AT_ONCE * len(polled)
