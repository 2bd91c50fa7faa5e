"""The depths thread: polls what each queue holds, so that a scrape never has to ask for it."""

import logging
import math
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
from collector.tracking.status import ReaderStatus, StreamStatus
from collector.tracking.stream import ALWAYS, Poll

log = logging.getLogger(__name__)

# Some hosts bill by the command, so queues with no events and no work are polled less often: a few
# in each turn, but each of them within these bounds.
_IDLE_PER_TURN = 25
_LEAST_IDLE_TURNS = 6
_MOST_IDLE_TURNS = 60


class _LastPoll(NamedTuple):
    last_id: bytes  # How far the queue's stream had been read at that time.
    turn: int
    idle_until: int  # The time by which it has work even without an event.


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
        self._turn = 0

    def run(self, stop: threading.Event) -> None:
        due_at = 0.0
        is_up = False
        while not stop.wait(min(0.2, self._interval)):
            streams = self._reader.streams.copy()
            if time.monotonic() >= due_at:
                self._turn += 1
                self._polls = {q: poll for q, poll in self._polls.items() if q in streams}
                resting = self._resting(streams) if is_up else set()
                is_up = self._poll({q: s.last_id for q, s in streams.items() if q not in resting})
                due_at = time.monotonic() + (self._interval if is_up else min(self._interval, 1))
            # A new queue is polled at once, not a whole interval later.
            elif new := {q: s.last_id for q, s in streams.items() if q not in self._polls}:
                is_up &= self._poll(new)
            self._metrics.polls_up = is_up

    def _resting(self, streams: dict[Queue, StreamStatus]) -> set[Queue]:
        """The idle queues whose turn it is not."""
        now = self._reader.now()
        idle = sorted(
            (poll.turn, queue)
            for queue, poll in self._polls.items()
            if poll.last_id == streams[queue].last_id and now < poll.idle_until
        )
        next_up = idle[: max(_IDLE_PER_TURN, math.ceil(len(idle) / _MOST_IDLE_TURNS))]
        due = sum(self._turn - turn >= _LEAST_IDLE_TURNS for turn, _ in next_up)
        return {queue for _, queue in idle[due:]}

    def _poll(self, last_ids: dict[Queue, bytes]) -> bool:
        """Tell the reader these queues' depths. True if every server answered."""
        started = self._reader.now()
        found, is_up = self._read(list(last_ids))
        for queue, last_id in last_ids.items():
            depths, before = found.get(queue), self._polls.get(queue)
            is_quiet = before is not None and before.last_id == last_id
            idle_until = _idle_until(depths) if depths and is_quiet else 0
            self._polls[queue] = _LastPoll(last_id, self._turn, idle_until)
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
            self._metrics.retained_log = self._source.retained_log() or (0, 0)
        except SourceDown:
            return {}, False
        for share in shares:
            try:
                found |= self._source.depths(share)
            except SourceDown as error:
                log.debug("Cannot poll queue depths. %s", error)
                is_up = False
        return found, is_up


def _idle_until(depths: Depths) -> int:
    """A queue is not idle while jobs wait, since a drain could take them without an event."""
    delayed = depths.counts.get("delayed", 0)
    if not depths.stream or depths.unfinished > delayed:
        return 0
    return (depths.next_due_ms or 0) if delayed else ALWAYS
