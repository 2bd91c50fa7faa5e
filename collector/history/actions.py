"""Actions, and the state that derives from them, for the collector and the console alike."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from collector.core.clock import MINUTE, now_ms
from collector.history import mutes
from collector.history.deploys import SUSPECT_FOR, DeployRow, deploy_before, deploy_row
from collector.history.error_lives import STATUS_AFTER, Life, Place, leading, life
from collector.history.instances import Instances
from collector.history.mutes import MuteRow
from collector.model.action import ACKNOWLEDGE, CLOSE, DEPLOY, MUTE, NOTE, UNMUTE, Action
from collector.model.keys import LAST_MS
from collector.model.queues import is_among
from collector.query.filters import Filters

Incident = Mapping[str, Any]  # With the fields of an `IncidentRow`.


class Actions(ABC):
    @abstractmethod
    def find(
        self,
        *kinds: str,
        since_ms: int = 0,
        until_ms: int = LAST_MS,
        subjects: Sequence[str] | None = None,
        instances: Instances = None,
    ) -> list[Action]:
        """Oldest first. Those for the whole fleet concern each of the `instances`."""

    @abstractmethod
    def places(self, groups: Sequence[str], filters: Filters) -> list[Place]:
        """Where these error groups have been thrown, among the filters' instances and queues."""

    @abstractmethod
    def successors(self, error_group: str) -> list[str]:
        """The groups of today, if this id is one that only earlier rules gave."""

    def selected_by(self, error_group: str | None) -> list[str]:
        """All ids that the filter `error_group` stands for."""
        return [error_group, *self.successors(error_group)] if error_group else []

    def subject_of(self, incident: Incident) -> str:
        """What names an incident in both stores. Its id alone comes again in a new file."""
        return f"{incident['incident_id']}@{incident['opened_at']}"

    def deploys(self, filters: Filters) -> list[DeployRow]:
        """Those of the filters' instances, queues and time range, newest first."""
        since, until = filters.since_ms or 0, min(filters.until_ms or LAST_MS, LAST_MS)
        found = self.find(DEPLOY, since_ms=since, until_ms=until, instances=filters.instance)
        return [row for row in map(deploy_row, reversed(found)) if _is_chosen(row, filters)]

    def mutes(self, filters: Filters) -> list[MuteRow]:
        """Those in force for the filters' instances and queues, newest first."""
        found = mutes.in_force(self.find(MUTE, UNMUTE, instances=filters.instance), now_ms())
        return [row for row in reversed(found) if _is_chosen(row, filters)]

    def error_lives(self, filters: Filters, groups: Sequence[str] | None = None) -> list[Life]:
        """Those of these error groups in each place, or of all that an action has touched."""
        actions, muted = defaultdict(list), defaultdict(list)
        for action in self.find(*STATUS_AFTER, subjects=groups, instances=filters.instance):
            actions[action.subject].append(action)
        for mute in self.mutes(filters):
            muted[mute["error_group"]].append(mute)
        groups = [*actions, *filter(None, muted)] if groups is None else groups
        places = self.places(groups, filters) if groups else []
        return [life(at, actions[at.error_group], muted[at.error_group]) for at in places]

    def error_statuses(self, filters: Filters) -> dict[str, str]:
        """A group that is not listed is open."""
        return {group: each.status for group, each in leading(self.error_lives(filters)).items()}

    def error_stories(
        self, filters: Filters, groups: Sequence[str]
    ) -> dict[str, tuple[Life, DeployRow | None]]:
        """Each group's life, and the deploy with which it came or came back."""
        lives = leading(self.error_lives(filters, groups))
        since = min((each.came_at for each in lives.values()), default=LAST_MS) - SUSPECT_FOR
        deploys = self.deploys(Filters(instance=filters.instance, since_ms=max(since, 0)))
        return {
            group: (
                each,
                deploy_before(deploys, each.place.queue, each.place.instance, each.came_at),
            )
            for group, each in lives.items()
        }

    def on_incidents(self, incidents: Sequence[Incident]) -> list[list[Action]]:
        """The acknowledgements, notes and closing of each incident, oldest first."""
        keys = [(self.subject_of(each), each.get("instance", "")) for each in incidents]
        found = defaultdict(list)
        for action in self.find(ACKNOWLEDGE, CLOSE, NOTE, subjects=[key[0] for key in keys]):
            found[action.subject, action.instance].append(action)
        return [found[key] for key in keys]

    def answers(self, incidents: Sequence[Incident]) -> list[Incident]:
        """The fields that actions decide, for each incident.

        The collector stores them at its next look. A console lays them over what is stored, so
        that a person sees an answer at once.
        """
        starts = [each["started_at"] for each in incidents if each["closed_at"] is None]
        in_force = self.mutes(Filters()) if starts else []
        deploys = self.deploys(Filters(since_ms=min(starts) - SUSPECT_FOR)) if starts else []
        return [
            _answer(incident, own, in_force, deploys)
            for incident, own in zip(incidents, self.on_incidents(incidents), strict=True)
        ]


def _is_chosen(row: Mapping[str, Any], filters: Filters) -> bool:
    return not filters.queue or any(is_among(name, row["queue"]) for name in filters.queue)


def _answer(
    incident: Incident, own: list[Action], in_force: list[MuteRow], deploys: Iterable[DeployRow]
) -> Incident:
    first = {action.kind: action for action in reversed(own)}
    answer: dict[str, Any] = {}
    if ACKNOWLEDGE in first:
        answer["acknowledged_by"] = first[ACKNOWLEDGE].who
    if incident["closed_at"] is not None:
        return answer
    queue, instance, start = incident["queue"], incident.get("instance", ""), incident["started_at"]
    leeway = min(MINUTE, incident["opened_at"] - start)
    deploy = deploy_before(deploys, queue, instance, start, leeway)
    answer["deploy"] = deploy["name"] if deploy else None
    answer["muted"] = bool(mutes.covering(in_force, incident))
    if CLOSE in first:
        answer["closed_at"] = max(first[CLOSE].at, incident["opened_at"])
    return answer
