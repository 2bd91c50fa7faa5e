"""Giving each throw its error group, and remembering when a group was thrown in each queue.

An error is new in a queue when its row in `error_queues` has a recent `first_seen`. One cause can
have several ids: a released one, one from its message alone, and one from its stack. So a new row
takes the earliest `first_seen` of those, which `error_aliases` links.

Here and in the tables, a "released" id or group is one that format 1 gave (see fingerprint.py).
"""

import sqlite3
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from collector.core.clock import HOUR
from collector.grouping.groups import SAMPLE_LENGTH, Group, group_of, message_group
from collector.model.record import FAILED, OTHER_ERRORS
from collector.store.bulk_sql import insert_rows, select_rows
from collector.store.database import as_json
from collector.store.migrations.fingerprint import ID_LENGTH as RELEASED_ID_LENGTH
from collector.store.migrations.fingerprint import fingerprint

MAX_GROUPS = 10_000
MAX_ALIASES = 100  # For each group. Released ids that the file has used are kept beyond this.
_OTHER = Group(OTHER_ERRORS, f"(errors beyond the limit of {MAX_GROUPS:,} groups)")
_NO_MESSAGE = group_of("").id


class Throw(NamedTuple):
    queue: str
    error: str
    stack: str  # Empty unless it belongs to this error.
    time_ms: int
    # It was thrown at an unknown time before `time_ms`, so a known group's times stay as they are.
    is_earlier: bool = False
    group: str = ""  # Set if the group is already decided, as by the job's stored attempt.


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
    assigned = [""] * len(throws)
    given = {place: throw for place, throw in enumerate(throws) if throw}
    # Throws with a stack go first, so that those without one can join their groups.
    for has_stack in (True, False):
        if part := {at: throw for at, throw in given.items() if bool(throw.stack) == has_stack}:
            for place, group in zip(part, _assign(db, list(part.values())), strict=True):
                assigned[place] = group
    return assigned


def assign_to_parent(db: sqlite3.Connection, throw: Throw, child_queue: str) -> None:
    """Note a failure that is in its child's group. The error is as old here as in that queue."""
    db.execute(
        """insert into error_queues
        select error_group, ?1, min(first_seen, ?2), ?2, sample from error_queues
        where error_group = ?3 and queue = ?4
        on conflict do update set last_seen = max(last_seen, excluded.last_seen),
          sample = iif(sample = '', excluded.sample, sample)""",
        (throw.queue, throw.time_ms, throw.group, child_queue),
    )
    sql = "update error_groups set last_seen = max(last_seen, ?) where id = ?"
    db.execute(sql, (throw.time_ms, throw.group))
    _add_aliases(db, [(fingerprint(throw.error)[0], throw.group, "parent")])


def _assign(db: sqlite3.Connection, throws: list[Throw]) -> list[str]:
    groups = _admit(db, _choose(db, throws))
    pairs = list(zip(throws, groups, strict=True))
    aliases = {(fingerprint(t.error)[0], g.id, "released") for t, g in pairs if t.error}
    # One throw stands for its group here, because grouping it a second time is costly.
    examples = {(group.id, throw.queue): throw for throw, group in pairs}
    aliases.update(
        (message_group(throw.error, throw.stack), group, "message")
        for (group, _), throw in examples.items()
        if throw.stack and not throw.group
    )
    _add_aliases(db, sorted(alias for alias in aliases if alias[1] != OTHER_ERRORS))
    unseen = _unseen(db, list(examples))
    _note(db, _sightings(pair for pair in pairs if not pair[0].is_earlier), updates=True)
    _note(db, _sightings(pair for pair in pairs if pair[0].is_earlier), updates=False)
    for group, queue in unseen:
        if group != OTHER_ERRORS:
            _backdate(db, group, examples[group, queue])
    return [group.id for group in groups]


