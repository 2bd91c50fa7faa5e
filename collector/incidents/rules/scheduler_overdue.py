"""scheduler_overdue: a scheduler is late for want of a worker, or has lost its next job."""

from collections.abc import Iterator

from collector.core.wording import counted
from collector.incidents.facts.work import Work
from collector.incidents.observation import Symptom
from collector.incidents.rules.crash_loop import crash_loop
from collector.incidents.rules.queue_stuck import NO_WORKER
from collector.model.incident_wording import quoted


def scheduler_overdue(queue: Work) -> Iterator[Symptom]:
    if late := queue.overdue("late"):
        # A scheduler's job waits its turn behind a backlog or a long job, like any other.
        idle_for = queue.now - max(queue.state.held_at, queue.last_run_end)
        is_busy = queue.state.is_worked or idle_for < queue.limits.scheduler_late
        if not (is_busy or any(crash_loop(queue))):
            yield _symptom(queue, late, NO_WORKER, "is overdue", "are overdue")
    if lost := queue.overdue("job_missing"):
        verbs = (
            "has lost its next job and will not run",
            "have lost their next jobs and will not run",
        )
        yield _symptom(queue, lost, "missing jobs", *verbs)


def _symptom(queue: Work, found: list[tuple[int, str]], topic: str, one: str, many: str) -> Symptom:
    (due_at, id), others = min(found), len(found) - 1
    text = f"scheduler {quoted(id)} " + (
        f"and {counted(others, 'other')} {many}" if others else one
    )
    return Symptom(
        "scheduler_overdue", queue.name, topic, text, min(queue.now, due_at), len(found), id
    )
