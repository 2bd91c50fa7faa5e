"""The writes. Each turns its fields into one action, for a route under /v1 and for a form alike."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from collector.core.clock import now_ms
from collector.core.values import ERROR_KINDS
from collector.history import History, incident_stories
from collector.history.deploys import deploy_row
from collector.history.incident_stories import IncidentDetail
from collector.history.instances import Instances
from collector.history.mutes import SILENCE, mute_row
from collector.model import action as kinds
from collector.model.action import Action
from collector.query.filters import FilterError, Filters
from collector.redaction.privacy import Privacy
from datasette_plugins.history import parameters
from datasette_plugins.history.endpoints import NO_INCIDENT
from datasette_plugins.refusal import Refusal
from datasette_plugins.site import Site
from datasette_plugins.writing import fields

MAX_MUTES = 1000
MAX_NOTES = 200  # On one incident.

Given = dict[str, Any]


@dataclass(frozen=True)
class Write:
    method: str
    path: str
    takes: tuple[str, ...]  # With the path's own field.
    # It completes an action that has only its author and instance, or refuses.
    decide: Callable[[History, Given, Action], Action]
    reply: Callable[[History, Given, Action], object]
    status: int = 200

    async def carry_out(self, site: Site, who: str, sent: Mapping[str, object]) -> object:
        given = fields.parse(sent, (*self.takes, "instance"))
        for name in given.keys() & {"text", "reason"}:  # People paste errors, with their secrets.
            given[name] = Privacy(site.settings).note(given[name])
        instance = given.get("instance", "") if site.is_fleet else ""

        def decide(history: History) -> Action:
            if instance and instance not in (r["instance"] for r in history.coverage.instances()):
                raise FilterError(f"No instance is named {instance!r}. /v1/instances lists them.")
            return self.decide(history, given, Action("", who, "", instance=instance))

        action = await site.history.read(decide)
        await site.history.record(action)
        return await site.history.read(lambda history: self.reply(history, given, action))


def _instances(action: Action) -> Instances:
    return (action.instance,) if action.instance else None


def _deploy(history: History, given: Given, action: Action) -> Action:
    if "name" not in given:
        raise FilterError('A deploy needs a name, as in {"name": "v1.4.2"}.')
    details = {"queue": given.get("queue"), "url": given.get("url")}
    at = given.get("at", action.at)
    return replace(action, kind=kinds.DEPLOY, subject=given["name"], details=details, at=at)


def _mute(history: History, given: Given, action: Action) -> Action:
    details = {name: given.get(name) for name in ("queue", "kind", "error_group")}
    if not any(details.values()):
        raise FilterError("Say what to mute: a queue, a kind, an error_group, or several of them.")
    if group := details["error_group"]:
        _check_error(history, group)
        if details["kind"] not in (None, *ERROR_KINDS):
            raise FilterError(f"With an error_group, kind takes {', '.join(ERROR_KINDS)}.")
    elif "for" not in given:
        raise FilterError('Say for how long, as in "for": "2h". Only an error is muted for ever.')
    if len(history.actions.mutes(Filters())) >= MAX_MUTES:
        raise Refusal(409, f"{MAX_MUTES:,} mutes are in force, which is the limit. End some.")
    until = action.at + given["for"] if "for" in given else None
    details |= {"until": until, "text": given.get("reason")}
    return replace(action, kind=kinds.MUTE, details=details)


def _stored_mute(history: History, given: Given) -> Action:
    for mute in history.actions.find(kinds.MUTE):
        if mute.id == given.get("mute_id"):
            return mute
    raise Refusal(404, "No mute has this id. /v1/mutes lists those in force.")


def _unmute(history: History, given: Given, action: Action) -> Action:
    mute = _stored_mute(history, given)
    if mute.who == SILENCE:
        raise Refusal(409, f"This comes from {SILENCE}. Change that, and restart the collector.")
    return replace(action, kind=kinds.UNMUTE, subject=mute.id, instance=mute.instance)


def _ended_mute(history: History, given: Given, action: Action) -> object:
    row = mute_row(_stored_mute(history, given))
    return {**row, "until": min(row["until"] or action.at, action.at)}


def _check_error(history: History, group: str) -> None:
    if history.error_groups.pattern(group) is None:
        raise Refusal(404, "No error group has this id. /v1/errors lists them.")
    if successors := history.actions.successors(group):
        raise Refusal(409, f"An earlier release gave this id. Use {' or '.join(successors)}.")


def _on_error(kind: str, history: History, given: Given, action: Action) -> Action:
    _check_error(history, group := given.get("error_group", ""))
    # The latest one counts, and the clock that timed the one before may be ahead of ours.
    earlier = history.actions.find(kinds.RESOLVE, kinds.REOPEN, kinds.REGRESS, subjects=[group])
    at = max([now_ms(), *(each.at + 1 for each in earlier)])
    return replace(action, kind=kind, subject=group, at=at)


def _error_status(history: History, given: Given, action: Action) -> object:
    chosen = Filters(instance=_instances(action))
    status = history.actions.error_statuses(chosen).get(action.subject, "open")
    return {"error_group": action.subject, "status": status, "by": action.who, "at": action.at}


def _incident(history: History, given: Given, action: Action) -> IncidentDetail:
    id = parameters.parse("incident_id", given) or 0
    if found := incident_stories.detail(history, id, _instances(action)):
        return found
    raise Refusal(404, NO_INCIDENT)


def _on_incident(kind: str, history: History, given: Given, action: Action) -> Action:
    incident = _incident(history, given, action)
    details = {"queue": incident["queue"]}
    if kind == kinds.NOTE:
        if "text" not in given:
            raise FilterError('A note needs its text, as in {"text": "Rolled back."}.')
        if len(history.actions.on_incidents([incident])[0]) >= MAX_NOTES:
            raise Refusal(409, f"An incident takes up to {MAX_NOTES} notes.")
        details["text"] = given["text"]
    subject, instance = history.actions.subject_of(incident), incident.get("instance", "")
    return replace(action, kind=kind, subject=subject, details=details, instance=instance)


def _of_incident(last: str, kind: str, *takes: str, status: int = 200) -> Write:
    path, decide = f"/v1/incidents/{{incident_id}}/{last}", partial(_on_incident, kind)
    return Write("POST", path, ("incident_id", *takes), decide, _incident, status)


def _of_error(method: str, kind: str) -> Write:
    path = "/v1/errors/{error_group}/resolve"
    return Write(method, path, ("error_group",), partial(_on_error, kind), _error_status)


WRITES = {
    "acknowledge": _of_incident("acknowledge", kinds.ACKNOWLEDGE),
    "close": _of_incident("close", kinds.CLOSE),
    "note": _of_incident("notes", kinds.NOTE, "text", status=201),
    "resolve": _of_error("POST", kinds.RESOLVE),
    "reopen": _of_error("DELETE", kinds.REOPEN),
    "mute": Write(
        *("POST", "/v1/mutes", ("queue", "kind", "error_group", "for", "reason"), _mute),
        reply=lambda history, given, action: mute_row(action),
        status=201,
    ),
    "unmute": Write("DELETE", "/v1/mutes/{mute_id}", ("mute_id",), _unmute, _ended_mute),
    "deploy": Write(
        *("POST", "/v1/deploys", ("name", "queue", "url", "at"), _deploy),
        reply=lambda history, given, action: deploy_row(action),
        status=201,
    ),
}
