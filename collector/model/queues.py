"""Queues, and the names that Hoofprint gives to them."""

from functools import lru_cache
from typing import NamedTuple

from collector.core.settings import Settings, glob_matcher

MAX_QUEUES = 10_000


class Queue(NamedTuple):
    prefix: str
    name: str
    label: str  # What rows, metrics and filters call it.


JobKey = tuple[Queue, bytes]  # With the job's id.


@lru_cache(4096)
def is_among(queue: str, glob: str | None) -> bool:
    """None is every queue."""
    return glob is None or glob_matcher((glob,))(queue)


class QueueNames:
    """Translates between keys and queue labels, and knows which queues are wanted."""

    def __init__(self, settings: Settings, first_prefix: str | None = None) -> None:
        self._first_prefix = first_prefix or settings.queue_prefix[0]
        self.prefixes = settings.queue_prefix
        # One prefix may begin another, so the longest is tried first.
        self._longest_first = sorted({*self.prefixes, self._first_prefix}, key=len, reverse=True)
        self._include = settings.queue_include
        self._includes = glob_matcher(settings.queue_include or ("*",))
        self._excludes = glob_matcher(settings.queue_exclude)

    def from_key(self, queue_key: str) -> Queue | None:
        """The queue `<prefix>:<name>`, if its prefix is known."""
        for prefix in self._longest_first:
            if queue_key.startswith(f"{prefix}:"):
                name = queue_key[len(prefix) + 1 :]
                bare = prefix == self._first_prefix and not self._has_other_prefix(name)
                return Queue(prefix, name, name if bare else queue_key)
        return None

    def from_label(self, queue: str) -> Queue:
        spelled_out = self.from_key(queue)
        if spelled_out and spelled_out.label == queue:
            return spelled_out
        return Queue(self._first_prefix, queue, queue)

    def from_any_key(self, queue_key: str) -> Queue:
        """A job's parent may be under a prefix that is not known."""
        prefix, _, name = queue_key.rpartition(":")
        return self.from_key(queue_key) or Queue(prefix, name, queue_key)

    def wants(self, queue: Queue) -> bool:
        named = self._includes(queue.label) and not self._excludes(queue.label)
        return named and queue.prefix in self.prefixes

    def listed(self) -> list[Queue] | None:
        """The wanted queues if QUEUE_INCLUDE names them all, so that none need be searched for."""
        if not self._include or any("*" in name or "?" in name for name in self._include):
            return None
        return [queue for queue in map(self.from_label, self._include) if self.wants(queue)]

    def _has_other_prefix(self, name: str) -> bool:
        others = (prefix for prefix in self.prefixes if prefix != self._first_prefix)
        return any(name.startswith(f"{prefix}:") for prefix in others)
