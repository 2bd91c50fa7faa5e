"""A job's place in its flow, from a bounded, cached walk up its parents."""

import time
from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from collector.model.snapshot import JobSnapshot, Lineage, raw
from collector.redaction.privacy import Privacy, label
from collector.sources.redis.hashes import WITHOUT_RESULT, Lookup, read_hashes
from collector.sources.redis.io.client import Redis
from collector.sources.redis.keys import JOB_FIELDS, QueueNames

MAX_DEPTH = 64
_CACHE_SIZE = 10_000
_FRESH_SECONDS = 10  # A custom id may come back as another job, under another parent.

Link = tuple[str, str]  # A queue key and a job id.


class _Ancestor(NamedTuple):
    parent: Link | None
    trace_id: str
    read_at: float


class Ancestry:
    def __init__(self, redis: Redis, names: QueueNames, privacy: Privacy) -> None:
        self._redis = redis
        self._names = names
        self._privacy = privacy
        self._cache: OrderedDict[bytes, _Ancestor] = OrderedDict()

    def forget(self, job_key: bytes) -> None:
        self._cache.pop(job_key, None)

    def resolve(self, parents: Iterable[Link]) -> dict[Link, Lineage]:
        """The lineage of a child of each of these parents, with one pipeline per level."""
        wanted = set(parents)
        known: dict[Link, _Ancestor] = {}
        level = wanted
        for _ in range(MAX_DEPTH):
            if not level:
                break
            known |= self._ancestors(list(level))
            level = {up for link in level if (up := known[link].parent) and up not in known}
        return {parent: self._walk(parent, known) for parent in wanted}

    def _walk(self, parent: Link, known: dict[Link, _Ancestor]) -> Lineage:
        path = [parent]
        while len(path) < MAX_DEPTH and (up := known[path[-1]].parent) and up not in path:
            path.append(up)
        trace_id = next((known[link].trace_id for link in path if known[link].trace_id), "")
        return Lineage(*self._shown(parent), *self._shown(path[-1]), len(path), trace_id)

    def _shown(self, link: Link) -> tuple[str, str]:
        return label(self._names.label_of(link[0]).encode()), label(link[1].encode())

    def _ancestors(self, links: list[Link]) -> dict[Link, _Ancestor]:
        now = time.monotonic()
        cached = {link: self._cache.get(_key(link)) for link in links}
        found = {link: a for link, a in cached.items() if a and now - a.read_at < _FRESH_SECONDS}
        stale = [link for link in links if link not in found]
        for link, (parent, trace_id) in zip(stale, self._read(stale), strict=True):
            # For an ancestor that has been removed, what was known of it is the best there is.
            if not (parent or trace_id) and (earlier := cached[link]):
                parent, trace_id = earlier.parent, earlier.trace_id
            found[link] = self._cache[_key(link)] = _Ancestor(parent, trace_id, now)
            self._cache.move_to_end(_key(link))
        while len(self._cache) > _CACHE_SIZE:
            self._cache.popitem(last=False)
        return found

    def _read(self, links: list[Link]) -> Iterable[tuple[Link | None, str]]:
        if not self._privacy.traces:
            commands = [("HMGET", _key(link), JOB_FIELDS["parent"]) for link in links]
            for reply in self._redis.pipeline("hmget", commands):
                parent = reply[0] if isinstance(reply, list) else None
                yield JobSnapshot(parent=parent).parent_link(), ""
            return
        lookups = [Lookup(_key(link), ("data", "stacktrace")) for link in links]
        hashes = (
            job for chunk in read_hashes(self._redis, lookups, WITHOUT_RESULT) for job in chunk
        )
        for link, found in zip(links, hashes, strict=True):
            job = found if isinstance(found, JobSnapshot) else JobSnapshot()
            queue = self._names.label_of(link[0])
            yield job.parent_link(), self._privacy.trace_id(queue, raw(job.data))


def _key(link: Link) -> bytes:
    return f"{link[0]}:{link[1]}".encode()
