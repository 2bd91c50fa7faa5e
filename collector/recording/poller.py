"""Polling queue depths, so that a scrape never has to ask Redis."""

import logging
import threading
import time

from collector.bullmq.depths import read_depths
from collector.bullmq.keys import FINISHED_SETS, Queue
from collector.follow.roster import Roster
from collector.follow.stream import Stream
from collector.metrics.collector import Metrics
from collector.redis_io.client import Redis
from collector.redis_io.wire import RedisDown
from collector.settings import Settings
from collector.values import Endpoint

log = logging.getLogger(__name__)

# Some hosts bill by the command, so a queue with no events and no work sits most turns out.
_IDLE_TURNS = 6


def poll_depths(
    settings: Settings, roster: Roster, metrics: Metrics, stop: threading.Event
) -> None:
    redis = Redis(settings, metrics.observe_redis)
    interval = settings.metrics_poll_seconds
    polled_at: dict[Stream, str] = {}  # Where each stream stood when its queue was last polled.
    due_at = 0.0
    turn = 0
    while not stop.wait(min(0.2, interval)):
        cursors = {stream: stream.cursor.last_id for stream in roster.streams.copy().values()}
        # A new queue is polled at once, not a whole interval later.
        wanted = cursors.keys() - polled_at.keys()
        if is_due := time.monotonic() >= due_at:
            turn += 1
            wanted = {
                stream
                for stream, cursor in cursors.items()
                if turn % _IDLE_TURNS == 0 or cursor != polled_at.get(stream) or _has_work(stream)
            }
        elif not wanted:
            continue
        up = _poll(redis, roster, metrics, {stream.queue for stream in wanted})
        metrics.polls_up = up and (is_due or metrics.polls_up)
        polled_at = cursors if is_due else cursors | polled_at
        if is_due:
            due_at = time.monotonic() + (interval if up else min(interval, 1))


def _has_work(stream: Stream) -> bool:
    """Whether the figures are unknown, or may change without an event, as by a drain."""
    depths = stream.series.depths
    if depths is None or stream.series.recent_stalls:
        return True
    return any(n for state, n in depths.counts.items() if state not in FINISHED_SETS.values())


def _poll(redis: Redis, roster: Roster, metrics: Metrics, queues: set[Queue]) -> bool:
    """Poll each server apart, so that one that is down costs only its own queues."""
    shares: dict[Endpoint, list[Queue]] = {}
    unanswered = set(queues)
    up = True
    try:
        redis.look_again()
        for queue in queues:
            shares.setdefault(redis.owner(queue.events), []).append(queue)
        if not queues:
            redis.now_ms()
    except RedisDown:
        up = False
    for share in shares.values():
        try:
            for queue, depths in read_depths(redis, share, roster.ready_since).items():
                if stream := roster.streams.get(queue):
                    stream.series.note_depths(depths)
                    if depths.stream and stream.was_emptied(depths.stream):
                        stream.needs_check = True
            unanswered.difference_update(share)
        except RedisDown as error:
            log.debug("Cannot poll queue depths. %s", error)
            up = False
    for queue in unanswered:  # No figure is better than an old one.
        if series := metrics.queues.get(queue.label):
            series.depths = None
    return up
