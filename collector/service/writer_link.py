"""What the writer's process may ask of the collector's main process, and tell it."""

import functools
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, cast

from collector.core.errors import HoofprintError
from collector.model.record import Gap
from collector.model.shortage import Shortage
from collector.service.buffer import Buffer, PackedBatch
from collector.service.metrics.collector import Metrics
from collector.store.write.store import Committed
from collector.tracking.status import ReaderStatus

_HUNG_UP = (EOFError, OSError)


class ReaderView(NamedTuple):
    is_reading: bool  # And has caught up, so that the file is complete.
    knows_source_time: bool
    source_now: int


class Link:
    """The writer calls these from its own process. It does not wait for a `note_` method."""

    def __init__(self, buffer: Buffer, reader: ReaderStatus, metrics: Metrics) -> None:
        self._buffer = buffer
        self._reader = reader
        self._metrics = metrics

    def take(self, timeout: float) -> PackedBatch | None:
        return self._buffer.take(timeout)

    def is_closed(self) -> bool:
        return self._buffer.is_closed

    def reader(self) -> ReaderView:
        reader = self._reader
        is_behind = self._buffer.is_crowded or any(
            stream.is_behind for stream in reader.streams.copy().values()
        )
        is_current = reader.is_reading and not is_behind
        return ReaderView(is_current, reader.clock.is_set, reader.now())

    def note_progress(self) -> None:
        self._buffer.note_progress()

    def note_write(self, committed: Committed, seconds: float) -> None:
        self._reader.stored_checkpoint = committed.checkpoint or self._reader.stored_checkpoint
        self._metrics.note_write(committed, seconds)

    def note_write_error(self, gaps: list[Gap]) -> None:
        self._metrics.write_errors.inc()
        self._metrics.note_gaps(gaps)

    def note_sweep(self, deleted: int, is_done: bool) -> None:
        metrics = self._metrics
        metrics.sweep_deleted.inc(deleted)
        metrics.sweep_due_since = None if is_done else metrics.sweep_due_since or time.monotonic()

    def note_used_bytes(self, used: int) -> None:
        self._metrics.used_bytes = used

    def note_shortage(self, shortage: Shortage | None) -> None:
        self._metrics.shortage = shortage

    def note_end(self, message: str) -> None:
        """The writer cannot go on."""
        raise HoofprintError(message)


def answer(link: Link, channel: Connection) -> None:
    """Carry out the writer's calls until it has gone."""
    with suppress(*_HUNG_UP):
        while True:
            name, arguments = channel.recv()
            if _has_reply(name):
                channel.send(getattr(link, name)(*arguments))
            else:
                getattr(link, name)(*arguments)


def remote_link(channel: Connection) -> Link:
    """Stands in for the Link at the other end of the channel."""
    return cast(Link, _Remote(channel))


class _Remote:
    def __init__(self, channel: Connection) -> None:
        self._channel = channel

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(self._call, name)

    def _call(self, name: str, *arguments: Any) -> Any:
        try:
            self._channel.send((name, arguments))
            return self._channel.recv() if _has_reply(name) else None
        except _HUNG_UP:
            raise SystemExit from None  # The main process has died. No record is to blame.


def _has_reply(name: str) -> bool:
    return not name.startswith("note_")
