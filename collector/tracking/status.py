"""What the reader's thread tells the other threads. Only the reader writes it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from collector.core.clock import SteadyClock
from collector.sources.redis.depths import Depths
from collector.sources.redis.follow.id_counter import Reading
from collector.sources.redis.keys import Queue


class Poll(NamedTuple):
    depths: Depths
    time_ms: int  # By Redis's clock, just before it was asked.


class StreamStatus(NamedTuple):
    last_id: bytes  # How far the stream has been read. The file's cursor follows a moment later.
    is_behind: bool
    is_checked: bool  # Whatever it lost while we were away has been noted as a gap.
    poll: Poll | None
    id_counter: Reading | None = None  # None until it has been read since the last gap.


@dataclass
class ReaderStatus:
    is_reading: bool = False  # Whether Redis answers for every followed stream.
    redis_clock: SteadyClock = field(default_factory=SteadyClock)
    # Entries are replaced and never changed. Another thread copies this before looping over it.
    streams: dict[Queue, StreamStatus] = field(default_factory=dict)

    def redis_now(self) -> int:
        return self.redis_clock.now_ms()
