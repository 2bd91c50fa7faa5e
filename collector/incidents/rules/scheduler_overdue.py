"""scheduler_overdue: a scheduler is late for want of a worker, or has lost its next job."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from collector.core.wording import counted
from collector.incidents.limits import Limits
from collector.incidents.observation import QueueState, Symptom
from collector.incidents.rules.queue_stuck import NO_WORKER
from collector.model.incident_wording import quoted

_TOPICS = {"late": NO_WORKER, "job_missing": "missing jobs"}
_TEXTS = {
    "late": ("is overdue", "are overdue"),
    "job_missing": (
        "has lost its next job and will not run",
        "have lost their next jobs and will not run",
    ),
}


class Overdue(NamedTuple):
    due_at: int
    id: str
    problem: str


def scheduler_overdue(
    queue: str,
    overdue: Sequence[Overdue],
    state: QueueState,
    last_run_end: int,
    now: int,
    limits: Limits,
) -> Iterator[Symptom]:
    # A scheduler's job waits its turn behind a backlog or a long job, like any other.
    is_busy = state.is_worked or now - max(state.held_at, last_run_end) < limits.scheduler_late
    for problem in ("job_missing",) if is_busy else _TOPICS:
        if found := [each for each in overdue if each.problem == problem]:
            (due_at, id, _), (one, many) = min(found), _TEXTS[problem]
            text = f"scheduler {quoted(id)} "
            text += f"and {counted(len(found) - 1, 'other')} {many}" if found[1:] else one
            about = text, min(now, due_at), len(found), id
            yield Symptom("scheduler_overdue", queue, _TOPICS[problem], *about)
