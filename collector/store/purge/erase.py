"""Erasing jobs: their rows, and what the summaries quote of them."""

import functools
import re
import sqlite3
from operator import attrgetter

from collector.core.clock import now_ms
from collector.grouping.groups import SAMPLE_LENGTH, group_of
from collector.grouping.stacks import own_stack
from collector.grouping.templates import says_no_more
from collector.model.keys import LAST_MS, digest
from collector.model.record import OTHER_ERRORS
from collector.query.erasure import INCIDENT_TEXTS, PURGED, PURGED_QUOTE, QUOTE, Erasure
from collector.query.filters import Filters
from collector.store import indexes
from collector.store.bulk_sql import insert_rows, select_rows
from collector.store.database import as_json, transaction
from collector.store.purge.scan import Matches
from collector.store.search.search import newest
from collector.store.write import attempts, rows, totals, unfinished
from collector.store.write.bulk_insert import WritePacer

_BATCH = 500
_QUOTES = """
select id, pattern, sample from error_groups
union all select error_group, '', sample from error_queues
"""
# For each table: a row's error, its stacks and how many throws they are from.
_THROWS = {
    "jobs": "last_error, stacktrace, attempts - (state != 'Failed')"
    " from jobs join job_details using (seq)",
    "attempts": "error, json_array(stack), 1 from attempts",
    "unfinished": "last_error, stacktrace, attempts"
    " from unfinished join unfinished_details using (seq)",
}


def erase(db: sqlite3.Connection, found: Matches, erasure: Erasure) -> int:
    """Delete these rows for good, and the words from summaries. Returns the jobs deleted."""
    pacer = WritePacer()
    counted_under: set[totals.Key] = set()
    erased = 0
    for start in range(0, max(map(len, (found.seqs, found.unfinished, found.attempts))), _BATCH):
        part = slice(start, start + _BATCH)
        with pacer, transaction(db):
            _delete_attempts(db, found.attempts[part])
            erased += _delete_unfinished(db, found.unfinished[part])
            erased += _delete(db, found.seqs[part], counted_under)
    quoting = list(
        {
            group
            for group, *texts in db.execute(_QUOTES)
            if erasure.is_quoted_in(*texts) or group == erasure.filters.error_group
        }
    )
    # In order of their names, so that each name is looked up about once.
    keys = sorted(counted_under | _totals_named(db, erasure), key=attrgetter("queue", "name"))
    for start in range(0, max(len(quoting), len(keys)), _BATCH):
        with pacer, transaction(db):
            _requote(db, quoting[start : start + _BATCH])
            _forget_names(db, keys[start : start + _BATCH])
    with transaction(db):
        _erase_from_incidents(db, erasure)
        _erase_schedulers(db, erasure)
        _erase_from_actions(db, erasure)
    return erased


def _delete(db: sqlite3.Connection, seqs: list[int], counted_under: set[totals.Key]) -> int:
    doomed = select_rows(
        db,
        "queue, id, state, finished_at, finished_on, name, error_group",
        "jobs where seq in (select value from json_each(?))",
        as_json(seqs),
    )
    tombstones = [(digest(queue, id), *rest[:3]) for queue, id, *rest in doomed]
    insert_rows(db, "insert into purged", tombstones)
    _delete_attempts(db, _attempts_of(db, "jobs", "finished_at", seqs))
    rows.delete(db, seqs)
    _requote(db, list({group for *_, group in doomed if group}))
    counted_under.update(
        key
        for queue, _, state, at, _, name, group in doomed
        for key in totals.keys_counting(at, state, queue, name, group)
        if key.split != "error"
    )
    return len(doomed)


def _delete_unfinished(db: sqlite3.Connection, seqs: list[int]) -> int:
    columns = f"queue, id, created_at, {unfinished.IS_OPEN}, error_group"
    doomed = select_rows(db, columns, f"unfinished where {indexes.GIVEN}", as_json(seqs))
    insert_rows(
        db,
        "insert into purged_unfinished",
        [(digest(q, id), at, now_ms()) for q, id, at, is_open, _ in doomed if is_open],
    )
    _delete_attempts(db, _attempts_of(db, "unfinished", "seen_at", seqs))
    unfinished.delete(db, seqs)
    _requote(db, list({group for *_, group in doomed if group}))
    return len(doomed)


def _attempts_of(db: sqlite3.Connection, table: str, end: str, seqs: list[int]) -> list[int]:
    found = select_rows(
        db,
        "attempts.seq",
        f"""{table} as job cross join attempts using (id, queue) where job.{indexes.GIVEN}
        and (attempts.created_at = job.created_at or ended_at between job.created_at and {end})""",
        as_json(seqs),
    )
    return [seq for (seq,) in found]


