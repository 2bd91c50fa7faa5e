"""The discovery thread: looks for queues again and again, and tells the reader of each."""

import logging
import threading

from collector.sources.redis.discovery import find_queues
from collector.sources.redis.io.client import Redis
from collector.sources.redis.io.wire import RedisDown
from collector.sources.redis.keys import Queue, QueueNames
from collector.tracking.messages import DiscoveryEnded, Inbox, QueueFound

log = logging.getLogger(__name__)


def discover(
    redis: Redis, names: QueueNames, interval: float, inbox: Inbox, stop: threading.Event
) -> None:
    absent_at = None
    present: set[Queue] = set()
    while not stop.is_set():
        pause = interval
        found: set[Queue] = set()
        try:
            started = redis.now_ms()
            for queue in find_queues(redis, names, stop.wait):
                found.add(queue)
                inbox.put(QueueFound(queue, None if queue in present else absent_at))
            if not found and absent_at is None:
                log.info("No queues yet. `hoofprint check` looks under other prefixes too.")
            if not stop.is_set():
                inbox.put(DiscoveryEnded(found))
            present, absent_at = found, started
        except RedisDown as error:
            log.warning("Cannot look for new queues. %s", error)
            # With one node of a cluster down, a quick retry would scan the others all the time.
            if not found:
                pause = min(pause, 1)
        stop.wait(pause)
