"""job_stuck: a job runs far longer than usual, and reports no progress."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from collector.core.clock import SECOND
from collector.core.wording import counted, show_duration
from collector.incidents.limits import Limits
from collector.incidents.observation import Symptom
from collector.model.incident_wording import quoted

_LEAST_RUNS = 5
_TIMES_LONGEST_RUN = 3


class SilentJob(NamedTuple):
    """An active job with no event, not even of progress, within `Limits.job_stuck`."""

    started_at: int
    id: str
    name: str


class PastRuns(NamedTuple):
    runs: int
    longest_ms: int


class SilentJobs(NamedTuple):
    queue: str
    jobs: Sequence[SilentJob]
    of_names: Mapping[str, PastRuns]  # For the names of the oldest.
    of_queue: PastRuns
    names_repeat: bool
    waiting: int
    last_run_end: int


def job_stuck(silent: SilentJobs, now: int, limits: Limits) -> Symptom | None:
    holds_all_up = silent.waiting and now - silent.last_run_end >= limits.job_stuck
    stuck = []
    for job in silent.jobs:
        past = silent.of_names.get(job.name) or silent.of_queue._replace(runs=0)
        # A name that holds an id has no past, and a queue that stands still cannot wait for one.
        if past.runs < _LEAST_RUNS and (holds_all_up or not silent.names_repeat):
            past = PastRuns(*map(max, past, silent.of_queue))
        least = limits.job_stuck if past.runs >= _LEAST_RUNS else limits.unknown_job_stuck
        if now - job.started_at > max(least, _TIMES_LONGEST_RUN * past.longest_ms):
            stuck.append((job, past))
    if not stuck:
        return None
    ((started_at, id, name), past), others = min(stuck), len(stuck) - 1
    text = f"job {quoted(id)} ({quoted(name)}) "
    text += f"and {counted(others, 'other')} are still running" if others else "is still running"
    if past.runs:
        text += f", though such jobs take up to {show_duration(max(past.longest_ms, SECOND))}"
    selection = {"status": "active"} if others else {"id": id, "since_ms": str(started_at)}
    found = Symptom("job_stuck", silent.queue, "active jobs", text, started_at, len(stuck), name)
    return found._replace(selection=selection, severity="critical" if holds_all_up else "")
