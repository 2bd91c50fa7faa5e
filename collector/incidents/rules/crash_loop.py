"""crash_loop: a job stalls again and again, as when it kills each worker that takes it."""

from collections.abc import Iterator
from string import digits

from collector.core.wording import counted
from collector.incidents.facts.work import LEAST_STALLS, Stall, Work
from collector.incidents.observation import Symptom
from collector.model.incident_wording import quoted


def crash_loop(queue: Work) -> Iterator[Symptom]:
    now, limits = queue.now, queue.limits
    by_job: dict[str, list[Stall]] = {}
    for stall in sorted(queue.stalls):
        # A scheduler's jobs are one job that comes back, and their ids differ only in their time.
        is_scheduled = stall.id.startswith("repeat:")
        by_job.setdefault(stall.id.rstrip(digits) if is_scheduled else stall.id, []).append(stall)
    loops = [
        each
        for each in by_job.values()
        if len(each) >= LEAST_STALLS
        and now - each[-1].at < (limits.silence if each[-1].is_unfinished else limits.close_after)
    ]
    if not loops:
        return
    # The jobs that die beside it stall too, but less often.
    worst, others = max(loops, key=len), len(loops) - 1
    at, id, name, _ = worst[-1]
    text = f"job {quoted(id)} ({quoted(name)}) has stalled {len(worst):,} times"
    text += f", and {counted(others, 'other')} with it" if others else ""
    found = Symptom("crash_loop", queue.name, "stalls", text, worst[0].at, len(loops), name)
    yield found._replace(selection={"id": id, "since_ms": str(at)}, is_critical=True, last_at=at)
