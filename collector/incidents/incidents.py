"""The `incidents` table: one look turns the rules' symptoms into opened and closed incidents."""

import logging
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable

from collector.core.values import ERROR_KINDS
from collector.history.incidents import STORED, IncidentRow, incident_row
from collector.history.mutes import SILENCE, MuteRow, covering
from collector.incidents import answers
from collector.incidents.observation import Observation, OpenIncident, Symptom
from collector.store.actions import SqliteActions
from collector.store.bulk_sql import select_rows
from collector.store.database import as_json, tables, transaction
from collector.store.write import actions

log = logging.getLogger(__name__)

MAX_OPEN = 2000
MAX_OPEN_PER_QUEUE = 50
MAX_KEPT = 100_000
# What answers depend on or change. They are taken at every look, and need no wording.
_ANSWERED = (
    *("id", "kind", "queue", "subject", "error_group", "opened_at", "started_at", "closed_at"),
    *("acknowledged_by", "deploy", "muted"),
)


def open_incidents(db: sqlite3.Connection, condition: str = "true") -> list[OpenIncident]:
    source = f"incidents where closed_at is null and {condition}"
    return list(map(OpenIncident._make, select_rows(db, ", ".join(OpenIncident._fields), source)))


def read(db: sqlite3.Connection, condition: str, *values: object) -> list[IncidentRow]:
    """The incidents that meet a condition in SQL, as /v1 gives them."""
    rows = db.execute(f"select {', '.join(STORED)} from incidents where {condition}", values)
    return [incident_row(dict(zip(STORED, row, strict=True))) for row in rows]


def note(seen: Observation, found: Iterable[Symptom], unjudged: Collection[str] = ()) -> None:
    """Open or follow an incident for each symptom, and close those of `seen` that are over.

    In the `unjudged` queues only incidents of errors close, since the file alone shows their end.
    """
    open_now = {(each.queue, each.topic): each for each in seen.open}
    symptoms: dict[tuple[str, str], Symptom] = {}
    for symptom in sorted(found, key=lambda symptom: bool(_muting(seen, symptom))):
        key = symptom.queue, symptom.topic
        # What is silenced does not open. If it is open, it stays so for as long as it lasts.
        is_open = key in open_now and open_now[key].kind == symptom.kind
        if is_open or all(mute["by"] != SILENCE for mute in _muting(seen, symptom)):
            symptoms.setdefault(key, symptom)
    if not (symptoms or open_now):
        return
    is_settled = seen.now - seen.present_since >= seen.limits.settle
    open_in = Counter(queue for queue, _ in open_now)
    with transaction(seen.db):
        for key, symptom in symptoms.items():
            if incident := open_now.pop(key, None):
                _follow(seen, incident, symptom)
            elif answers.is_dismissed(seen, symptom, _severity(symptom)):
                continue
            elif not _has_room(open_in, symptom):
                log.warning("Too many incidents are open to add one for %r.", symptom.queue)
            elif is_settled or symptom.kind in ERROR_KINDS or not symptom.queue:
                open_in[symptom.queue] += 1
                _open(seen, symptom)
        _take_answers(seen.db)
        for incident in open_now.values():
            is_judged = incident.kind in ERROR_KINDS or incident.queue not in unjudged
            if is_judged and _has_been_calm(seen, incident):
                close(seen.db, incident.id, seen.now)


def _muting(seen: Observation, symptom: Symptom) -> list[MuteRow]:
    return covering(seen.mutes, symptom._asdict())


def _take_answers(db: sqlite3.Connection) -> None:
    """In the transaction that opens an incident, so that a muted one is never seen unmuted."""
    found = select_rows(db, ", ".join(_ANSWERED), "incidents where closed_at is null")
    rows = [dict(zip(_ANSWERED, row, strict=True), incident_id=row[0]) for row in found]
    for row, answer in zip(rows, SqliteActions(db).answers(rows), strict=True):
        changes = {name: value for name, value in answer.items() if row[name] != value}
        if closed_at := changes.pop("closed_at", None):
            close(db, int(row["incident_id"]), closed_at)
        if changes:
            tables(db).table("incidents").update(int(row["incident_id"]), changes)


