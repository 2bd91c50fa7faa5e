"""scheduler_failing: a scheduler's latest runs have all failed."""

from collections.abc import Iterator
from itertools import takewhile

from collector.core.clock import HOUR
from collector.core.wording import counted
from collector.incidents.facts.work import Run, Work
from collector.incidents.observation import Symptom
from collector.incidents.rules.crash_loop import crash_loop
from collector.model.incident_wording import quoted

RECENT_RUNS = 20
_TOPIC = "failing schedulers"
# So many failures in a row, over at least so long. A nightly job cannot wait for its fifth.
_ENOUGH = ((5, 0), (3, HOUR // 2), (2, 12 * HOUR))
_BY_CHANCE = 1e-5


def scheduler_failing(queue: Work) -> Iterator[Symptom]:
    failing = [
        (streak[-1].finished_at, id, streak)
        for id, runs in queue.failing_schedulers().items()
        if (streak := _streak(queue, runs))
    ]
    if not failing or any(crash_loop(queue)):
        return
    (started_at, id, streak), others = min(failing), len(failing) - 1
    text = f"the last {len(streak)} runs of scheduler {quoted(id)} have all failed"
    text += f", like those of {counted(others, 'other')}" if others else ""
    yield Symptom("scheduler_failing", queue.name, _TOPIC, text, started_at, len(failing), id)


def _streak(queue: Work, runs: list[Run]) -> list[Run]:
    """The failures in a row, if they are too many to be a blip or a flaky job's bad luck."""
    streak = list(takewhile(lambda run: run.has_failed, runs))
    if not streak or len(streak) == RECENT_RUNS:
        return streak
    span, earlier = streak[0].finished_at - streak[-1].finished_at, runs[len(streak) :]
    is_long = any(len(streak) >= count and span >= least for count, least in _ENOUGH)
    # So few runs tell little of how flaky a job is, so one that has failed before gets some doubt.
    failures = sum(run.has_failed for run in earlier)
    usual = (failures + 2) / (len(earlier) + 2) if failures else 0
    is_unusual = span >= queue.limits.errors_last and usual ** len(streak) <= _BY_CHANCE
    return streak if is_long and (_TOPIC in queue.open or is_unusual) else []
