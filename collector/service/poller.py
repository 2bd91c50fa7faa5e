"""The depths thread: polls what each queue holds, so that a scrape never has to ask for it."""

import logging
import math
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from collector.core.errors import SourceDown
from collector.model.depths import Depths
from collector.model.queues import Queue
from collector.service.task import Task
from collector.tracking.messages import DepthsPolled
from collector.tracking.status import StreamStatus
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


@dataclass
class Poller(Task):
    subject = "The poll of depths"

    _polls: dict[Queue, _LastPoll] = field(default_factory=dict)
    _turn: int = 0
    _due_at: float = 0
    _is_up: bool = False

    def turn(self) -> None:
        interval, streams = self.settings.metrics_poll_seconds, self.reader.streams.copy()
        if time.monotonic() >= self._due_at:
            self._turn += 1
            self._polls = {q: poll for q, poll in self._polls.items() if q in streams}
            resting = self._resting(streams) if self._is_up else set()
            self._is_up = self._poll({q: s for q, s in streams.items() if q not in resting})
            self._due_at = time.monotonic() + (interval if self._is_up else min(interval, 1))
        # A new queue is polled at once, not a whole interval later.
        elif new := {q: s for q, s in streams.items() if q not in self._polls}:
            self._is_up &= self._poll(new)
        self.metrics.polls_up, self.pause_seconds = self._is_up, min(0.2, interval)

    def _resting(self, streams: dict[Queue, StreamStatus]) -> set[Queue]:
        """The idle queues whose turn it is not."""
        now = self.reader.now()
        idle = sorted(
            (poll.turn, queue)
            for queue, poll in self._polls.items()
            if poll.last_id == streams[queue].last_id and now < poll.idle_until
        )
        next_up = idle[: max(_IDLE_PER_TURN, math.ceil(len(idle) / _MOST_IDLE_TURNS))]
        due = sum(self._turn - turn >= _LEAST_IDLE_TURNS for turn, _ in next_up)
        return {queue for _, queue in idle[due:]}

    def _poll(self, streams: dict[Queue, StreamStatus]) -> bool:
        """Tell the reader these queues' depths. True if every server answered."""
        started = self.reader.now()
        found, is_up = self._read(list(streams))
        for queue, (last_id, *_) in streams.items():
            depths, before = found.get(queue), self._polls.get(queue)
            is_quiet = before is not None and before.last_id == last_id
            idle_until = _idle_until(depths) if depths and is_quiet else 0
            self._polls[queue] = _LastPoll(last_id, self._turn, idle_until)
            if not self.is_reader_held_up:
                self.inbox.put(DepthsPolled(queue, Poll(depths, started) if depths else None))
        return is_up

    def _read(self, queues: list[Queue]) -> tuple[dict[Queue, Depths], bool]:
        """Poll each server apart, so that one that is down costs only its own queues."""
        found: dict[Queue, Depths] = {}
        is_up = True
        try:
            self.source.look_again()
            shares = self.source.by_server(queues)
            if not queues:
                self.source.now_ms()
            self.metrics.retained_log = self.source.retained_log() or (0, 0)
        except SourceDown:
            return {}, False
        for share in shares:
            try:
                found |= self.source.depths(share)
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
