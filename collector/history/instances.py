"""The collectors of a fleet. A single file has one without a name, and ignores every choice."""

from typing import Literal, NamedTuple, TypedDict

from collector.core.clock import MINUTE, now_ms

_PATIENCE = MINUTE  # Twice the longest pause between a shipper's reports.

Instances = tuple[str, ...] | None  # The chosen ones, as in `Filters.instance`. None is all.


class InstanceRow(TypedDict):
    instance: str
    last_seen: int  # When its shipper last reported.
    lag_ms: int  # For how long the oldest change that was not shipped had waited by then.


class Silence(NamedTuple):
    """An instance whose latest history is missing."""

    instance: str
    complete_to: int
    # Its shipper has stopped reporting, has a backlog, or says that the collector reads nothing.
    reason: Literal["silent", "behind", "not_reading"]


class Progress(NamedTuple):
    """How far a collector has come. A time of 0 is that of a file which none has filled."""

    instance: str
    last_seen: int
    lag_ms: int
    read_at: int  # Up to here it has stored the events of every queue.
    watched_at: int  # When it last looked for incidents and read the schedulers.

    @property
    def complete_to(self) -> int:
        return min(self.last_seen - self.lag_ms, self.read_at or self.last_seen)

    def silence(self) -> Silence | None:
        if self.last_seen < now_ms() - _PATIENCE:
            return Silence(self.instance, self.complete_to, "silent")
        if 0 < self.read_at < self.last_seen - _PATIENCE:
            return Silence(self.instance, self.complete_to, "not_reading")
        is_behind = self.lag_ms > _PATIENCE
        return Silence(self.instance, self.complete_to, "behind") if is_behind else None
