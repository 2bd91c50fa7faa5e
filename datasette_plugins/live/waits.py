"""How long a queue's oldest job has been ready to run.

A job's hash tells that unless it was promoted, retried or held for its children. Then the time is
in its `waiting` event, which is looked for within a small budget.
"""

from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from collector.model.depths import Depths
from collector.model.queues import Queue
from collector.model.snapshot import JobSnapshot, whole_number
from collector.sources.source import Source

# An event may hold a job's whole result, so few are read at a time.
_EVENTS_PER_READ = 10
_READS_PER_JOB = 10
_READS_PER_PAGE = 100
_BYTES_PER_PAGE = 2**20


class Wait(NamedTuple):
    ms: int
    is_approximate: bool


def read_waits(source: Source, depths: Mapping[Queue, Depths], now: int) -> dict[Queue, Wait]:
    waits = {q: Wait(max(0, now - d.due_since), False) for q, d in depths.items() if d.due_since}
    sample = [(q, id) for q, d in depths.items() for id, since in d.ready_since.items() if since]
    jobs = source.peek(sample, ("created_at", "processed_on", "starts", "v4_attempts"))
    events = _EventSearch(source)
    for (queue, id), job, is_parent in zip(sample, jobs, source.had_children(sample), strict=True):
        if not isinstance(job, JobSnapshot):
            continue
        since, longest = depths[queue].ready_since[id], waits.get(queue)
        is_guess = job.has_finished  # A retry by hand leaves no time to search from.
        if job.processed_on or since > now or is_parent:
            earliest = whole_number(job.processed_on or job.created_at) or since
            if longest and longest.ms >= now - earliest:
                continue
            exact = events.became_ready(queue, id, earliest)
            since, is_guess = exact or earliest, not exact
        # Prioritized jobs are not in order of age, and only a few of them are read.
        is_sampled = depths[queue].counts.get("prioritized", 0) > 1
        wait = Wait(max(0, now - since), is_guess or is_sampled)
        waits[queue] = max(wait, longest or wait)
    return waits


class _EventSearch:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._reads_left = _READS_PER_PAGE
        self._bytes_left = _BYTES_PER_PAGE

    def became_ready(self, queue: Queue, id: bytes, earliest: int) -> int | None:
        """The time of the job's `waiting` event that no start or delay follows, if it is found."""
        ready_at = due_at = None
        reads = min(_READS_PER_JOB, self._reads_left) if self._bytes_left > 0 else 0
        for page in islice(self._source.events(queue, earliest, _EVENTS_PER_READ), reads):
            self._reads_left -= 1
            self._bytes_left -= sum(len(e.outcome or e.progress or b"") for e in page)
            for event in page:
                if event.job_id == id and event.kind in ("waiting", "active", "delayed"):
                    # A delayed job has waited since it was due, however late it was promoted.
                    at = min(event.time_ms, due_at or event.time_ms)
                    ready_at, due_at = at if event.kind == "waiting" else None, event.due_ms
            if ready_at or self._bytes_left <= 0:
                break
        return ready_at
