"""Following BullMQ's count of the jobs added to a queue, by which a gap's losses are counted.

BullMQ raises `<queue>:id` for every job that is offered, also one with a custom id. So the
counter before and after a gap says how many jobs there are to account for.
"""

import logging
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from collector.model.events import Event
from collector.model.queues import Queue
from collector.model.snapshot import whole_number
from collector.sources.events import order
from collector.sources.redis import keys
from collector.sources.redis.io.client import Redis
from collector.sources.redis.io.wire import ReplyError
from collector.sources.redis.streams import StreamInfo
from collector.tracking.stream import Reading

log = logging.getLogger(__name__)

_OFFERS = ("added", "duplicated", "deduplicated")
_RESAMPLE_SECONDS = 60
_KEPT_READINGS = 500


@dataclass
class IdCounter:
    is_denied: bool = False  # The ACL lacks GET, so only BullMQ's own ids tell the counter.
    _readings: deque[Reading] = field(default_factory=lambda: deque(maxlen=_KEPT_READINGS))
    _sample: Reading | None = None  # From Redis, at an event that has not been read yet.
    _sample_at: float | None = 0  # When to ask Redis next. None while the ids confirm the count.

    @property
    def current(self) -> Reading | None:
        return self._readings[-1] if self._readings else None

    @property
    def needs_sample(self) -> bool:
        is_due = self._sample_at is not None and self._sample_at <= time.monotonic()
        return is_due and not self.is_denied and not self._sample

    def before(self, position: bytes | None) -> Reading | None:
        """The latest reading from before that event. Earlier ones are then forgotten."""
        if position is None or not self._readings:
            return self.current
        limit = order(position)
        while len(self._readings) > 1 and order(self._readings[1].position) < limit:
            self._readings.popleft()
        return self._readings[0] if order(self._readings[0].position) < limit else None

    def note_sample(self, sample: Reading, cursor: bytes) -> None:
        self._sample_at = None
        if order(sample.position) <= order(cursor):
            self._readings.append(sample)
        else:
            self._sample = sample

    def count(self, events: list[Event]) -> None:
        offers = [event for event in events if event.kind in _OFFERS]
        last, sample = events[-1], self._sample
        value = self.current.value + len(offers) if self.current else None
        if sample and order(sample.position) <= order(last.position):
            end = order(sample.position)
            value = sample.value + sum(order(offer.position) > end for offer in offers)
            self._sample = None
        elif offers:
            own_id = _own_id(offers[-1])
            if self.is_denied:
                value = own_id or value
            # Some kinds of deduplication send more events than they take ids.
            elif own_id != value and self._sample_at is None:
                self._sample_at = time.monotonic() + _RESAMPLE_SECONDS
        if value is not None:
            self._readings.append(Reading(value, last.position, last.time_ms))


def _own_id(offer: Event) -> int | None:
    job_id = offer.job_id or b""
    is_own = offer.kind == "added" and job_id.isdigit() and not job_id.startswith(b"0")
    return whole_number(job_id) if is_own else None


def sample(redis: Redis, wanted: Sequence[tuple[Queue, IdCounter, bytes]], now: int) -> None:
    """Read the counters of these queues, each given with its cursor."""
    commands = [
        command
        for queue, _, _ in wanted
        for command in (
            ("GET", keys.of(queue, keys.ID)),
            StreamInfo.command(keys.events(queue)),
            ("GET", keys.of(queue, keys.ID)),
        )
    ]
    replies = iter(redis.pipeline("id_counter", commands))
    for (_, counter, cursor), before, info, after in zip(wanted, *[replies] * 3, strict=False):
        if isinstance(before, ReplyError):
            counter.is_denied = True
            log.warning("Cannot read BullMQ's id counter to count what a gap has lost. Allow +get.")
        elif before == after:  # Otherwise a job was added in between, and the next read tries anew.
            position = StreamInfo.parse(info).last_id if isinstance(info, list) else cursor
            counter.note_sample(Reading(whole_number(before) or 0, position, now), cursor)
