"""A job's place in its flow, from a bounded, cached walk up its parents."""

import time
from collections import OrderedDict
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from collector.model.queues import JobKey, Queue
from collector.model.snapshot import JobSnapshot, Lineage
from collector.redaction.privacy import Privacy, label
from collector.tracking.job_reader import WITHOUT_RESULT, JobReader, Lookup

MAX_DEPTH = 64
_CACHE_SIZE = 10_000
_FRESH_SECONDS = 10  # A custom id may come back as another job, under another parent.


class _Ancestor(NamedTuple):
    parent: JobKey | None
    trace_id: str
    read_at: float


class Ancestry:
    def __init__(self, jobs: JobReader, privacy: Privacy) -> None:
        self._jobs = jobs
        self._privacy = privacy
        self._cache: OrderedDict[JobKey, _Ancestor] = OrderedDict()

    def forget(self, queue: Queue, job_ids: list[bytes]) -> None:
        for job_id in job_ids if self._cache else ():
            self._cache.pop((queue, job_id), None)

    def lineages(self, children: Iterable[JobSnapshot | None]) -> list[Lineage | None]:
        """That of each job which has a parent, with one read for each level."""
        parents = [self._parent(job) if job and job.parent else None for job in children]
        level = wanted = set(filter(None, parents))
        known: dict[JobKey, _Ancestor] = {}
        for _ in range(MAX_DEPTH):
            if not level:
                break
            known |= self._ancestors(list(level))
            level = {up for link in level if (up := known[link].parent) and up not in known}
        found = {parent: self._walk(parent, known) for parent in wanted}
        return [found[parent] if parent else None for parent in parents]

    def _parent(self, job: JobSnapshot) -> JobKey | None:
        link = job.parent_link()
        return link and (self._jobs.names.from_any_key(link[0]), link[1].encode())

    def _walk(self, parent: JobKey, known: dict[JobKey, _Ancestor]) -> Lineage:
        path = [parent]
        while len(path) < MAX_DEPTH and (up := known[path[-1]].parent) and up not in path:
            path.append(up)
        trace_id = next((known[link].trace_id for link in path if known[link].trace_id), "")
        return Lineage(*_shown(parent), *_shown(path[-1]), len(path), trace_id)

    def _ancestors(self, links: list[JobKey]) -> dict[JobKey, _Ancestor]:
        now = time.monotonic()
        cached = {link: self._cache.get(link) for link in links}
        found = {link: a for link, a in cached.items() if a and now - a.read_at < _FRESH_SECONDS}
        stale = [link for link in links if link not in found]
        for link, (parent, trace_id) in zip(stale, self._read(stale), strict=True):
            # For an ancestor that has been removed, what was known of it is the best there is.
            if not (parent or trace_id) and (earlier := cached[link]):
                parent, trace_id = earlier.parent, earlier.trace_id
            found[link] = self._cache[link] = _Ancestor(parent, trace_id, now)
            self._cache.move_to_end(link)
        while len(self._cache) > _CACHE_SIZE:
            self._cache.popitem(last=False)
        return found

    def _read(self, links: list[JobKey]) -> Iterable[tuple[JobKey | None, str]]:
        if traces := self._privacy.traces:
            lookups = [Lookup(*link, ("data", "stacktrace")) for link in links]
            read = chain.from_iterable(self._jobs.snapshots(lookups, WITHOUT_RESULT))
        else:
            read = chain(self._jobs.peek(links, ("parent",)))
        for (queue, _), found in zip(links, read, strict=True):
            job = found if isinstance(found, JobSnapshot) else JobSnapshot()
            trace_id = self._privacy.trace_id(queue.label, job.data) if traces else ""
            yield self._parent(job), trace_id


def _shown(link: JobKey) -> tuple[str, str]:
    return label(link[0].label.encode()), label(link[1])