def _delete_attempts(db: sqlite3.Connection, seqs: list[int]) -> None:
    groups = select_rows(db, "error_group", f"attempts where {indexes.GIVEN}", as_json(seqs))
    attempts.delete(db, seqs)
    _requote(db, list({group for (group,) in groups if group}))


def _requote(db: sqlite3.Connection, groups: list[str]) -> None:
    """Let each error group quote a row that is still stored, or nothing, also in each queue."""
    for group in groups:
        throws = []
        sql = "select queue from error_queues where error_group = ? order by last_seen desc"
        for (queue,) in db.execute(sql, (group,)).fetchall():
            throw = _newest_throw(db, group, queue)
            throws += [throw] if throw else []
            db.execute(
                "update error_queues set sample = ? where error_group = ? and queue = ?",
                (throw[0][:SAMPLE_LENGTH] if throw else "", group, queue),
            )
        pattern, sample = PURGED, ""
        if throws:
            # A parent, or a throw without a stack, does not have the whole pattern of its group.
            error, stack = max(throws, key=lambda throw: group_of(*throw).id == group)
            pattern = group_of(error, stack).pattern
            stored = db.execute("select pattern from error_groups where id = ?", (group,))
            pattern = next((old for (old,) in stored if says_no_more(old, pattern)), pattern)
            sample = error[:SAMPLE_LENGTH]
        db.execute(
            "update error_groups set pattern = iif(id = ?, pattern, ?), sample = ? where id = ?",
            (OTHER_ERRORS, pattern, sample, group),
        )


def _newest_throw(db: sqlite3.Connection, group: str, queue: str) -> tuple[str, str] | None:
    """The error and the stack of a stored row."""
    tags = f"{indexes.tag('g', group)} {indexes.tag('q', queue)}"
    for table, source in _THROWS.items():
        tagged = f"select rowid from {table}_fts(?) order by rowid desc limit 1"
        if row := db.execute(f"select {source} where seq = ({tagged})", (tags,)).fetchone():
            return row[0], own_stack(*row)
    return None


def _totals_named(db: sqlite3.Connection, erasure: Erasure) -> set[totals.Key]:
    """The totals within the filters whose job name is what has to go. They outlive their rows."""
    filters = erasure.filters
    if not (erasure.has_words or filters.name):
        return set()
    must_go = functools.lru_cache(maxsize=10_000)(erasure.takes_name)
    found = db.execute(
        f"select {totals.KEY} from totals where split != 'error'"
        " and stored = 0 and start + span > ? and start < ? and state = coalesce(?, state)",
        (filters.since_ms or 0, filters.until_ms or LAST_MS, filters.state),
    )
    return {key for key in map(totals.Key._make, found) if must_go(key.queue, key.name)}


def _forget_names(db: sqlite3.Connection, keys: list[totals.Key]) -> None:
    """Count these totals as `__other__`, unless stored rows still go by their name."""
    names = {(key.queue, key.name) for key in keys}
    in_use = {(q, n) for q, n in names if newest(db, Filters(queue=(q,), name=(n,)), 1)}
    totals.fold_names(db, [key for key in keys if (key.queue, key.name) not in in_use])


def _erase_from_incidents(db: sqlite3.Connection, erasure: Erasure) -> None:
    """An incident keeps our own words and its times. The error groups must be requoted first."""
    # The pattern of a group whose last row was purged may hold more than the words asked for.
    quotes = db.execute(
        f"""select incidents.id, pattern = ? and kind != 'flow_blocked', cause, started_at,
          seen_at, wording, latest_wording, {INCIDENT_TEXTS}
        from incidents left join error_groups on error_groups.id = error_group""",
        (PURGED,),
    ).fetchall()
    for id, has_lost_group, cause, start, end, peak, latest, queue, *texts in quotes:
        if has_lost_group or erasure.takes_incident(queue, *texts):
            db.execute(
                """update incidents set subject = ?, wording = ?, latest_wording = ?,
                selection = '{}' where id = ?""",
                (PURGED, *(re.sub(QUOTE, PURGED_QUOTE, each) for each in (peak, latest)), id),
            )
        if has_lost_group or erasure.takes_cause(queue, cause, start, end):
            db.execute("update incidents set cause = null where id = ?", (id,))


def _erase_schedulers(db: sqlite3.Connection, erasure: Erasure) -> None:
    """One that the queue still has is read again."""
    schedulers = db.execute("select queue, name, scheduler_id from schedulers").fetchall()
    db.executemany(
        "delete from schedulers where queue = ? and scheduler_id = ?",
        [(queue, id) for queue, name, id in schedulers if erasure.takes_name(queue, name, id)],
    )


def _erase_from_actions(db: sqlite3.Connection, erasure: Erasure) -> None:
    written = db.execute("select id, details from actions").fetchall()
    db.executemany(
        "update actions set details = json_set(details, '$.text', ?) where id = ?",
        [(PURGED, id) for id, details in written if erasure.takes_action(details)],
    )
