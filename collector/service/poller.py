"""The depths thread: polls what each queue holds, so that a scrape never has to ask for it."""

import logging
import threading
import time
from typing import NamedTuple

from collector.core.errors import SourceDown
from collector.core.settings import Settings
from collector.model.depths import Depths
from collector.model.queues import Queue
from collector.service.metrics.collector import Metrics
from collector.sources.source import Source
from collector.tracking.messages import DepthsPolled, Inbox
from collector.tracking.status import ReaderStatus
from collector.tracking.stream import Poll

log = logging.getLogger(__name__)

# Some hosts bill by the command, so a queue with no events and no work is polled less often.
_IDLE_TURNS = 6


class _LastPoll(NamedTuple):
    last_id: bytes  # How far the queue's stream had been read at that time.
    # No event had come since the poll before, and no job waited that a drain could take unseen.
    was_idle: bool


class Poller:
    def __init__(
        self,
        settings: Settings,
        source: Source,
        reader: ReaderStatus,
        inbox: Inbox,
        metrics: Metrics,
    ) -> None:
        self._source = source
        self._interval = settings.metrics_poll_seconds
        self._reader = reader
        self._inbox = inbox
        self._metrics = metrics
        self._polls: dict[Queue, _LastPoll] = {}

    def run(self, stop: threading.Event) -> None:
        due_at = 0.0
        turn = 0
        is_up = False
        while not stop.wait(min(0.2, self._interval)):
            last_ids = {queue: s.last_id for queue, s in self._reader.streams.copy().items()}
            self._polls = {q: poll for q, poll in self._polls.items() if q in last_ids}
            if time.monotonic() >= due_at:
                turn += 1
                if turn % _IDLE_TURNS:
                    last_ids = {q: id for q, id in last_ids.items() if not self._is_idle(q, id)}
                is_up = self._poll(last_ids)
                due_at = time.monotonic() + (self._interval if is_up else min(self._interval, 1))
            # A new queue is polled at once, not a whole interval later.
            elif new := {q: id for q, id in last_ids.items() if q not in self._polls}:
                is_up &= self._poll(new)
            self._metrics.polls_up = is_up

    def _is_idle(self, queue: Queue, last_id: bytes) -> bool:
        return self._polls.get(queue) == _LastPoll(last_id, was_idle=True)

    def _poll(self, last_ids: dict[Queue, bytes]) -> bool:
        """Tell the reader these queues' depths. True if every server answered."""
        started = self._reader.now()
        found, is_up = self._read(list(last_ids))
        for queue, last_id in last_ids.items():
            depths, before = found.get(queue), self._polls.get(queue)
            is_empty = bool(depths and depths.stream and not depths.unfinished)
            is_quiet = before is not None and before.last_id == last_id
            self._polls[queue] = _LastPoll(last_id, is_empty and is_quiet)
            self._inbox.put(DepthsPolled(queue, Poll(depths, started) if depths else None))
        return is_up

    def _read(self, queues: list[Queue]) -> tuple[dict[Queue, Depths], bool]:
        """Poll each server apart, so that one that is down costs only its own queues."""
        found: dict[Queue, Depths] = {}
        is_up = True
        try:
            self._source.look_again()
            shares = self._source.by_server(queues)
            if not queues:
                self._source.now_ms()
        except SourceDown:
            return {}, False
        for share in shares:
            try:
                found |= self._source.depths(share)
            except SourceDown as error:
                log.debug("Cannot poll queue depths. %s", error)
                is_up = False
        return found, is_up