def close(db: sqlite3.Connection, id: int, now: int) -> None:
    """From here on its row never changes, and it reads as it did at its peak."""
    sql = """update incidents set closed_at = ?1, last_at = min(last_at, ?1), latest_wording = ''
    where id = ?2 and closed_at is null returning kind, queue"""
    for kind, queue in db.execute(sql, (now, id)).fetchall():
        log.info("Incident %d has closed (%s in %r).", id, kind, queue)


def _has_been_calm(seen: Observation, incident: OpenIncident) -> bool:
    # A relapse is slower to close, so that trouble which comes and goes sends few notices.
    calm = seen.limits.close_again_after if incident.follows else seen.limits.close_after
    return seen.now - max(incident.seen_at, seen.present_since) >= calm


def _has_room(open_in: Counter[str], symptom: Symptom) -> bool:
    """Warnings get half of the room, so that a rush of new errors cannot hide an outage."""
    share = 1 if symptom.is_critical else 0.5
    is_queue_full = open_in[symptom.queue] >= share * MAX_OPEN_PER_QUEUE
    return not is_queue_full and open_in.total() < share * MAX_OPEN


def _severity(symptom: Symptom) -> str:
    return "critical" if symptom.is_critical else "warning"


def _latest(symptom: Symptom, now: int) -> dict[str, object]:
    return {"seen_at": now, "last_at": symptom.last_at or now, "latest_wording": symptom.text}


def _peak(symptom: Symptom, now: int) -> dict[str, object]:
    return {
        "kind": symptom.kind,
        "subject": symptom.subject,
        "wording": symptom.text,
        "selection": as_json(dict(symptom.selection)),
        "jobs": symptom.jobs,
        "error_group": symptom.error_group,
        "peak_at": now,
    }


def _open(seen: Observation, symptom: Symptom) -> None:
    now, queue = seen.now, symptom.queue
    follows, ended_at = seen.db.execute(
        "select max(id), last_at from incidents where queue = ? and topic = ? and closed_at > ?",
        (queue, symptom.topic, now - seen.limits.relapse_within),
    ).fetchone()
    values = _peak(symptom, now) | _latest(symptom, now)
    values |= {"queue": queue, "topic": symptom.topic, "severity": _severity(symptom)}
    started_at = max(symptom.started_at, ended_at or 0)
    values |= {"opened_at": now, "started_at": started_at, "follows": follows}
    id = tables(seen.db).table("incidents").insert(values).last_pk
    # The log names no job text, since a purge cannot reach it.
    log.info("Incident %d has opened (%s in %r).", id, symptom.kind, queue)


def _follow(seen: Observation, incident: OpenIncident, symptom: Symptom) -> None:
    values = _latest(symptom, seen.now)
    has_grown = incident.kind == symptom.replaces
    # A mute hides only what it names, so any other trouble takes a muted incident over.
    has_grown |= bool(incident.muted and not _muting(seen, symptom))
    if has_grown or (symptom.kind == incident.kind and symptom.jobs >= incident.jobs):
        values |= _peak(symptom, seen.now)
        if not has_grown and symptom.jobs == incident.jobs:
            del values["peak_at"]
    if incident.severity != "critical":
        values["severity"] = _severity(symptom)
    # Not through sqlite-utils, which takes ten times as long, for each incident at each look.
    changes = ", ".join(f"{name} = ?" for name in values)
    seen.db.execute(f"update incidents set {changes} where id = ?", (*values.values(), incident.id))


def expire(db: sqlite3.Connection, before: int) -> None:
    db.execute(
        """delete from incidents where closed_at < ? or closed_at is not null
        and id <= (select id from incidents order by id desc limit 1 offset ?)""",
        (before, MAX_KEPT),
    )
    actions.expire(db, before)
