"""Reading ahead of the cursor, to learn whether a hash has since been retried or reused.

Times cannot settle that, since a job's times come from other machines' clocks. The stream can:
a hash belongs to the job in hand unless a later event brings its id back.
"""

from typing import NamedTuple

from collector.model.events import Event
from collector.sources.events import order
from collector.sources.redis.io.client import Redis
from collector.sources.redis.streams import pages

MAX_LEAD = 12_000  # A little more than a stream of the default length.


class _Reopening(NamedTuple):
    """The ids of the latest events that bring one job id back."""

    in_any_way: bytes
    as_new_job: bytes | None


class Lookahead:
    def __init__(self) -> None:
        self._reopened: dict[bytes, _Reopening] = {}
        self._started: dict[bytes, bytes] = {}  # The id of each job's latest `active` event.
        self._read_to = b"0-0"
        self._lead = 0  # Entries between the cursor and `_read_to`.

    def cursor_moved(self, entries: int) -> None:
        self._lead = max(0, self._lead - entries)

    def refresh(self, redis: Redis, key: bytes, cursor: bytes) -> bool:
        """Read on to the stream's end. True if all that follows the cursor is now known."""
        if order(self._read_to) <= order(cursor):
            self._read_to, self._lead, self._reopened, self._started = cursor, 0, {}, {}
        elif len(self._reopened) + len(self._started) > 2 * MAX_LEAD:
            known = self._reopened.items()
            self._reopened = {job: ids for job, ids in known if _is_after(ids.in_any_way, cursor)}
            self._started = {job: id for job, id in self._started.items() if _is_after(id, cursor)}
        if self._lead >= MAX_LEAD:
            return False
        start = self._read_to
        is_unbroken = None
        for page in pages(redis, key, start, b"+"):
            if is_unbroken is None:
                is_unbroken = (
                    page[0].position == start
                )  # Otherwise entries in between were trimmed.
            for event in page:
                if event.position != start:
                    self._note(event)
            self._read_to = page[-1].position
            if self._lead >= MAX_LEAD:
                return False
        return bool(is_unbroken)

    def comes_back(self, job_id: bytes, cursor: bytes) -> tuple[bool, bool]:
        in_any_way, as_new_job = self._reopened.get(job_id, (None, None))
        return _is_after(in_any_way, cursor), _is_after(as_new_job, cursor)

    def starts_again(self, job_id: bytes, cursor: bytes) -> bool:
        return _is_after(self._started.get(job_id), cursor)

    def _note(self, event: Event) -> None:
        self._lead += 1
        if event.job_id and event.kind == "active":
            self._started[event.job_id] = event.position
        elif event.job_id and event.reopens_id:
            _, added = self._reopened.get(event.job_id, (None, None))
            added = event.position if event.kind == "added" else added
            self._reopened[event.job_id] = _Reopening(event.position, added)


def _is_after(entry_id: bytes | None, cursor: bytes) -> bool:
    return entry_id is not None and order(entry_id) > order(cursor)
