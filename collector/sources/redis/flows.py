"""The children that a parent job waits for, or has waited for."""

from collections.abc import Sequence
from itertools import accumulate

from collector.model.queues import JobKey, Queue, QueueNames
from collector.redaction.privacy import label
from collector.sources.answers import Children
from collector.sources.redis import keys
from collector.sources.redis.io import acl
from collector.sources.redis.io.client import Redis, is_denied
from collector.sources.redis.listing import locate

_MOST_COLONS = 8


def had_children(redis: Redis, jobs: Sequence[JobKey]) -> list[bool]:
    kinds = redis.pipeline("live", [("TYPE", keys.job(*job) + b":processed") for job in jobs])
    return [kind == b"hash" for kind in kinds]


def read_children(redis: Redis, names: QueueNames, parent: JobKey, most: int) -> Children:
    key = keys.job(*parent) + b":dependencies"
    commands = [("SCARD", key), ("SSCAN", key, 0, "COUNT", most)]
    total, scanned = replies = redis.pipeline("live", commands)
    if type(total) is not int or type(scanned) is not list:
        return Children(lacking=acl.lacking(acl.FOR_CHILDREN, replies))
    job_keys = scanned[1][:most]
    if (by_queue := _by_queue(redis, names, job_keys)) is None:
        return Children(total, lacking=acl.grants(("type",)))
    places = [place for owner, ids in by_queue.items() for place in locate(redis, owner, ids)]
    return Children(total, tuple(places), len(job_keys) - len(places))


def _by_queue(
    redis: Redis, names: QueueNames, job_keys: list[bytes]
) -> dict[Queue, list[bytes]] | None:
    """The ids in each wanted queue, or None if the ACL lacks TYPE.

    Names and ids may both hold colons, so Redis is asked which queues exist.
    """
    candidates = {key: _possible_queues(names, key) for key in job_keys}
    possible = list({queue for queues in candidates.values() for queue in queues})
    kinds = redis.pipeline("live", [("TYPE", keys.of(queue, keys.META)) for queue in possible])
    if kinds and all(map(is_denied, kinds)):
        return None
    existing = {queue for queue, kind in zip(possible, kinds, strict=True) if kind == b"hash"}
    found: dict[Queue, list[bytes]] = {}
    for key, queues in candidates.items():
        owner = next((queue for queue in reversed(queues) if queue in existing), None)
        if owner and names.wants(owner):
            found.setdefault(owner, []).append(key.removeprefix(keys.of(owner, "")))
    return found


def _possible_queues(names: QueueNames, job_key: bytes) -> list[Queue]:
    """Each queue whose key starts this one, the shortest first."""
    starts = accumulate(label(job_key).split(":")[:-1], "{}:{}".format)
    return [queue for start in starts if (queue := names.from_key(start))][:_MOST_COLONS]
