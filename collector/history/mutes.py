"""Mutes: which are in force, and what each one covers."""

from collections.abc import Iterable, Mapping
from typing import Any, NotRequired, TypedDict

from collector.core.values import ERROR_KINDS
from collector.model.action import MUTE, UNMUTE, Action
from collector.model.queues import is_among

# The collector records that setting's items as mutes by this name, so that any console shows them.
SILENCE = "INCIDENTS_SILENCE"


class MuteRow(TypedDict):
    """It covers what matches all of `queue` (a glob), `kind` and `error_group` that it has."""

    mute_id: str
    queue: str | None
    kind: str | None
    error_group: str | None
    reason: str
    by: str
    at: int
    until: int | None
    instance: NotRequired[str]


def mute_row(action: Action) -> MuteRow:
    detail = action.details.get
    row = MuteRow(
        mute_id=action.id,
        queue=detail("queue"),
        kind=detail("kind"),
        error_group=detail("error_group"),
        reason=detail("text") or "",
        by=action.who,
        at=action.at,
        until=detail("until"),
    )
    if action.instance:
        row["instance"] = action.instance
    return row


def in_force(actions: list[Action], now: int) -> list[MuteRow]:
    ended = {action.subject for action in actions if action.kind == UNMUTE}
    mutes = (mute_row(each) for each in actions if each.kind == MUTE and each.id not in ended)
    return [mute for mute in mutes if mute["until"] is None or mute["until"] > now]


def concerns(row: Mapping[str, Any], queue: str, instance: str = "") -> bool:
    """Whether a mute or a deploy is for this queue."""
    return row.get("instance", instance) == instance and is_among(queue, row["queue"])


def covering(mutes: Iterable[MuteRow], incident: Mapping[str, Any]) -> list[MuteRow]:
    """Those that cover an incident or a symptom. An error's mute covers no other trouble."""
    is_of_error = incident["kind"] in ERROR_KINDS and incident["subject"]
    return [
        mute
        for mute in mutes
        if mute["kind"] in (None, incident["kind"])
        and mute["error_group"] in (None, incident["error_group"] if is_of_error else None)
        and concerns(mute, incident["queue"], incident.get("instance", ""))
    ]
