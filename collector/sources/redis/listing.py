"""Listing a queue's unfinished jobs from its lists and sorted sets, at a pace."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from collector.core.errors import HoofprintError
from collector.sources.redis import keys
from collector.sources.redis.discovery import Pause
from collector.sources.redis.io.client import Redis, is_denied
from collector.sources.redis.keys import Queue
from collector.tracking.job import State

# The state of the jobs under each name of `Depths.counts`, those that run soonest first.
STATE_OF: dict[str, State] = {
    "active": "active",
    "waiting": "waiting",
    "paused": "waiting",
    "prioritized": "waiting",
    "delayed": "delayed",
    "waiting_children": "waiting-children",
}
_PAGE = 1000
_IDS_PER_SECOND = 50_000  # Listing an id costs Redis well under a microsecond.


class Refused(HoofprintError):
    """Redis does not let us list a queue's jobs."""


class Listed(NamedTuple):
    id: bytes
    state: State
    due_ms: int | None


class Page(NamedTuple):
    """Joined into one string, because a million separate ids would take 50 MB."""

    state: State
    ids: bytes
    due_times: bytes

    def jobs(self) -> list[Listed]:
        ids = self.ids.split(_SEPARATOR) if self.ids else []
        due_times = map(int, self.due_times.split()) if self.due_times else [None] * len(ids)
        return [Listed(id, self.state, due) for id, due in zip(ids, due_times, strict=True)]


_SEPARATOR = b"\xff\x00\xff"  # Never part of UTF-8.


def front_pages(redis: Redis, queue: Queue) -> Iterator[Page]:
    """Only the jobs that are next to run, which takes no time however many there are."""
    return (_page(redis, queue, name, -_PAGE, -1) for name in STATE_OF)


def all_pages(redis: Redis, queue: Queue, most: int, pause: Pause) -> list[Page]:
    """The `most` jobs of each list and set that are next to run, in that order.

    Workers take jobs from the front meanwhile, so counting from there would skip some.
    Each is therefore listed from its far end, where new jobs can only cause repeats.
    """
    pages: list[Page] = []
    for name in STATE_OF:
        command = "LLEN" if name in keys.LISTS else "ZCARD"
        length = _ask(redis, queue, command, _key(queue, name)) or 0
        start, backwards = max(0, length - most), []
        while length and (page := _page(redis, queue, name, start, start + _PAGE - 1)).ids:
            backwards.append(page)
            start += _PAGE
            if pause(_PAGE / _IDS_PER_SECOND) or len(backwards) * _PAGE > 2 * most + _PAGE:
                break
        pages += reversed(backwards)
    return pages


def _page(redis: Redis, queue: Queue, name: str, first: int, last: int) -> Page:
    """A range that is counted from the far end, with the job that is next to run first."""
    key, state = _key(queue, name), STATE_OF[name]
    scores: list[bytes] = []
    if name in keys.LISTS:
        listed = _ask(redis, queue, "LRANGE", key, first, last) or []
        ids = [id for id in listed if not (id.startswith(keys.V4_MARKER) and id[2:].isdigit())]
    elif state == "delayed":
        flat = _ask(redis, queue, "ZRANGE", key, first, last, "REV", "WITHSCORES") or []
        ids, scores = flat[::2], flat[1::2]
    else:
        ids = _ask(redis, queue, "ZRANGE", key, first, last, "REV") or []
    due_times = (b"%d" % min(max(float(s) // keys.DUE_TIME_STEP, 0), 2**53) for s in scores[::-1])
    return Page(state, _SEPARATOR.join(reversed(ids)), b" ".join(due_times))


def _key(queue: Queue, name: str) -> bytes:
    return queue.key(keys.LISTS.get(name) or keys.SORTED_SETS[name])


def _ask(redis: Redis, queue: Queue, *command: Any) -> Any:
    """The reply, or None if the key holds something else."""
    reply = redis.call("list", *command)
    if is_denied(reply):
        raise Refused(
            f"Cannot list the unfinished jobs of {queue.label!r}: {reply}. "
            "`hoofprint check` shows what the ACL lacks."
        )
    return reply if isinstance(reply, list | int) else None
