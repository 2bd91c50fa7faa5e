"""Finding errors that are back. Each return is stored as an action, which gives the status too."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from collector.core.clock import DAY, HOUR
from collector.grouping.templates import PLACE
from collector.history.error_lives import Life
from collector.incidents.facts.errors import MOST_NEW_JOBS, topic
from collector.incidents.facts.queue import Facts
from collector.incidents.observation import Observation
from collector.model.action import REGRESS, RESOLVE, Action
from collector.model.keys import first_seq
from collector.model.record import OTHER_ERRORS, STATES
from collector.query.filters import Filters
from collector.store.actions import SqliteActions
from collector.store.bulk_sql import select_rows
from collector.store.database import as_json
from collector.store.indexes import tag
from collector.store.write import actions

_GONE_FOR = 7 * DAY
# Nobody has promised that a rare error is gone, so one job does not bring it back.
_LEAST_JOBS_AFTER_ABSENCE = 3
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


class Throw(NamedTuple):
    at: int
    job: str
    created_at: int
    attempt: int


@dataclass
class Return(Facts):
    action: Action
    last_seen: int

    @cached_property
    def pattern(self) -> str:
        return PLACE.sub("", self.pattern_of(self.action.subject))

    def was_told(self) -> bool:
        told = "incidents where queue = :queue and topic = :topic and closed_at > :at"
        return bool(self.select("id", told, topic=topic(self.pattern), at=self.action.at))

    def throws(self) -> list[Throw]:
        return _throws(self.seen, self.action.subject, self.name, self.action.details["since"])


def regressed(seen: Observation) -> Iterator[Return]:
    stored = SqliteActions(seen.db)
    lives = stored.error_lives(Filters())
    if returns := [*_after_resolves(seen, lives), *_after_absences(seen, lives)]:
        actions.add(seen.db, *returns)
        lives = stored.error_lives(Filters())
    for _, place, latest in lives:
        if latest and latest.kind == REGRESS:
            yield Return(seen, place.queue, latest, place.last_seen)


def _throws(seen: Observation, group: str, queue: str, since: int) -> list[Throw]:
    tags = f"{tag('g', group)} AND {tag('q', queue)}"
    columns = "ended_at, id, created_at, attempt"
    return [Throw(*row) for row in select_rows(seen.db, columns, _THROWS, tags, first_seq(since))]


def _return(group: str, queue: str, since: int, after: str, at: int) -> Action:
    return Action(REGRESS, _FOUND_BY, group, {"queue": queue, "since": since, "after": after}, at)


def _after_resolves(seen: Observation, lives: list[Life]) -> Iterator[Action]:
    """At the first throw that neither the rollout explains, nor a job that then was retrying."""
    for _, (group, _, queue, _, last_seen), latest in lives:
        if (
            latest
            and latest.kind == RESOLVE
            and last_seen > (end := latest.at + seen.limits.rollout)
        ):
            late = (throw for throw in _throws(seen, group, queue, latest.at) if throw.at > end)
            if times := [each.at for each in late if each.attempt <= 1 or each.created_at > end]:
                yield _return(group, queue, min(times), RESOLVE, max(seen.now, min(times)))


def _after_absences(seen: Observation, lives: list[Life]) -> Iterator[Action]:
    recent = seen.now // HOUR * HOUR - HOUR
    hours = list(range(recent - HOUR, recent - _GONE_FOR - HOUR, -HOUR))
    values = {"lately": seen.now - seen.limits.silence, "week": hours[-1], "hours": as_json(hours)}
    decided = {
        (place.error_group, place.queue)
        for _, place, latest in lives
        if latest and (latest.kind == RESOLVE or latest.at >= recent)
    }
    found = seen.db.execute(f"select error_group, queue from {_AFTER_ABSENCE}", values).fetchall()
    for group, queue in set(found) - decided:
        throws = _throws(seen, group, queue, recent)
        if len({throw.job for throw in throws}) >= _LEAST_JOBS_AFTER_ABSENCE:
            yield _return(group, queue, min(throws).at, "absence", seen.now)
