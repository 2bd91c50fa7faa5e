"""An error's life: it is open until someone resolves or mutes it, and it may come back."""

from collections.abc import Iterable
from typing import NamedTuple

from collector.history.mutes import MuteRow, concerns
from collector.model.action import REGRESS, REOPEN, RESOLVE, Action

# Of an error's statuses in several queues or instances, the first of these is its own.
STATUSES = ("regressed", "open", "resolved", "muted")
NEED_A_PERSON = STATUSES[:2]
STATUS_AFTER = {RESOLVE: "resolved", REOPEN: "open", REGRESS: "regressed"}


class Place(NamedTuple):
    """A queue in which an error group has been thrown."""

    error_group: str
    instance: str
    queue: str
    first_seen: int
    last_seen: int


class Life(NamedTuple):
    status: str
    place: Place
    latest: Action | None  # What resolved or reopened it there, or found it back.

    @property
    def came_at(self) -> int:
        is_back = self.latest and self.latest.kind == REGRESS
        return self.latest.details["since"] if self.latest and is_back else self.place.first_seen


def life(place: Place, actions: Iterable[Action], mutes: Iterable[MuteRow]) -> Life:
    """Given its own group's actions, oldest first, and mutes."""
    latest = None
    for action in actions:
        is_here = action.details.get("queue", place.queue) == place.queue
        if is_here and action.instance in ("", place.instance):
            latest = action
    if any(not mute["kind"] and concerns(mute, place.queue, place.instance) for mute in mutes):
        return Life("muted", place, latest)
    return Life(STATUS_AFTER[latest.kind] if latest else "open", place, latest)


def leading(lives: Iterable[Life]) -> dict[str, Life]:
    """For each group, the life that most needs a person, and of those the earliest."""
    ranked = sorted(lives, key=lambda each: (STATUSES.index(each.status), each.came_at))
    return {each.place.error_group: each for each in reversed(ranked)}
