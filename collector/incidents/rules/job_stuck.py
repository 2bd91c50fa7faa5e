"""job_stuck: a job runs far longer than usual, and reports no progress."""

from collections.abc import Iterator

from collector.core.clock import SECOND
from collector.core.wording import counted, show_duration
from collector.incidents.facts.queue import names_repeat
from collector.incidents.facts.work import PastRuns, Work
from collector.incidents.observation import Symptom
from collector.model.incident_wording import quoted

_LEAST_RUNS = 5
_TIMES_LONGEST_RUN = 3
_MOST_NAMES = 20  # Whose past is read. Those of the oldest jobs come first.


def job_stuck(queue: Work) -> Iterator[Symptom]:
    now, limits, state = queue.now, queue.limits, queue.state
    if state.idle_since is not None or not (jobs := queue.silent_jobs(now - limits.job_stuck)):
        return
    holds_all_up = bool(state.depths.ready) and now - queue.last_run_end >= limits.job_stuck
    # A name that holds an id has no past, and a queue that stands still cannot wait for one.
    goes_by_queue = holds_all_up or not names_repeat(queue.finishes)
    names = list(dict.fromkeys(name for *_, name in jobs))[:_MOST_NAMES]
    of_names, of_queue = {name: queue.past_runs(name) for name in names}, queue.past_runs()
    stuck = []
    for started_at, id, name in jobs:
        past = of_names.get(name) or of_queue._replace(runs=0)
        if past.runs < _LEAST_RUNS and goes_by_queue:
            past = PastRuns(*map(max, past, of_queue))
        least = limits.job_stuck if past.runs >= _LEAST_RUNS else limits.unknown_job_stuck
        if now - started_at > max(least, _TIMES_LONGEST_RUN * past.longest_ms):
            stuck.append((started_at, id, name, past))
    if not stuck:
        return
    (started_at, id, name, past), others = min(stuck), len(stuck) - 1
    text = f"job {quoted(id)} ({quoted(name)}) "
    text += f"and {counted(others, 'other')} are still running" if others else "is still running"
    if past.runs:
        text += f", though such jobs take up to {show_duration(max(past.longest_ms, SECOND))}"
    selection = {"status": "active"} if others else {"id": id, "since_ms": str(started_at)}
    found = Symptom("job_stuck", queue.name, "active jobs", text, started_at, len(stuck), name)
    yield found._replace(selection=selection, is_critical=holds_all_up)
