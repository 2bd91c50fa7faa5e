"""error_regressed: an error that was resolved, or gone for a week, is back."""

from collections.abc import Iterable
from typing import NamedTuple

from collector.core.clock import DAY
from collector.incidents.limits import Limits
from collector.incidents.observation import Symptom
from collector.incidents.queue_errors import MOST_NEW_JOBS, topic
from collector.model.action import RESOLVE
from collector.model.incident_wording import jobs_that, quoted

GONE_FOR = 7 * DAY
# Nobody has promised that a rare error is gone, so one job does not bring it back.
_LEAST_JOBS_AFTER_ABSENCE = 3


class Throw(NamedTuple):
    at: int
    job: str
    created_at: int
    attempt: int


def back_after_resolve(throws: Iterable[Throw], resolved_at: int, limits: Limits) -> int | None:
    """The first throw that neither the rollout explains, nor a job that was retrying by its end."""
    grace_end = resolved_at + limits.rollout
    late = (throw for throw in throws if throw.at > grace_end)
    return min((t.at for t in late if t.attempt <= 1 or t.created_at > grace_end), default=None)


def back_after_absence(throws: list[Throw]) -> int | None:
    """Given the throws since the absence."""
    is_back = len({throw.job for throw in throws}) >= _LEAST_JOBS_AFTER_ABSENCE
    return min(throw.at for throw in throws) if is_back else None


def goes_on(noticed_at: int, last_seen: int, now: int, limits: Limits) -> bool:
    """After a day it is no longer news. The error stays regressed until someone resolves it."""
    return now - max(last_seen, noticed_at) < limits.silence and now - noticed_at < DAY


def symptom(
    queue: str, group: str, pattern: str, throws: list[Throw], since: int, after: str
) -> Symptom:
    """`after` is what it is back from: a resolve, or else its absence."""
    jobs = max(len({throw.job for throw in throws}), 1)
    which = "a resolved error" if after == RESOLVE else "an error again after a week without it"
    text = f"{jobs_that(jobs, 'has', 'have')} thrown {which}, {quoted(pattern)}"
    if len(throws) >= MOST_NEW_JOBS:
        text = f"at least {text}"
    found = Symptom("error_regressed", queue, topic(pattern), text, since, jobs, pattern)
    last_at = max((throw.at for throw in throws), default=since)
    return found._replace(selection={"error_group": group}, error_group=group, last_at=last_at)
