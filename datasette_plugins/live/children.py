"""The children that a parent job still waits for."""

from itertools import accumulate
from typing import NamedTuple

from collector.redaction.privacy import Privacy, label
from collector.sources.redis import keys
from collector.sources.redis.io import acl
from collector.sources.redis.io.client import Redis, is_denied
from collector.sources.redis.keys import Queue, QueueNames
from datasette_plugins.live.jobs import LiveJob, locate, previews

_MOST_SHOWN = 50
_MOST_COLONS = 8
_DEPENDENCIES = b":dependencies"  # After a job's key: the keys of its unfinished children.
# The likeliest reason for the parent's wait comes first.
_ORDER = ("failed", "delayed", "waiting_children", "waiting", "prioritized", "active", "completed")


class Children(NamedTuple):
    total: int = 0
    jobs: tuple[LiveJob, ...] = ()
    not_followed: int = 0  # Of those read, so many are in queues that the settings leave out.
    gone: int = 0  # And so many are no longer in Redis.
    lacking: str = ""  # The ACL rules without which they cannot be read.

    @property
    def unread(self) -> int:
        return max(0, self.total - len(self.jobs) - self.not_followed - self.gone)


def read_children(
    redis: Redis, privacy: Privacy, names: QueueNames, queue: Queue, id: bytes
) -> Children:
    key = queue.base + id + _DEPENDENCIES
    total, scanned = replies = redis.pipeline(
        "live", [("SCARD", key), ("SSCAN", key, 0, "COUNT", _MOST_SHOWN)]
    )
    if type(total) is not int or type(scanned) is not list:
        pairs = zip(acl.FOR_CHILDREN, replies, strict=True)
        return Children(lacking=acl.grants(tuple(name for name, got in pairs if is_denied(got))))
    job_keys = scanned[1][:_MOST_SHOWN]
    if (by_queue := _by_queue(redis, names, job_keys)) is None:
        return Children(total, lacking=acl.grants(("type",)))
    places = [place for owner, ids in by_queue.items() for place in locate(redis, owner, ids)]
    jobs = previews(redis, privacy, places)
    jobs.sort(key=lambda job: (_ORDER.index(job.state), job.queue, job.record.id))
    return Children(total, tuple(jobs), len(job_keys) - len(places), len(places) - len(jobs))


def _by_queue(
    redis: Redis, names: QueueNames, job_keys: list[bytes]
) -> dict[Queue, list[bytes]] | None:
    """The ids in each wanted queue, or None if the ACL lacks TYPE.

    Names and ids may both hold colons, so Redis is asked which queues exist.
    """
    candidates = {key: _possible_queues(names, key) for key in job_keys}
    possible = list({queue for queues in candidates.values() for queue in queues})
    kinds = redis.pipeline("live", [("TYPE", queue.key(keys.META)) for queue in possible])
    if kinds and all(map(is_denied, kinds)):
        return None
    existing = {queue for queue, kind in zip(possible, kinds, strict=True) if kind == b"hash"}
    found: dict[Queue, list[bytes]] = {}
    for key, queues in candidates.items():
        owner = next((queue for queue in reversed(queues) if queue in existing), None)
        if owner and names.wants(owner):
            found.setdefault(owner, []).append(key.removeprefix(owner.base))
    return found


def _possible_queues(names: QueueNames, job_key: bytes) -> list[Queue]:
    """Each queue whose key starts this one, the shortest first."""
    starts = accumulate(label(job_key).split(":")[:-1], "{}:{}".format)
    return [queue for start in starts if (queue := names.from_key(start))][:_MOST_COLONS]
