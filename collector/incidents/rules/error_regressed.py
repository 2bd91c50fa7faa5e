"""error_regressed: an error that was resolved, or gone for a week, is back."""

from collections.abc import Iterator

from collector.core.clock import DAY
from collector.incidents.facts.errors import MOST_NEW_JOBS, topic
from collector.incidents.facts.returns import Return
from collector.incidents.observation import Symptom
from collector.model.action import RESOLVE
from collector.model.incident_wording import jobs_that, quoted


def error_regressed(error: Return) -> Iterator[Symptom]:
    """Its return is told once, and is news for a day. Its status says so until it is resolved."""
    noticed_at, since = error.action.at, error.action.details["since"]
    is_silent = error.now - max(error.last_seen, noticed_at) >= error.limits.silence
    if is_silent or error.now - noticed_at >= DAY or error.was_told():
        return
    throws = error.throws()
    jobs, which = max(len({throw.job for throw in throws}), 1), "a resolved error"
    if error.action.details["after"] != RESOLVE:
        which = "an error again after a week without it"
    count = "at least " * (len(throws) >= MOST_NEW_JOBS) + jobs_that(jobs, "has", "have")
    text, group = f"{count} thrown {which}, {quoted(error.pattern)}", error.action.subject
    found = Symptom("error_regressed", error.name, topic(error.pattern), text, since, jobs)
    last_at = max((throw.at for throw in throws), default=since)
    yield found._replace(
        subject=error.pattern,
        selection={"error_group": group},
        error_group=group,
        last_at=last_at,
        replaces="new_error",
    )
