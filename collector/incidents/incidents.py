"""The `incidents` table: one look turns the rules' symptoms into opened and closed incidents."""

import logging
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from collector.core.settings import Settings, glob_matcher
from collector.core.values import INCIDENT_KINDS
from collector.history.incidents import STORED, IncidentRow, incident_row
from collector.incidents import errors, stuck
from collector.incidents.observation import Observation, OpenIncident, Symptom
from collector.incidents.rules import of_pace
from collector.store.bulk_sql import select_rows
from collector.store.database import as_json, tables, transaction

log = logging.getLogger(__name__)

MAX_OPEN = 1000
MAX_OPEN_PER_QUEUE = 25
MAX_KEPT = 100_000
_CRITICAL_KINDS = (
    *("retry_storm", "failure_spike", "queue_stuck", "backlog", "traffic_stopped"),
    *("crash_loop", "source_down"),
)
# An incident of one of these kinds takes another kind once its cause does more harm.
_MILD_KINDS = ("new_error", "scheduler_overdue", "backlog")

IsSilenced = Callable[[str, str], bool]  # Given a kind and a queue.


def silencer(settings: Settings) -> IsSilenced:
    matchers = {
        kind: glob_matcher(tuple(g for k, g in settings.incidents_silence or () if k == kind))
        for kind in INCIDENT_KINDS
    }
    return lambda kind, queue: kind in matchers and matchers[kind](queue)


def open_incidents(db: sqlite3.Connection) -> dict[tuple[str, str], OpenIncident]:
    rows = select_rows(db, ", ".join(OpenIncident._fields), "incidents where closed_at is null")
    return {(each.queue, each.topic): each for each in map(OpenIncident._make, rows)}


def read(db: sqlite3.Connection, condition: str, *values: object) -> list[IncidentRow]:
    """The incidents that meet a condition in SQL, as /v1 gives them."""
    rows = db.execute(f"select {', '.join(STORED)} from incidents where {condition}", values)
    return [incident_row(dict(zip(STORED, row, strict=True))) for row in rows]


def look(
    seen: Observation,
    is_silenced: IsSilenced,
    unpolled: Collection[str] = (),
    paced: Iterable[Symptom] = (),
    unjudged: Collection[str] = (),
) -> None:
    """Apply every rule once, and take the symptoms that the queues' paces have shown.

    Incidents of stuck work stay open in the `unpolled` queues, and those of pace in the `unjudged`.
    """
    seen = replace(seen, open={key: each for key, each in seen.open.items() if each.queue})
    found = (*errors.symptoms(seen), *stuck.symptoms(seen), *paced)
    note(seen, found, is_silenced, unpolled, unjudged)


def note(
    seen: Observation,
    found: Iterable[Symptom],
    is_silenced: IsSilenced,
    unpolled: Collection[str] = (),
    unjudged: Collection[str] = (),
) -> None:
    """Open or follow an incident for each symptom, and close those of `seen` that are over."""
    symptoms: dict[tuple[str, str], Symptom] = {}
    for symptom in found:
        if not is_silenced(symptom.kind, symptom.queue):
            symptoms.setdefault((symptom.queue, symptom.topic), symptom)
    ended = [
        incident
        for key, incident in seen.open.items()
        if is_silenced(incident.kind, incident.queue)
        or (
            key not in symptoms
            and _is_over(seen, incident, unjudged if incident.kind in of_pace.KINDS else unpolled)
        )
    ]
    if not (symptoms or ended):
        return
    is_settled = seen.now - seen.present_since >= seen.limits.settle
    open_in = Counter(queue for queue, _ in seen.open)
    with transaction(seen.db):
        for key, symptom in symptoms.items():
            if incident := seen.open.get(key):
                _follow(seen, incident, symptom)
            elif open_in.total() >= MAX_OPEN or open_in[symptom.queue] >= MAX_OPEN_PER_QUEUE:
                log.warning("Too many incidents are open to add one for %r.", symptom.queue)
            elif is_settled or symptom.kind in errors.KINDS or not symptom.queue:
                open_in[symptom.queue] += 1
                _open(seen, symptom)
        for incident in ended:
            close(seen.db, incident, seen.now)


def close(db: sqlite3.Connection, incident: OpenIncident, now: int) -> None:
    """From here on its row never changes, and it reads as it did at its peak."""
    tables(db).table("incidents").update(incident.id, {"closed_at": now, "latest_wording": ""})
    log.info("Incident %d has closed (%s in %r).", incident.id, incident.kind, incident.queue)


def _is_over(seen: Observation, incident: OpenIncident, unpolled: Collection[str]) -> bool:
    if incident.kind not in errors.KINDS and incident.queue in unpolled:
        return False
    # A relapse is slower to close, so that trouble which comes and goes sends few notices.
    calm = seen.limits.close_again_after if incident.follows else seen.limits.close_after
    return seen.now - max(incident.seen_at, seen.present_since) >= calm


def _severity(symptom: Symptom) -> str:
    return symptom.severity or ("critical" if symptom.kind in _CRITICAL_KINDS else "warning")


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
    has_grown = incident.kind in _MILD_KINDS and symptom.kind not in _MILD_KINDS
    if has_grown or (symptom.kind == incident.kind and symptom.jobs >= incident.jobs):
        values |= _peak(symptom, seen.now)
        if not has_grown and symptom.jobs == incident.jobs:
            del values["peak_at"]
    if incident.severity != "critical":
        values["severity"] = _severity(symptom)
    tables(seen.db).table("incidents").update(incident.id, values)


def expire(db: sqlite3.Connection, before: int) -> None:
    db.execute(
        """delete from incidents where closed_at < ? or closed_at is not null
        and id <= (select id from incidents order by id desc limit 1 offset ?)""",
        (before, MAX_KEPT),
    )
