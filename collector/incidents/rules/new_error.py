"""new_error: jobs throw an error that the queue has not had."""

from collector.core.clock import HOUR
from collector.incidents.queue_errors import NewError, QueueErrors

LEAST_NEW_JOBS = 3
_BY_CHANCE = 0.001


def is_new_error(errors: QueueErrors, new: NewError, reported_at: int, is_open: bool) -> bool:
    """`reported_at` is when a storm or a spike last opened on it, which has then told of it."""
    now, limits, first, last = errors.now, errors.limits, new.first_seen, new.last_seen
    if new.jobs < LEAST_NEW_JOBS:
        return False
    # It has ended once it has been quiet for ten times as long as it was between its jobs.
    if now - last > max(4 * limits.errors_last, 10 * (last - first) / new.jobs):
        return False
    # A storm or a spike shows sooner than this, so that the incident opens under its kind.
    is_due = limits.errors_last + 2 * limits.look_every <= now - first < HOUR
    is_untold = reported_at <= first and last >= errors.present_since
    return is_open or (is_due and is_untold and _chance_of_usual(errors, new) <= _BY_CHANCE)


def _chance_of_usual(errors: QueueErrors, new: NewError) -> float:
    """The chance that a usual error would spare all jobs before its first throw and after its last.

    In a short history every usual error is new once, and this tells it from one that is new.
    """
    during = whole = new.jobs
    for start, end, failed, finishes in errors.counts(new.groups, of_retries=False):
        whole += finishes - failed
        during += (finishes - failed) * (new.first_seen < end and start <= new.last_seen)
    return new.jobs * (during / whole) ** (new.jobs - 1)
