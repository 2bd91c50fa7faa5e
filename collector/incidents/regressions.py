"""Finding errors that are back. Each return is stored as an action, which gives the status too."""

from collections.abc import Iterator

from collector.core.clock import DAY, HOUR
from collector.grouping.templates import PLACE
from collector.history.error_lives import Life
from collector.incidents.observation import Observation, Symptom
from collector.incidents.queue_errors import MOST_NEW_JOBS, NO_PATTERN, topic
from collector.incidents.rules import error_regressed as rule
from collector.incidents.rules.error_regressed import Throw
from collector.model.action import REGRESS, RESOLVE, Action
from collector.model.keys import first_seq
from collector.model.record import OTHER_ERRORS, STATES
from collector.query.filters import Filters
from collector.store.actions import SqliteActions
from collector.store.bulk_sql import select_rows
from collector.store.database import as_json
from collector.store.indexes import tag
from collector.store.write import actions

_FOUND_BY = "Hoofprint"
_THROWS = f"""attempts where seq in (
  select rowid from attempts_fts(?) where rowid >= ? order by rowid desc limit {MOST_NEW_JOBS}
)"""
# Thrown of late, and in no hour of the week before. A usual error ends the search at once.
_AFTER_ABSENCE = f"""error_queues as error
where last_seen > :lately and first_seen < :week and error_group != '{OTHER_ERRORS}'
  and not exists (
    select 1 from json_each(:hours) as hour where exists (
      select 1 from attempt_totals where span = {HOUR} and start = hour.value
        and queue = error.queue and error_group = error.error_group
    ) or exists (
      select 1 from totals where split = 'error' and span = {HOUR} and start = hour.value
        and state in {STATES} and queue = error.queue and name = ''
        and error_group = error.error_group
    )
  )
  and not exists (
    select 1 from gaps where queue = error.queue and to_ms - max(from_ms, :week) > {DAY}
  )"""


def symptoms(seen: Observation) -> Iterator[Symptom]:
    stored = SqliteActions(seen.db)
    lives = stored.error_lives(Filters())
    if returns := [*_after_resolves(seen, lives), *_after_absences(seen, lives)]:
        actions.add(seen.db, *returns)
        lives = stored.error_lives(Filters())
    for _, place, latest in lives:
        if (
            latest
            and latest.kind == REGRESS
            and rule.goes_on(latest.at, place.last_seen, seen.now, seen.limits)
        ):
            group, queue, since = place.error_group, place.queue, latest.details["since"]
            found = select_rows(seen.db, "pattern", "error_groups where id = ?", group)
            pattern = PLACE.sub("", found[0][0] if found and found[0][0] else NO_PATTERN)
            # Its return is told once. If it then comes and goes, its status still says so.
            told = "select 1 from incidents where queue = ? and topic = ? and closed_at > ?"
            if not seen.db.execute(told, (queue, topic(pattern), latest.at)).fetchone():
                throws = _throws(seen, group, queue, since)
                yield rule.symptom(queue, group, pattern, throws, since, latest.details["after"])


def _throws(seen: Observation, group: str, queue: str, since: int) -> list[Throw]:
    tags = f"{tag('g', group)} AND {tag('q', queue)}"
    columns = "ended_at, id, created_at, attempt"
    return [Throw(*row) for row in select_rows(seen.db, columns, _THROWS, tags, first_seq(since))]


def _return(group: str, queue: str, since: int, after: str, at: int) -> Action:
    return Action(REGRESS, _FOUND_BY, group, {"queue": queue, "since": since, "after": after}, at)


def _after_resolves(seen: Observation, lives: list[Life]) -> Iterator[Action]:
    for _, (group, _, queue, _, last_seen), latest in lives:
        if latest and latest.kind == RESOLVE and last_seen > latest.at + seen.limits.rollout:
            throws = _throws(seen, group, queue, latest.at)
            if since := rule.back_after_resolve(throws, latest.at, seen.limits):
                yield _return(group, queue, since, RESOLVE, max(seen.now, since))


def _after_absences(seen: Observation, lives: list[Life]) -> Iterator[Action]:
    recent = seen.now // HOUR * HOUR - HOUR
    hours = list(range(recent - HOUR, recent - rule.GONE_FOR - HOUR, -HOUR))
    values = {"lately": seen.now - seen.limits.silence, "week": hours[-1], "hours": as_json(hours)}
    decided = {
        (place.error_group, place.queue)
        for _, place, latest in lives
        if latest and (latest.kind == RESOLVE or latest.at >= recent)
    }
    found = seen.db.execute(f"select error_group, queue from {_AFTER_ABSENCE}", values).fetchall()
    for group, queue in set(found) - decided:
        if since := rule.back_after_absence(_throws(seen, group, queue, recent)):
            yield _return(group, queue, since, "absence", seen.now)
