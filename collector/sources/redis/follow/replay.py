"""After a restart, learning again what was known of a stream's unfinished jobs."""

import time

from collector.sources.redis.follow import lookahead
from collector.sources.redis.follow.stream import Stream
from collector.sources.redis.io.client import Redis
from collector.sources.redis.streams import id_order, parse_event
from collector.tracking.recorder import restored


def replay(redis: Redis, stream: Stream) -> None:
    """Start from the stored jobs, and feed the events before the cursor that they lack."""
    tracker = stream.tracker
    tracker.clear()
    cursor = id_order(stream.last_id)
    stored_to: dict[bytes | None, tuple[int, int]] = {}
    for row in stream.stored_jobs:
        job = restored(row)
        # One that was stored ahead of the cursor learns its events as they are read again.
        if (seen := id_order(job.seen_position)) <= cursor:
            stored_to[tracker.put(job).id] = seen
    if start := stream.cursor.replay_from:
        read = 0
        for page in lookahead.pages(redis, stream.queue.events, start.encode(), stream.last_id):
            events = map(parse_event, page)
            new = (e for e in events if id_order(e.position) > stored_to.get(e.job_id, (0, 0)))
            tracker.feed(new, time.monotonic())
            read += len(page)
            if read > lookahead.MAX_LEAD:
                tracker.clear()
                break
    stream.stored_jobs = []
    stream.changed.extend(unsaved.job for unsaved in tracker.unsaved.values())
