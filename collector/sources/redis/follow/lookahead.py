"""Reading ahead of the cursor, to learn whether a hash has since been retried or reused.

Times cannot settle that, since a job's times come from other machines' clocks. The stream can:
a hash belongs to the job in hand unless a later event brings its id back.
"""

from collector.model.events import Kind
from collector.sources.events import order
from collector.sources.redis.io.client import Redis
from collector.sources.redis.streams import pages

MAX_LEAD = 12_000  # A little more than a stream of the default length.


class Lookahead:
    def __init__(self) -> None:
        self.latest: dict[tuple[bytes, Kind], tuple[int, int]] = {}  # The order of such an event.
        self._read_to = b"0-0"
        self._lead = 0  # Entries between the cursor and `_read_to`.

    def cursor_moved(self, entries: int) -> None:
        self._lead = max(0, self._lead - entries)

    def refresh(self, redis: Redis, key: bytes, cursor: bytes) -> bool:
        """Read on to the stream's end. True if all that follows the cursor is now known."""
        passed = order(cursor)
        if order(self._read_to) <= passed:
            self._read_to, self._lead, self.latest = cursor, 0, {}
        elif len(self.latest) > 2 * MAX_LEAD:
            self.latest = {event: at for event, at in self.latest.items() if at > passed}
        if self._lead >= MAX_LEAD:
            return False
        start, is_unbroken = self._read_to, False
        for page in pages(redis, key, start, b"+"):
            self._read_to = page[-1].position
            if page[0].position == start:  # Otherwise entries in between were trimmed.
                is_unbroken = True
                del page[0]
            for event in page:
                if event.job_id and (event.kind == "active" or event.reopens_id):
                    self.latest[event.job_id, event.kind] = order(event.position)
            self._lead += len(page)
            if self._lead >= MAX_LEAD:
                return False
        return is_unbroken
