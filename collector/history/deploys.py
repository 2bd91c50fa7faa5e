"""Deploys, and with which of them a trouble came."""

from collections.abc import Iterable
from typing import NotRequired, TypedDict

from collector.core.clock import HOUR
from collector.history.mutes import concerns
from collector.model.action import Action

SUSPECT_FOR = HOUR  # What begins later than this after a deploy did not come with it.


class DeployRow(TypedDict):
    deploy_id: str
    name: str
    queue: str | None  # A glob. None is every queue.
    url: str | None
    at: int
    by: str
    instance: NotRequired[str]


def deploy_row(action: Action) -> DeployRow:
    row = DeployRow(
        deploy_id=action.id,
        name=action.subject,
        queue=action.details.get("queue"),
        url=action.details.get("url"),
        at=action.at,
        by=action.who,
    )
    if action.instance:
        row["instance"] = action.instance
    return row


def deploy_before(
    deploys: Iterable[DeployRow], queue: str, instance: str, start: int, leeway: int = 0
) -> DeployRow | None:
    """The deploy with which something began. A start that was estimated may be `leeway` early."""

    def distance(deploy: DeployRow) -> int:
        return max(start - deploy["at"], 10 * (deploy["at"] - start))

    near = (each for each in deploys if start - SUSPECT_FOR <= each["at"] <= start + leeway)
    own = (each for each in near if concerns(each, queue, instance))
    return min(own, key=distance, default=None)
