"""The discovery thread: looks for queues again and again, and tells the reader of each."""

import logging

from collector.model.queues import Queue
from collector.service.task import Task
from collector.tracking.messages import DiscoveryEnded, QueueFound

log = logging.getLogger(__name__)


class Discoverer(Task):
    subject = "The search for new queues"

    _present: frozenset[Queue] = frozenset()
    _searched_at: int | None = None

    def turn(self) -> None:
        if self.is_reader_held_up:
            return
        interval = self.settings.workload_metrics_poll_seconds
        self.pause_seconds = min(interval, 1)
        started, found = self.source.now_ms(), set()
        for queue in self.source.queues(self.rest):
            # With one node of a cluster down, a quick retry would scan the others all the time.
            self.pause_seconds = interval
            found.add(queue)
            self.inbox.put(QueueFound(queue, None if queue in self._present else self._searched_at))
        if not found and self._searched_at is None:
            log.info("No queues yet. `hoofprint check` looks under other prefixes too.")
        self.inbox.put(DiscoveryEnded(found))
        self._present, self._searched_at, self.pause_seconds = frozenset(found), started, interval
