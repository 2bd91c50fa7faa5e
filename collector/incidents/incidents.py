"""The `incidents` table: one look turns the rules' symptoms into opened and closed incidents."""

import logging
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Iterable

from collector.core.settings import Settings, glob_matcher
from collector.core.values import INCIDENT_KINDS
from collector.incidents import errors, stuck
from collector.incidents.observation import Observation, OpenIncident, Symptom, summary
from collector.incidents.rules import of_pace
from collector.store.bulk_sql import select_rows
from collector.store.database import tables, transaction

log = logging.getLogger(__name__)

MAX_OPEN = 1000
MAX_OPEN_PER_QUEUE = 25
MAX_KEPT = 100_000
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
    return {(each.queue, each.cause): each for each in map(OpenIncident._make, rows)}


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
    symptoms: dict[tuple[str, str], Symptom] = {}
    for symptom in (*errors.symptoms(seen), *stuck.symptoms(seen), *paced):
        if not is_silenced(symptom.kind, symptom.queue):
            symptoms.setdefault((symptom.queue, symptom.cause), symptom)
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
            elif is_settled or symptom.kind in errors.KINDS:
                open_in[symptom.queue] += 1
                _open(seen, symptom)
        for incident in ended:
            tables(seen.db).table("incidents").update(incident.id, {"closed_at": seen.now})
            log.info(
                "Incident %d has closed (%s in %r).", incident.id, incident.kind, incident.queue
            )


def _is_over(seen: Observation, incident: OpenIncident, unpolled: Collection[str]) -> bool:
    if incident.kind not in errors.KINDS and incident.queue in unpolled:
        return False
    calm = seen.limits.close_again_after if incident.reopenings else seen.limits.close_after
    return seen.now - max(incident.seen_at, seen.present_since) >= calm


def _wording(seen: Observation, symptom: Symptom, started_at: int) -> dict[str, str | int]:
    return {
        "subject": symptom.subject,
        "summary": summary(symptom.queue, symptom.text, started_at, seen.now),
        "url": symptom.url,
        "jobs": symptom.jobs,
        "error_group": symptom.error_group,
    }


def _open(seen: Observation, symptom: Symptom) -> None:
    table = tables(seen.db).table("incidents")
    values = _wording(seen, symptom, symptom.started_at)
    values |= {"kind": symptom.kind, "started_at": symptom.started_at, "seen_at": seen.now}
    # The log names no job text, since a purge cannot reach it.
    if earlier := seen.db.execute(
        "select id, reopenings from incidents where queue = ? and cause = ? and closed_at > ?",
        (symptom.queue, symptom.cause, seen.now - seen.limits.reopen_within),
    ).fetchone():
        id, reopenings = earlier
        # It keeps its first start, so that its earlier part is never taken for what is usual.
        del values["started_at"]
        table.update(id, {**values, "closed_at": None, "reopenings": reopenings + 1})
    else:
        values |= {"queue": symptom.queue, "cause": symptom.cause, "opened_at": seen.now}
        id = table.insert(values).last_pk
    log.info("Incident %d has opened (%s in %r).", id, symptom.kind, symptom.queue)


def _follow(seen: Observation, incident: OpenIncident, symptom: Symptom) -> None:
    values: dict[str, str | int] = {"seen_at": seen.now}
    if incident.kind in _MILD_KINDS and symptom.kind not in _MILD_KINDS:
        values |= {"kind": symptom.kind} | _wording(seen, symptom, incident.started_at)
    # An error's incident keeps the wording of its peak, rather than that of its last few jobs.
    elif symptom.kind == incident.kind and (
        symptom.kind in stuck.KINDS or symptom.jobs >= incident.jobs
    ):
        values |= _wording(seen, symptom, incident.started_at)
    tables(seen.db).table("incidents").update(incident.id, values)


def expire(db: sqlite3.Connection, before: int) -> None:
    db.execute(
        """delete from incidents where closed_at < ? or closed_at is not null
        and id <= (select id from incidents order by id desc limit 1 offset ?)""",
        (before, MAX_KEPT),
    )
