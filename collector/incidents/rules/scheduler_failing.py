"""scheduler_failing: a scheduler's latest runs have all failed."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from collector.core.clock import HOUR
from collector.core.wording import counted
from collector.incidents.limits import Limits
from collector.incidents.observation import Symptom
from collector.model.incident_wording import quoted

RECENT_RUNS = 20
# So many failures in a row, over at least so long. A nightly job cannot wait for its fifth.
_ENOUGH = ((5, 0), (3, HOUR // 2), (2, 12 * HOUR))
_BY_CHANCE = 1e-5


class Run(NamedTuple):
    finished_at: int
    has_failed: bool


def scheduler_failing(
    queue: str, schedulers: Mapping[str, Sequence[Run]], limits: Limits, is_open: bool
) -> Symptom | None:
    """`schedulers` has the latest runs of each, newest first."""
    failing = [
        (streak[-1].finished_at, id, streak)
        for id, runs in schedulers.items()
        if (streak := _streak(runs, limits, is_open))
    ]
    if not failing:
        return None
    (started_at, id, streak), others = min(failing), len(failing) - 1
    text = f"the last {len(streak)} runs of scheduler {quoted(id)} have all failed"
    text += f", like those of {counted(others, 'other')}" if others else ""
    about = text, started_at, len(failing), id
    return Symptom("scheduler_failing", queue, "failing schedulers", *about)


def _streak(runs: Sequence[Run], limits: Limits, is_open: bool) -> list[Run]:
    """The failures in a row, if they are too many to be a blip or a flaky job's bad luck."""
    streak = list(takewhile(lambda run: run.has_failed, runs))
    if not streak or len(streak) == RECENT_RUNS:
        return streak
    span, earlier = streak[0].finished_at - streak[-1].finished_at, runs[len(streak) :]
    is_long = any(len(streak) >= count and span >= least for count, least in _ENOUGH)
    # So few runs tell little of how flaky a job is, so one that has failed before gets some doubt.
    failures = sum(run.has_failed for run in earlier)
    usual = (failures + 2) / (len(earlier) + 2) if failures else 0
    is_unusual = span >= limits.errors_last and usual ** len(streak) <= _BY_CHANCE
    return streak if is_long and (is_open or is_unusual) else []
