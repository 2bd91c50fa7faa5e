"""The times that the rules go by, in milliseconds. docs/methods.md states them for users."""

import os
from typing import NamedTuple

from collector.core.clock import HOUR, MINUTE, SECOND

# Private. Tests and the demo set it to a number by which every time below is divided.
SPEED_VARIABLE = "_HOOFPRINT_WATCH_SPEED"


class Limits(NamedTuple):
    look_every: int = 5 * SECOND
    # After an absence, workers get this long to reconnect before anything counts as stuck.
    settle: int = MINUTE

    slice: int = SECOND  # How finely the start of a recent rise in errors is found.
    errors_last: int = 20 * SECOND  # A shorter rise is no incident.
    usual_errors_last: int = 5 * MINUTE  # The same, for an error that a quarter of runs throw.
    latest: int = 30 * SECOND  # The span that says whether a rise goes on.
    silence: int = 15 * MINUTE  # An error that has not been thrown for this long has ended.
    rollout: int = 5 * MINUTE  # For this long after a resolve, old workers may still throw.

    step: int = 30 * SECOND  # How often a queue's pace is noted.
    least_wait: int = 30 * SECOND  # A shorter wait is no backlog.
    loading: int = 3 * MINUTE  # A batch may take so long to be added.
    least_silence: int = 2 * MINUTE

    job_stuck: int = 5 * MINUTE
    unknown_job_stuck: int = HOUR  # For a name whose usual run time is not known.
    queue_stuck: int = 2 * MINUTE
    flow_blocked: int = 30 * SECOND
    stalls: int = 30 * MINUTE  # A job's stalls within this time count together.
    scheduler_late: int = 2 * MINUTE
    read_schedulers: int = 15 * SECOND
    read_idle_schedulers: int = 5 * MINUTE

    source_down: int = MINUTE
    write_fault: int = MINUTE

    close_after: int = 2 * MINUTE
    relapse_within: int = 30 * MINUTE
    close_again_after: int = 15 * MINUTE  # For an incident that has come back before.


def from_environment() -> Limits:
    speed = float(os.environ.get(SPEED_VARIABLE, 1))
    faster = Limits(*(max(1, round(ms / speed)) for ms in Limits()))
    return faster._replace(source_down=max(faster.source_down, 5 * SECOND))  # The time of a start.
