"""The discovery thread: looks for queues again and again, and tells the reader of each."""

import logging
import threading

from collector.core.errors import SourceDown
from collector.model.queues import Queue
from collector.sources.source import Source
from collector.tracking.messages import DiscoveryEnded, Inbox, QueueFound

log = logging.getLogger(__name__)


def discover(source: Source, interval: float, inbox: Inbox, stop: threading.Event) -> None:
    absent_at = None
    present: set[Queue] = set()
    while not stop.is_set():
        pause = interval
        found: set[Queue] = set()
        try:
            started = source.now_ms()
            for queue in source.queues(stop.wait):
                found.add(queue)
                inbox.put(QueueFound(queue, None if queue in present else absent_at))
            if not found and absent_at is None:
                log.info("No queues yet. `hoofprint check` looks under other prefixes too.")
            if not stop.is_set():
                inbox.put(DiscoveryEnded(found))
            present, absent_at = found, started
        except SourceDown as error:
            log.warning("Cannot look for new queues. %s", error)
            # With one node of a cluster down, a quick retry would scan the others all the time.
            if not found:
                pause = min(pause, 1)
        stop.wait(pause)