def _choose(db: sqlite3.Connection, throws: list[Throw]) -> list[Group]:
    """A throw without a stack joins the group that has its message in its queue, if one alone."""
    own = [Group(t.group, "") if t.group else group_of(t.error, t.stack) for t in throws]
    keys = [(group.id, throw.queue) for throw, group in zip(throws, own, strict=True)]
    asked = list({key for key, t in zip(keys, throws, strict=True) if not (t.stack or t.group)})
    if not asked:
        return own
    found = select_rows(
        db,
        "place, error_group",
        f"""(
          select key as place, error_group from json_each(?)
          cross join error_aliases on alias = value ->> 0 and kind = 'message'
          cross join error_queues using (error_group)
          where queue = value ->> 1 and length(error_group) != {RELEASED_ID_LENGTH}
          group by key having count(*) = 1
        )""",
        as_json(asked),
    )
    joined = {asked[place]: group for place, group in found}
    return [
        group if throw.group else group._replace(id=joined.get(key, group.id))
        for throw, group, key in zip(throws, own, keys, strict=True)
    ]


def _admit(db: sqlite3.Connection, groups: list[Group]) -> list[Group]:
    """The same groups, but for new ones that the table has no room for."""
    ids = list(dict.fromkeys(group.id for group in groups))
    source = "error_groups where id in (select value from json_each(?))"
    known = {group for (group,) in select_rows(db, "id", source, as_json(ids))}
    if new := [group for group in ids if group not in known]:
        # Released groups take no room, or an upgrade could leave none for their successors.
        used = f"select count(*) from error_groups where length(id) != {RELEASED_ID_LENGTH}"
        known.update(new[: max(0, MAX_GROUPS - db.execute(used).fetchone()[0])])
    return [group if group.id in known else _OTHER for group in groups]


def _add_aliases(db: sqlite3.Connection, aliases: list[tuple[str, str, str]]) -> None:
    insert_rows(
        db,
        "with new (alias, error_group, kind) as (",
        aliases,
        f""") insert or ignore into error_aliases select * from new
        where alias in (select id from error_groups) or {MAX_ALIASES} > (
          select count(*) from error_aliases as old
          where old.error_group = new.error_group and old.kind = new.kind
        )""",
    )


def _unseen(db: sqlite3.Connection, keys: list[tuple[str, str]]) -> list[list[str]]:
    return select_rows(
        db,
        "value ->> 0, value ->> 1",
        """json_each(?) where not exists (
          select 1 from error_queues where error_group = value ->> 0 and queue = value ->> 1
        )""",
        as_json(keys),
    )


def _sightings(pairs: Iterable[tuple[Throw, Group]]) -> list[_Sighting]:
    found: dict[tuple[str, str], _Sighting] = {}
    for throw, (group, pattern) in sorted(pairs, key=lambda pair: pair[0].time_ms):
        before = found.get((group, throw.queue))
        found[group, throw.queue] = _Sighting(
            *(group, throw.queue, before.first_seen if before else throw.time_ms, throw.time_ms),
            sample=throw.error[:SAMPLE_LENGTH],
            pattern=pattern or (before.pattern if before else group_of(*throw[1:3]).pattern),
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
    insert_rows(db, "insert into error_queues", rows, update if updates else keep)


# The other ids under which a throw may have been seen. With a stack it is known to differ from
# the groups that share only its message, unless those are released ones.
_EARLIER_IDS = f"""
select :message
union select alias from error_aliases where error_group = :group and kind = 'released'
union select error_group from error_aliases where alias = :message and kind = 'message'
  and (not :has_stack or length(error_group) = {RELEASED_ID_LENGTH})
"""
# Format 1 gave no group to a failure without a message.
_FIRST_UNGROUPED = f"""
select min(start) from totals
where split = 'error' and span = {HOUR} and state = '{FAILED}' and queue = ? and error_group = ''
"""


def _backdate(db: sqlite3.Connection, group: str, throw: Throw) -> None:
    """Give a group that is new in a queue the age that its cause has under other ids."""
    message = message_group(throw.error, throw.stack)
    values = {"group": group, "queue": throw.queue, "message": message, "since": None}
    if message == _NO_MESSAGE:
        (values["since"],) = db.execute(_FIRST_UNGROUPED, (throw.queue,)).fetchone()
    for table, id_column, where in (
        ("error_queues", "error_group", "queue = :queue"),
        ("error_groups", "id", "true"),
    ):
        db.execute(
            f"""update {table} set first_seen = min(coalesce(:since, first_seen), (
              select min(first_seen) from {table}
              where {where} and {id_column} in (select :group union {_EARLIER_IDS})
            )) where {where} and {id_column} = :group""",
            values | {"has_stack": bool(throw.stack)},
        )
