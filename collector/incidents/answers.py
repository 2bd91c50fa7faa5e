"""What people's actions do to the incidents: muting, acknowledging and closing them."""

import sqlite3

from collector.history.mutes import SILENCE, MuteRow
from collector.incidents.observation import Observation, Symptom
from collector.model.action import CLOSE, MUTE, UNMUTE, Action
from collector.query.filters import Filters
from collector.store.actions import SqliteActions
from collector.store.write import actions

Silences = tuple[tuple[str, str], ...] | None  # The kinds and queues of INCIDENTS_SILENCE.


def mutes(db: sqlite3.Connection, silences: Silences) -> list[MuteRow]:
    """Those in force. The setting is first stored as mutes, so that every console shows it."""
    stored = SqliteActions(db).mutes(Filters())
    missing = {(None if kind == "all" else kind, queue) for kind, queue in silences or ()}
    changes = []
    for mute in (each for each in stored if each["by"] == SILENCE):
        if (about := (mute["kind"], mute["queue"])) in missing:
            missing.remove(about)
        else:
            changes.append(Action(UNMUTE, SILENCE, mute["mute_id"]))
    for kind, queue in missing:
        changes.append(Action(MUTE, SILENCE, "", {"kind": kind, "queue": queue}))
    actions.add(db, *changes)
    return SqliteActions(db).mutes(Filters()) if changes else stored


def is_dismissed(seen: Observation, symptom: Symptom, severity: str) -> bool:
    """Whether someone has just closed this very trouble, and it has not become critical since."""
    limits = seen.limits
    since = max(symptom.started_at - limits.close_after, seen.now - limits.close_again_after)
    sql = """select id, opened_at from incidents
    where queue = ? and topic = ? and closed_at > ? and severity in (?, 'critical')"""
    closed = seen.db.execute(sql, (symptom.queue, symptom.topic, since, severity))
    stored = SqliteActions(seen.db)
    subjects = [stored.subject_of({"incident_id": id, "opened_at": at}) for id, at in closed]
    return bool(stored.find(CLOSE, subjects=subjects))
