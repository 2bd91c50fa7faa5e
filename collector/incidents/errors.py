"""Reading what the rules of errors go by, for the queues that may need it."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple
from zlib import crc32

from collector.core.clock import DAY, HOUR
from collector.core.values import ERROR_KINDS
from collector.grouping.groups import remainder_of
from collector.grouping.templates import PLACE
from collector.history.mutes import concerns
from collector.incidents import rise, timeline
from collector.incidents.observation import Observation, Symptom
from collector.incidents.queue_errors import MOST_NEW_JOBS, NO_PATTERN, NewError, QueueErrors, topic
from collector.incidents.rules import of_errors
from collector.incidents.rules.retry_storm import MANY_RETRYING
from collector.incidents.timeline import Slice
from collector.store.bulk_sql import select_rows
from collector.store.database import as_json
from collector.store.indexes import tag
from collector.tracking.merge import WITHHELD_ERROR

_MOST_NEW_GROUPS = 200  # Per queue.
_QUEUES_IN_TURN = 10  # Per look.


class _NewGroup(NamedTuple):
    id: str
    first_seen: int
    last_seen: int


def symptoms(seen: Observation) -> Iterator[Symptom]:
    new = _new_groups(seen)
    if queues := _suspects(seen, new):
        for queue, slices in timeline.read(seen.db, queues, seen.now, seen.limits.slice).items():
            yield from of_errors.symptoms(_read(seen, queue, slices, new.get(queue, [])))


def _suspects(seen: Observation, new: dict[str, list[_NewGroup]]) -> set[str]:
    """The queues that may have trouble. Of many whose errors go on as before, a few take turns."""
    shares = timeline.latest_shares(seen.db, seen.now)
    just_now = seen.now - seen.limits.close_after
    retrying = "unfinished_totals where status = 'retrying' and jobs >= ?"
    erring = {
        *(q for q, pairs in shares.items() if any(rise.may_be_high(last) for _, last in pairs)),
        *(queue for (queue,) in select_rows(seen.db, "queue", retrying, MANY_RETRYING)),
        *new,
    }
    turns = 1 + len(erring) // (_QUEUES_IN_TURN + 1)
    turn = seen.now // seen.limits.look_every % turns
    return {
        *(incident.queue for incident in seen.open.values() if incident.kind in ERROR_KINDS),
        *(q for q, pairs in shares.items() if any(rise.may_have_risen(*pair) for pair in pairs)),
        *(q for q, groups in new.items() if any(each.first_seen > just_now for each in groups)),
        *(queue for queue in erring if crc32(queue.encode()) % turns == turn),
    }


def _new_groups(seen: Observation) -> dict[str, list[_NewGroup]]:
    source = """(
      select *, row_number() over (partition by queue order by last_seen desc) as place
      from error_queues where first_seen > ? and last_seen > ?
        and (first_seen > ? or queue in (select queue from incidents where closed_at is null))
    ) where place <= ?"""
    now = seen.now
    times = max(seen.first_watched_at, now - DAY), now - seen.limits.silence, now - HOUR
    found: dict[str, list[_NewGroup]] = {}
    columns = "queue, error_group, first_seen, last_seen"
    for queue, *group in select_rows(seen.db, columns, source, *times, _MOST_NEW_GROUPS):
        found.setdefault(queue, []).append(_NewGroup(*group))
    return found


def _read(seen: Observation, queue: str, slices: list[Slice], new: list[_NewGroup]) -> QueueErrors:
    db, since = seen.db, seen.now - 3 * DAY
    source = """(
      select error_group, count(*) as jobs from unfinished where queue = ?
        and status in ('retrying', 'active') and attempts > 0 group by 1
    )"""
    retrying = Counter(dict(select_rows(db, "error_group, jobs", source, queue)))
    thrown = {group for part in slices for group in (*part.retried, *part.failed)}
    groups, patterns = _by_pattern(db, thrown | retrying.keys() | {group.id for group in new})
    mutes = [mute for mute in seen.mutes if concerns(mute, queue)]
    muted = {group for mute in mutes if (group := mute["error_group"]) and not mute["kind"]}
    groups = dict(_apart(seen, queue, groups, muted))
    # What was copied in says nothing of what is usual.
    sql = "select coalesce(min(recorded_since), 0) from streams where queue = ?"
    (recorded_since,) = db.execute(sql, (queue,)).fetchone()
    source = """incidents where queue = ? and opened_at > ?
      and kind in ('retry_storm', 'failure_spike')"""
    columns = "opened_at, topic, closed_at, started_at, seen_at"
    risen = sorted(select_rows(db, columns, source, queue, since))
    return QueueErrors(
        *(queue, seen.now, seen.limits, seen.first_watched_at, seen.present_since),
        slices=[part for part in slices if part.end > recorded_since],
        finishes=timeline.latest_finishes(db, queue),
        groups=groups,
        retrying=retrying,
        new={
            pattern: _new_error(db, queue, own, patterns.get(own[0].id) or pattern)
            for pattern, ids in groups.items()
            if (own := [group for group in new if group.id in ids]) and pattern != WITHHELD_ERROR
        },
        open={topic: each for (name, topic), each in seen.open.items() if name == queue},
        gaps=select_rows(db, "from_ms, to_ms", "gaps where queue = ? and to_ms > ?", queue, since),
        outages=[span for _, _, closed_at, *span in risen if closed_at],
        reported={topic: opened_at for opened_at, topic, *_ in risen},
        muted_groups=muted,
        muted_kinds={kind for m in mutes if (kind := m["kind"]) and not m["error_group"]},
    )


def _apart(
    seen: Observation, queue: str, groups: dict[str, set[str]], muted: set[str]
) -> Iterator[tuple[str, set[str]]]:
    """A muted error must not hide another that differs from it only in where it is thrown."""
    for pattern, ids in groups.items():
        incident, other = seen.open.get((queue, topic(pattern))), f"{pattern} (elsewhere)"
        is_taken = (incident and incident.muted) or (queue, topic(other)) in seen.open
        if ids & muted and ids - muted and is_taken:
            yield from ((pattern, ids & muted), (other, ids - muted))
        else:
            yield pattern, ids - muted or ids


def _by_pattern(
    db: sqlite3.Connection, groups: set[str]
) -> tuple[dict[str, set[str]], dict[str, str]]:
    """The groups by their pattern without its place, and each group's whole pattern."""
    ids, listed = as_json(list(groups)), "in (select value from json_each(?1))"
    patterns = dict(select_rows(db, "id, pattern", f"error_groups where id {listed}", ids))
    # The failures of a group that new rules have split are part of what is usual for each part.
    source = f"earlier_groups where error_group {listed}"
    successors: dict[str, list[str]] = {}
    for earlier, group in select_rows(db, "earlier, error_group", source, ids):
        for rows_id in (earlier, remainder_of(earlier)):
            successors.setdefault(rows_id, []).append(group)
    found: dict[str, set[str]] = {}
    for group in sorted(groups):
        for current in successors.get(group, [group]):
            found.setdefault(PLACE.sub("", patterns.get(current) or NO_PATTERN), set()).add(group)
    return found, patterns


def _new_error(db: sqlite3.Connection, queue: str, new: list[_NewGroup], pattern: str) -> NewError:
    groups, firsts, lasts = zip(*new, strict=True)
    tags = f"{tag('q', queue)} AND ({' OR '.join(tag('g', group) for group in groups)})"
    ids = (
        f"select id from {table} where seq in (select rowid from {table}_fts(?1) limit ?2)"
        for table in ("attempts", "jobs")
    )
    sql = f"select min(count(*), ?2) from ({' union '.join(ids)})"
    (jobs,) = db.execute(sql, (tags, MOST_NEW_JOBS)).fetchone()
    return NewError(set(groups), min(firsts), max(lasts), jobs, pattern)
