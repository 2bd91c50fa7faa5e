"""Reading ahead of the cursor, to learn whether a hash has since been retried or reused.

Times cannot settle that, since a job's times come from other machines' clocks. The stream can:
a hash belongs to the job in hand unless a later event brings its id back.
"""

from collections.abc import Iterator

from collector.bullmq.events import reopens
from collector.bullmq.streams import Entry, as_dict, id_order
from collector.follow.stream import Stream
from collector.redis_io.client import Redis

MAX_LEAD = 12_000  # A little more than a stream of the default length.
_FIRST_PAGE = 100
_MAX_PAGE = 2000


def scout(redis: Redis, stream: Stream) -> bool:
    """Bring `stream.reopened` up to date. True if it now covers all that follows the cursor."""
    cursor = id_order(stream.last_id)
    if id_order(stream.scouted_to) <= cursor:
        stream.scouted_to, stream.scouted_lead, stream.reopened = stream.last_id, 0, {}
    elif len(stream.reopened) > 2 * MAX_LEAD:
        ahead = stream.reopened.items()
        stream.reopened = {job: ids for job, ids in ahead if id_order(ids[0]) > cursor}
    if stream.scouted_lead >= MAX_LEAD:
        return False
    start = stream.scouted_to
    unbroken = None
    for page in pages(redis, stream, start, b"+"):
        if unbroken is None:
            unbroken = page[0][0] == start  # Otherwise entries in between were trimmed.
        for event_id, pairs in page:
            event = as_dict(pairs)
            if event_id != start and reopens(event) and (job := event.get(b"jobId")):
                _, added = stream.reopened.get(job, (None, None))
                stream.reopened[job] = event_id, event_id if event[b"event"] == b"added" else added
        stream.scouted_lead += len(page) - (page[0][0] == start)
        stream.scouted_to = page[-1][0]
        if stream.scouted_lead >= MAX_LEAD:
            return False
    return bool(unbroken)


def later_events(stream: Stream, job_id: bytes) -> tuple[bool, bool]:
    """Whether, beyond the cursor, this id comes back at all, and whether as another job."""
    cursor = id_order(stream.last_id)
    back, added = stream.reopened.get(job_id, (None, None))
    return bool(back and id_order(back) > cursor), bool(added and id_order(added) > cursor)


def pages(redis: Redis, stream: Stream, start: bytes, end: bytes) -> Iterator[list[Entry]]:
    """A range of entries, ends included, in pages that stay small while entries are large."""
    count = _FIRST_PAGE
    while True:
        page = redis.call("xrange", "XRANGE", stream.queue.events, start, end, "COUNT", count)
        if not isinstance(page, list) or not page:
            return
        yield page
        if len(page) < count:
            return
        start = b"(" + page[-1][0]
        size = sum(len(value) for _, pairs in page for value in pairs)
        count = min(4 * count, _MAX_PAGE) if size < 2**19 else max(count // 2, 10)
