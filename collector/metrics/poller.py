"""Polling queue depths, so that a scrape never has to ask Redis."""

import logging
import threading
import time

from collector.bullmq.depths import read_depths
from collector.bullmq.keys import Queue
from collector.follow.roster import Roster
from collector.metrics.collector import Metrics
from collector.redis_io.client import Redis
from collector.redis_io.wire import RedisDown
from collector.settings import Settings
from collector.values import Address

log = logging.getLogger(__name__)


def poll_depths(
    settings: Settings, roster: Roster, metrics: Metrics, stop: threading.Event
) -> None:
    redis = Redis(settings, metrics.observe_redis)
    polled: set[Queue] = set()
    due_at = 0.0
    while not stop.wait(min(0.2, settings.metrics_poll_seconds)):
        queues = set(roster.streams.copy())
        is_due = time.monotonic() >= due_at
        # A new queue is polled at once, not a whole interval later.
        if is_due or queues - polled:
            up = _poll(redis, roster, metrics, queues if is_due else queues - polled)
            metrics.polls_up = up and (is_due or metrics.polls_up)
            polled = queues
            if is_due:
                wait = settings.metrics_poll_seconds
                due_at = time.monotonic() + (wait if up else min(wait, 1))


def _poll(redis: Redis, roster: Roster, metrics: Metrics, queues: set[Queue]) -> bool:
    """Poll each server apart, so that one that is down costs only its own queues."""
    shares: dict[Address, list[Queue]] = {}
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
                if series := metrics.queues.get(queue.label):
                    series.note_depths(depths)
            unanswered.difference_update(share)
        except RedisDown as error:
            log.debug("Cannot poll queue depths. %s", error)
            up = False
    for queue in unanswered:  # No figure is better than an old one.
        if series := metrics.queues.get(queue.label):
            series.depths = None
    return up
