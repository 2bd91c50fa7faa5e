"""Giving each throw its error group, and remembering when a group was thrown in each queue.

An error is new in a queue when its row in `error_queues` has a recent `first_seen`.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from collector.grouping.groups import SAMPLE_LENGTH, Group, group_of
from collector.store.bulk_sql import insert_rows, select_rows
from collector.store.database import as_json
from collector.store.write.new_errors import NewErrors, Throw

_INSERT_QUEUES = "insert into error_queues (error_group, queue, first_seen, last_seen, sample)"


class _Sighting(NamedTuple):
    """The throws of one group in one queue. The first five fields are a row of `error_queues`."""

    group: str
    queue: str
    first_seen: int
    last_seen: int
    sample: str
    pattern: str


def assign(db: sqlite3.Connection, throws: Sequence[Throw | None]) -> list[str]:
    """Note these errors, and return the group of each, or '' for None."""
    given = {at: throw for at, throw in enumerate(throws) if throw}
    if not given:
        return [""] * len(throws)
    groups = {
        at: Group(t.group, "") if t.group else group_of(t.error, t.stack, t.payload)
        for at, t in given.items()
    }
    added = set()
    for queue, places in _new_in_their_queue(db, given, groups).items():
        new_errors = NewErrors(db, queue, {groups[at].pattern for at in places})
        # Throws with a stack go first, since they give a group the fuller pattern.
        for at in sorted(places, key=lambda at: (not given[at].stack, given[at].time_ms)):
            groups[at] = new_errors.choose(given[at], groups[at])
        added |= {(group, queue) for group in new_errors.added}
    dating: dict[bool, list[tuple[Throw, Group]]] = {True: [], False: []}
    for at, throw in given.items():
        is_added = (groups[at].id, throw.queue) in added
        dating[is_added or not throw.is_earlier].append((throw, groups[at]))
    for updates, pairs in dating.items():
        _note(db, _sightings(pairs), updates=updates)
    return [groups[at].id if at in groups else "" for at in range(len(throws))]


def assign_to_parent(db: sqlite3.Connection, throw: Throw, child_queue: str) -> None:
    """Note a failure that is in its child's group. The error is as old here as in that queue."""
    db.execute(
        f"""{_INSERT_QUEUES}
        select error_group, ?1, min(first_seen, ?2), ?2, sample from error_queues
        where error_group = ?3 and queue = ?4
        on conflict do update set last_seen = max(last_seen, excluded.last_seen),
          sample = iif(sample = '', excluded.sample, sample)""",
        (throw.queue, throw.time_ms, throw.group, child_queue),
    )
    sql = "update error_groups set last_seen = max(last_seen, ?) where id = ?"
    db.execute(sql, (throw.time_ms, throw.group))


def _new_in_their_queue(
    db: sqlite3.Connection, throws: dict[int, Throw], groups: dict[int, Group]
) -> dict[str, list[int]]:
    keys = {at: (groups[at].id, throw.queue) for at, throw in throws.items() if not throw.group}
    known = select_rows(
        db,
        "error_group, queue",
        "json_each(?) cross join error_queues on error_group = value ->> 0 and queue = value ->> 1",
        as_json(list(set(keys.values()))),
    )
    seen, places = set(map(tuple, known)), defaultdict(list)
    for at, key in keys.items():
        if key not in seen:
            places[throws[at].queue].append(at)
    return places


def _sightings(pairs: Iterable[tuple[Throw, Group]]) -> list[_Sighting]:
    found: dict[tuple[str, str], _Sighting] = {}
    for throw, (group, pattern) in sorted(pairs, key=lambda pair: pair[0].time_ms):
        before = found.get((group, throw.queue))
        found[group, throw.queue] = _Sighting(
            *(group, throw.queue, before.first_seen if before else throw.time_ms, throw.time_ms),
            sample=throw.error[:SAMPLE_LENGTH],
            pattern=pattern or (before.pattern if before else group_of(*throw[1:4]).pattern),
        )
    return list(found.values())


def _note(db: sqlite3.Connection, sightings: list[_Sighting], *, updates: bool) -> None:
    update = """on conflict do update set
      first_seen = min(first_seen, excluded.first_seen),
      last_seen = max(last_seen, excluded.last_seen),
      sample = iif(excluded.last_seen >= last_seen or sample = '', excluded.sample, sample)"""
    # A purge empties the sample of a group whose pattern it removes.
    update_pattern = f"{update}, pattern = iif(sample = '', excluded.pattern, pattern)"
    keep = "on conflict do nothing"
    insert_rows(
        db,
        "insert into error_groups",
        [(s.group, s.first_seen, s.last_seen, s.pattern, s.sample) for s in sightings],
        update_pattern if updates else keep,
    )
    rows = [sighting[:5] for sighting in sightings]
    insert_rows(db, _INSERT_QUEUES, rows, update if updates else keep)
