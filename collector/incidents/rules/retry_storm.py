"""retry_storm: many jobs are retrying on one error, and that is not how they poll."""

from collections.abc import Iterator

from collector.incidents.facts.error import Error
from collector.incidents.facts.errors import MANY_RETRYING
from collector.incidents.facts.queue import names_repeat
from collector.incidents.facts.rise import LEAST_JOBS, LEAST_SHARE, Share
from collector.incidents.observation import Symptom
from collector.incidents.rules.failure_spike import failure_spike
from collector.model.record import COMPLETED

_SHARE_WITH_MANY = 0.01
_LEAST_POLLED = 3
_MOST_AT_ONCE = 0.02  # The share of polling jobs that may complete on their first run.


def retry_storm(error: Error) -> Iterator[Symptom]:
    incident = error.open_rise("retry_storm")
    if error.retrying < (1 if incident else LEAST_JOBS) or is_polling(error):
        return
    share = _SHARE_WITH_MANY if error.retrying >= MANY_RETRYING else LEAST_SHARE
    if incident:
        series, since = error.series(share, of_retries=True), incident.started_at
        # Jobs in a long backoff throw nothing, and their trouble is not over for that.
        if (error.retrying >= LEAST_JOBS or not series.is_silent()) and series.goes_on(since):
            yield error.rise("retry_storm", since)
    elif start := error.rise_start(share, of_retries=True):
        usual = error.series(share, of_retries=True).usual_before(start)
        is_spike = error.failed_since(start) > error.retrying and any(failure_spike(error))
        if not (is_spike or _is_brief(error, start, usual)):
            yield error.rise("retry_storm", start)


def _is_brief(error: Error, start: int, usual: float) -> bool:
    """Retries get over a brief fault, and over a second one soon after it.

    So a storm shows in the last seconds, and just before the time that such a fault would fill.
    Jobs that all back off together throw in waves, but then the same ones throw again.
    """
    now, limits = error.queue.now, error.queue.limits
    halfway = (usual + _retries(error, start, now).value) / 2
    brief = limits.errors_last - limits.look_every
    parts = [_retries(error, now - limits.look_every, now)]
    if error.among(error.queue.retrying_after(2)) < LEAST_JOBS:
        parts.append(_retries(error, max(start, now - 2 * brief), now - brief))
    return any(part.runs and part.value < halfway for part in parts)


def _retries(error: Error, since: int, until: int) -> Share:
    counts = error.counts(of_retries=True)
    return Share.of([count for count in counts if since < count.end and count.start <= until])


def is_polling(error: Error) -> bool:
    """Whether such jobs throw on purpose until what they wait for is ready.

    A flaky dependency lets some jobs through at once, and one that is down lets too few through.
    """
    queue = error.queue
    since = queue.now - queue.limits.close_after
    lately = [job for job in queue.finishes if job.finished_at > since]
    completed = [job for job in lately if job.state == COMPLETED]
    polled = [job for job in completed if job.error_group in error.groups]
    if len(polled) < _LEAST_POLLED:
        return False
    names = {job.name for job in (polled if names_repeat(lately) else completed)}
    at_once = sum(job.name in names and not job.error_group for job in completed)
    explained, thrown = (
        sum(job.attempts - 1 for job in polled),
        _retries(error, since, queue.now).bad,
    )
    finishes = sum(part.finishes for part in queue.slices if part.end > since)
    # Both are for each finish, since `lately` may hold only a part of a busy queue's jobs.
    get_through = explained / len(lately) >= thrown / max(1, finishes) / 2
    return get_through and at_once <= _MOST_AT_ONCE * len(polled)
