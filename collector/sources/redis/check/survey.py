"""Which queues Hoofprint sees, and where the others are."""

import itertools
import time
from collections import Counter
from collections.abc import Iterator

from collector.core.wording import counted, some_of
from collector.model.queues import MAX_QUEUES, Queue, QueueNames
from collector.redaction.privacy import label
from collector.sources.findings import Finding, fail, ok, warn
from collector.sources.redis import keys
from collector.sources.redis.check.access import can_scan, info, is_key_denied
from collector.sources.redis.discovery import find_queues, scan
from collector.sources.redis.io.client import Redis

_SCAN_SECONDS = 30  # For each search. The collector's own has no limit.
_MISMATCHES_SHOWN = 5
_STALLED_CHECK = "stalled-check"  # A key that a queue's workers keep renewing.


class Survey:
    def __init__(self, redis: Redis, names: QueueNames) -> None:
        self._redis = redis
        self._names = names
        self._can_scan = can_scan(redis)
        self._deadline = 0.0
        self._cut_short = False
        self.readable: list[Queue] = []

    def check(self) -> Iterator[Finding]:
        listed = self._names.listed()
        if listed is None and not self._can_scan:
            yield fail("Cannot search for queues. Allow +scan, or set QUEUE_INCLUDE.")
            return
        self._start_search()
        found = set(find_queues(self._redis, self._names, self._pause))
        if self._cut_short:
            yield warn(
                f"Stopped searching after {_SCAN_SECONDS} seconds, so there may be more queues. "
                "On a Redis with this many keys, naming them in QUEUE_INCLUDE avoids the search."
            )
        denied = self._denied(sorted(found.union(listed or ()), key=_by_label))
        self.readable = sorted(found.difference(denied), key=_by_label)
        if self.readable:
            yield ok(f"Sees {counted(len(self.readable), 'queue')}: {_show(self.readable)}.")
        if listed is None and self.readable:
            yield ok(
                "New queues are found every WORKLOAD_METRICS_POLL_SECONDS. One that is obliterated "
                "sooner than that may be missed, with its jobs, unless QUEUE_INCLUDE names it."
            )
        groups = {self._redis.slot(keys.events(queue)) for queue in self.readable}
        if self._redis.is_sharding_proxy:
            yield ok(
                "This is a proxy in front of shards, so the queues are read in "
                f"{counted(len(groups), 'group')} by hash slot, each on its own connection."
            )
        if len(found) > MAX_QUEUES:
            yield fail(
                f"One collector follows up to {MAX_QUEUES:,} queues. "
                "Share them among several with QUEUE_INCLUDE."
            )
        if denied:
            patterns = " ".join(dict.fromkeys(f"~{queue.prefix}:*" for queue in denied))
            yield fail(
                f"The ACL denies keys of {_show(denied)}. "
                f"Allow them with: ACL SETUSER <user> {patterns}"
            )
        legacy = self._legacy(listed)
        if legacy:
            level = warn if found else fail
            yield level(
                f"Legacy Bull (the npm package `bull`) is not supported, as it writes no event "
                f"stream. Its keys are there for {_show(legacy)}."
            )
        if absent := [q for q in listed or () if q not in {*found, *denied, *legacy}]:
            yield warn(f"QUEUE_INCLUDE names what has had no job yet: {_show(absent)}.")
        is_blind = not (found or denied or self._cut_short)
        if is_blind or listed is None:
            streams = set(itertools.islice(self._queue_keys(keys.EVENTS, "stream"), MAX_QUEUES))
            yield from self._look_elsewhere(streams, is_blind)
            if listed is None:
                yield from self._check_workers_prefixes(streams)

    def _check_workers_prefixes(self, streams: set[str]) -> Iterator[Finding]:
        """Find jobs that are added under one prefix while their worker waits under another."""
        worked = set(itertools.islice(self._queue_keys(_STALLED_CHECK, "string"), MAX_QUEUES))
        if not worked or self._cut_short:  # Half a search would make worked queues look unworked.
            return
        workers_by_name: dict[str, list[str]] = {}
        for key in sorted(worked):
            workers_by_name.setdefault(key.rpartition(":")[2], []).append(key)
        mismatches = [
            (unworked, worker)
            for unworked in sorted(streams - worked)
            for worker in workers_by_name.get(unworked.rpartition(":")[2], ())
            if self._is_wanted(unworked) or self._is_wanted(worker)
        ]
        for unworked, worker in mismatches[:_MISMATCHES_SHOWN]:
            prefix, _, name = unworked.rpartition(":")
            yield warn(
                f"{name} has had jobs under the prefix {prefix}, where no worker is seen, and has "
                f"a worker under the prefix {worker.rpartition(':')[0]}. If that worker is meant "
                "to run them, give the Queue and the Worker the same `prefix`."
            )

    def _is_wanted(self, queue_key: str) -> bool:
        queue = self._names.from_key(queue_key)
        return bool(queue and self._names.wants(queue))

    def _start_search(self) -> None:
        self._deadline, self._cut_short = time.monotonic() + _SCAN_SECONDS, False

    def _pause(self, seconds: float) -> bool:
        time.sleep(seconds)
        self._cut_short = time.monotonic() > self._deadline
        return self._cut_short

    def _queue_keys(self, suffix: str, kind: str) -> Iterator[str]:
        """The `<prefix>:<name>` of each key of this type that ends in the suffix."""
        self._start_search()
        found = scan(self._redis, f"*:{suffix}", kind, self._pause) if self._can_scan else ()
        return (label(key).removesuffix(f":{suffix}") for key in found)

    def _types(self, wanted: list[bytes]) -> list[object]:
        return self._redis.pipeline("check", [("TYPE", key) for key in wanted])

    def _denied(self, queues: list[Queue]) -> list[Queue]:
        def is_denied(queue: Queue) -> bool:
            reads = [
                ("XRANGE", keys.events(queue), "0-1", "0-1"),
                ("HSTRLEN", keys.of(queue, "0"), "field"),
            ]
            return any(map(is_key_denied, self._redis.pipeline("check", reads)))

        return list(filter(is_denied, queues))

    def _legacy(self, listed: list[Queue] | None) -> list[Queue]:
        """Bull counts job ids as BullMQ does, but keeps neither `meta` nor a stream."""
        if listed is None:
            counting = filter(None, map(self._names.from_key, self._queue_keys(keys.ID, "string")))
            listed = list(itertools.islice(filter(self._names.wants, counting), MAX_QUEUES))
        return [
            queue
            for queue in sorted(set(listed).difference(self.readable), key=_by_label)
            if self._types([keys.of(queue, keys.ID), keys.of(queue, keys.META), keys.events(queue)])
            == [b"string", b"none", b"none"]
        ]

    def _look_elsewhere(self, streams: set[str], is_blind: bool) -> Iterator[Finding]:
        """Name the prefixes whose queues are not followed. `is_blind` if no queue is."""
        unseen = sorted(streams - {f"{queue.prefix}:{queue.name}" for queue in self.readable})
        metas = self._types([f"{key}:{keys.META}".encode() for key in unseen])
        # Other programs have streams named `…:events` too.
        kept = (key for key, kind in zip(unseen, metas, strict=True) if kind != b"none")
        queues, prefixes = list(map(self._names.from_any_key, kept)), self._names.prefixes
        left_out = [queue for queue in queues if queue.prefix in prefixes]
        others = Counter(q.prefix for q in queues if q.prefix and q.prefix not in prefixes)
        held = some_of(f"{p} ({counted(n, 'queue')})" for p, n in sorted(others.items()))
        nothing = f"Sees no queue under the prefix {some_of(prefixes)}."
        if not is_blind:
            if others:
                yield warn(
                    f"Queues under other prefixes are not recorded: {held}. To record them too, "
                    f"list them, as in QUEUE_PREFIX={','.join((*prefixes, min(others)))}."
                )
        elif left_out:
            yield fail(f"QUEUE_INCLUDE and QUEUE_EXCLUDE leave out every queue: {_show(left_out)}.")
        elif others:
            yield fail(f"{nothing} Set QUEUE_PREFIX to one that holds some: {held}.")
        else:
            filled = info(self._redis, self._redis.primaries()[0], "keyspace")
            hint = f" Databases with keys: {some_of(filled)}; REDIS_DB picks one." if filled else ""
            yield warn(f"{nothing} One appears with its first job.{hint}")


def _by_label(queue: Queue) -> str:
    return queue.label


def _show(queues: list[Queue]) -> str:
    return some_of(map(_by_label, queues))
