"""The rules that judge a queue's errors, and how they are told together.

Their topic is an error's pattern in a queue. One outage may give several groups that differ only
in where they were thrown, and may be new, retried and failed all at once. It is still one incident.
"""

from collections.abc import Iterator

from collector.core.clock import HOUR
from collector.core.values import RISE_KINDS
from collector.incidents.observation import Symptom
from collector.incidents.queue_errors import MOST_NEW_JOBS, QueueErrors, topic
from collector.incidents.rise import LEAST_JOBS
from collector.incidents.rules.failure_spike import failure_spike
from collector.incidents.rules.new_error import is_new_error
from collector.incidents.rules.retry_storm import is_polling, retry_storm
from collector.model.incident_wording import jobs_that, quoted
from collector.model.record import FAILED

_MIXED = "errors"  # The topic of a rise in which no one error leads.
# Ends the topic of a rise whose kind is muted. The error's own topic stays free to tell it as new.
_ASIDE = " aside"
_MOST_PATTERNS = 20


def symptoms(errors: QueueErrors) -> Iterator[Symptom]:
    lately = errors.thrown_since(errors.now - HOUR)
    throws = {p: sum(lately[group] for group in ids) for p, ids in errors.groups.items()}
    open_topics = {about.removesuffix(_ASIDE) for about in errors.open}
    is_open = {pattern: topic(pattern) in open_topics for pattern in errors.groups}
    is_mixed = _MIXED in errors.open
    rest = set[str]().union(*errors.groups.values())
    if not is_mixed:  # An open incident keeps its errors, so that muting one cannot end it.
        rest -= errors.muted_groups
    ranked = sorted(throws, key=lambda pattern: (is_open[pattern], throws[pattern]), reverse=True)
    for pattern in ranked[:_MOST_PATTERNS]:
        groups, about = errors.groups[pattern], topic(pattern)
        risen = new = None
        if is_open[pattern] or not _is_schedulers(errors, groups):
            if is_open[pattern] or (throws[pattern] >= LEAST_JOBS and not is_mixed):
                risen = _rise(errors, about, pattern, groups)
            new = None if risen and risen.topic == about else _new(errors, pattern)
        if risen or new or is_open[pattern]:
            rest -= groups
        yield from filter(None, (risen, new))
    if mixed := _rise(errors, _MIXED, "", rest):
        since = errors.thrown_since(mixed.started_at)
        shares = [sum(since[group] for group in ids & rest) for ids in errors.groups.values()]
        # An error that leads gets an incident of its own a moment later.
        if is_mixed or 2 * max(shares) < sum(shares):
            yield mixed


def _is_schedulers(errors: QueueErrors, groups: set[str]) -> bool:
    """Whether the error is only one scheduler's, at every run. scheduler_failing tells of that."""
    threw = [job for job in errors.finishes if job.error_group in groups]
    if len({job.scheduler_id for job in threw}) != 1 or not (id := threw[0].scheduler_id):
        return False
    since = threw[-1].finished_at
    runs = (job for job in errors.finishes if job.scheduler_id == id and job.finished_at >= since)
    return errors.retrying_on(groups) < LEAST_JOBS and all(job.state == FAILED for job in runs)


def _rise(errors: QueueErrors, about: str, pattern: str, groups: set[str]) -> Symptom | None:
    incident = errors.open.get(about + _ASIDE) or errors.open.get(about)
    risen = incident if incident and incident.kind in RISE_KINDS else None
    open_since = risen.started_at if risen else None
    storm, spike = (rule(errors, groups, open_since) for rule in (retry_storm, failure_spike))
    if not (started_at := min(filter(None, (storm, spike)), default=None)):
        return None
    retrying, failed = errors.retrying_on(groups), errors.failed_since(started_at, groups)
    kind = "retry_storm" if storm and (not spike or retrying >= failed) else "failure_spike"
    parts = [jobs_that(retrying, "is retrying", "are retrying")] if retrying else []
    parts += [jobs_that(failed, "has failed", "have failed")] if failed or not retrying else []
    text = f"{' and '.join(parts)} on {quoted(pattern) if pattern else 'various errors'}"
    kind, jobs = risen.kind if risen else kind, retrying + failed
    about = risen.topic if risen else about + _ASIDE * bool(pattern and kind in errors.muted_kinds)
    found = Symptom(kind, errors.queue, about, text, started_at, jobs, pattern)
    return _with_jobs(errors, found, groups)


def _new(errors: QueueErrors, pattern: str) -> Symptom | None:
    if not (new := errors.new.get(pattern)) or is_polling(errors, new.groups):
        return None
    about = topic(pattern)
    is_open = about in errors.open and errors.open[about].kind == "new_error"
    if not is_new_error(errors, new, errors.reported.get(about, 0), is_open):
        return None
    jobs = "at least " * (new.jobs >= MOST_NEW_JOBS) + jobs_that(new.jobs, "has", "have")
    text = f"{jobs} thrown a new error, {quoted(new.pattern)}"
    found = Symptom("new_error", errors.queue, about, text, new.first_seen, new.jobs, pattern)
    return _with_jobs(errors, found, new.groups)


def _with_jobs(errors: QueueErrors, symptom: Symptom, groups: set[str]) -> Symptom:
    """Add what selects these groups' jobs, the largest of the groups, and their last throw."""
    thrown = errors.thrown_since(symptom.started_at)
    largest = max(sorted(groups), key=thrown.__getitem__, default="")
    # A filter selects one group at a time.
    is_alone = largest and thrown[largest] == sum(thrown[group] for group in groups)
    selection = {"error_group": largest} if is_alone else {"errored": "true"}
    ends = (p.end for p in reversed(errors.slices) if groups & {*p.retried, *p.failed})
    last_at = min(errors.now, next(ends, errors.now))
    return symptom._replace(selection=selection, error_group=largest, last_at=last_at)
