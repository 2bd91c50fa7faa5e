"""The collectors of a fleet. A single file has none, and ignores every choice of them."""

from typing import Literal, NamedTuple, TypedDict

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
