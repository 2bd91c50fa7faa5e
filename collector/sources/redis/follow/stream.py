"""What following a stream takes in Redis: its anchor, its position, its pace and its losses."""

from dataclasses import dataclass, field
from typing import NamedTuple

from collector.core.clock import SECOND
from collector.model.events import Event, Kind
from collector.model.record import Batch, Gap, GapReason
from collector.sources.events import order, time_of
from collector.sources.redis import keys
from collector.sources.redis.follow.id_counter import IdCounter
from collector.sources.redis.follow.lookahead import Lookahead
from collector.sources.redis.io.client import Redis
from collector.tracking.stream import Reading, Stream

MAX_LEAD_MS = 5 * SECOND  # An id that is further ahead of Redis's clock is not used as a time.


class PositionSample(NamedTuple):
    """From one XINFO. Once the reader has reached this entry, it knows its own position."""

    entry_id: bytes
    entries_added: int | None  # Up to and with that entry. Redis 6.2 does not say.


@dataclass(eq=False, kw_only=True)
class RedisStream(Stream):
    redis: Redis
    # Until an entry has been read, trimming after this time counts as a gap.
    floor_ms: int
    lookahead: Lookahead = field(default_factory=Lookahead)
    id_counter: IdCounter = field(default_factory=IdCounter)
    # Entries after the batch in hand were trimmed too, and are already part of a gap.
    lost_ahead: bool = False
    position_sample: PositionSample | None = None
    rest_until: float = 0

    def __post_init__(self) -> None:
        self.key = keys.events(self.queue)

    @property
    def offers(self) -> Reading | None:
        return self.id_counter.current

    @property
    def needs_position_sample(self) -> bool:
        return self.cursor.position is None and self.position_sample is None

    def was_emptied(self, length: int, last_id: bytes) -> bool:
        is_new = self.cursor.anchored or time_of(last_id) >= self.floor_ms
        return not length and is_new and order(last_id) > order(self.last_id)

    def restart(self, last_id: bytes, position: int | None, now: int) -> None:
        """Continue from an id that is no entry. Any loss up to now has been noted as a gap."""
        self.move(last_id=last_id.decode(), anchored=False, position=position)
        self.floor_ms, self.position_sample = now, None
        self.tracker.is_paused = False  # Another queue may take the key.

    def lose(
        self, until_ms: int, reason: GapReason, events: int | None = None, since_ms: int = 0
    ) -> None:
        """Note a gap that starts at the cursor, or at `since_ms` if that is earlier."""
        start = time_of(self.last_id) if self.cursor.anchored else self.floor_ms
        span = (start, until_ms, since_ms or start)
        self.gaps.append(Gap(self.queue.label, min(span), max(span), reason, events))
        self.forget_jobs()
        self.position_sample = None

    def lose_to_deletion(self, until_ms: int) -> None:
        if self.is_at_rest:
            self.forget_jobs()
        else:
            self.lose(until_ms, "reset")

    def date_gaps(self, now: int) -> None:
        """Replace times that were taken from ids which lie in the future."""
        self.gaps = [
            gap._replace(from_ms=min(gap.from_ms, self.read_to_ms or now, now), to_ms=now)
            if gap.to_ms > now + MAX_LEAD_MS
            else gap
            for gap in self.gaps
        ]

    def forget_jobs(self) -> None:
        super().forget_jobs()
        self.id_counter = IdCounter(is_denied=self.id_counter.is_denied)

    def advance(self, events: list[Event]) -> None:
        if self.cursor.position is None and self.position_sample:
            self.move(position=self._position_before(events))
        super().advance(events)
        self.id_counter.count(events)
        self.lookahead.cursor_moved(len(events))

    def hand_over(self, batch: Batch) -> None:
        if not self.needs_replay and (reading := self.id_counter.before(self.first_unsaved)):
            self.move(id_counter=reading.value, id_counter_ms=reading.time_ms)
        super().hand_over(batch)

    def look_ahead(self) -> bool:
        return self.lookahead.refresh(self.redis, self.key, self.last_id)

    def comes_later(self, job_id: bytes, kind: Kind) -> bool:
        return self.lookahead.latest.get((job_id, kind), (0, 0)) > order(self.last_id)

    def _position_before(self, events: list[Event]) -> int | None:
        assert self.position_sample
        sampled_id, added = self.position_sample
        if added is None or order(sampled_id) > order(events[-1].position):
            return None
        self.position_sample = None
        ids = [self.last_id, *(event.position for event in events)]
        return added - ids.index(sampled_id) if sampled_id in ids else None
