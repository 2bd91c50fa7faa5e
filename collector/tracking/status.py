"""What the reader's thread tells the other threads. Only the reader writes it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from collector.core.clock import SteadyClock
from collector.model.queues import Queue
from collector.tracking.stream import Poll, Reading, Stream


class StreamStatus(NamedTuple):
    last_id: bytes  # How far the stream has been read. The file's cursor follows a moment later.
    is_behind: bool
    is_checked: bool  # Whatever it lost while we were away has been noted as a gap.
    poll: Poll | None
    offers: Reading | None = None


@dataclass
class ReaderStatus:
    is_reading: bool = False  # Whether the source answers for every followed stream.
    clock: SteadyClock = field(default_factory=SteadyClock)  # The source's.
    started_at: int = 0  # By that clock.
    first_started_at: int = 0  # When a collector first ran on this file.
    stored_checkpoint: int = 0  # The one exception: the writer sets this, after its commit.
    # Entries are replaced and never changed. Another thread copies this before looping over it.
    streams: dict[Queue, StreamStatus] = field(default_factory=dict)

    def now(self) -> int:
        return self.clock.now_ms()

    def publish(self, streams: Iterable[Stream]) -> None:
        for each in streams:
            self.streams[each.queue] = StreamStatus(
                each.last_id, each.is_behind, not each.needs_check, each.poll, each.offers
            )
            if not each.is_behind:
                each.series.behind_ms = None
