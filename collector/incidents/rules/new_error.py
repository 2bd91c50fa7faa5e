"""new_error: jobs throw an error that the queue has not had."""

from collections.abc import Iterator

from collector.core.clock import HOUR
from collector.incidents.facts.error import Error
from collector.incidents.facts.errors import MOST_NEW_JOBS, NewError
from collector.incidents.observation import Symptom
from collector.incidents.rules.retry_storm import is_polling
from collector.model.incident_wording import jobs_that, quoted

_LEAST_JOBS = 3
_BY_CHANCE = 0.001


def new_error(error: Error) -> Iterator[Symptom]:
    queue, limits = error.queue, error.queue.limits
    if not (new := queue.new_among(error.groups)) or new.jobs < _LEAST_JOBS:
        return
    error, first, last = Error(queue, error.pattern, new.groups), new.first_seen, new.last_seen
    # It has ended once it has been quiet for ten times as long as it was between its jobs.
    if queue.now - last > max(4 * limits.errors_last, 10 * (last - first) / new.jobs):
        return
    # A storm or a spike shows sooner than this, so that the incident opens under its kind.
    is_due = limits.errors_last + 2 * limits.look_every <= queue.now - first < HOUR
    is_told = any(about == error.topic and at > first for about, at, *_ in queue.rises)
    is_news = is_due and not is_told and last >= queue.seen.present_since
    is_open = error.topic in queue.open and queue.open[error.topic].kind == "new_error"
    if (is_open or (is_news and _chance_of_usual(error, new) <= _BY_CHANCE)) and not is_polling(
        error
    ):
        jobs = "at least " * (new.jobs >= MOST_NEW_JOBS) + jobs_that(new.jobs, "has", "have")
        text = f"{jobs} thrown a new error, {quoted(new.pattern)}"
        yield error.symptom("new_error", text, first, new.jobs)


def _chance_of_usual(error: Error, new: NewError) -> float:
    """The chance that a usual error would spare all jobs before its first throw and after its last.

    In a short history every usual error is new once, and this tells it from one that is new.
    """
    during = whole = new.jobs
    for start, end, failed, finishes in error.counts(of_retries=False):
        whole += finishes - failed
        during += (finishes - failed) * (new.first_seen < end and start <= new.last_seen)
    return new.jobs * (during / whole) ** (new.jobs - 1)
