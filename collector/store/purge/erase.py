"""Erasing jobs: their rows, and what the summaries quote of them."""

import functools
import sqlite3
from operator import attrgetter
from typing import Any

from collector.core.clock import now_ms
from collector.grouping.groups import SAMPLE_LENGTH, group_of
from collector.grouping.stacks import own_stack
from collector.grouping.templates import says_no_more
from collector.model.keys import LAST_MS, digest
from collector.model.record import OTHER_ERRORS
from collector.query.erasure import PURGED, Erasure
from collector.query.filters import Filters
from collector.store import indexes
from collector.store.bulk_sql import insert_rows, select_rows
from collector.store.database import as_json, tables, transaction
from collector.store.indexes import GIVEN
from collector.store.purge import quotes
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
    doomed = found.seqs, found.unfinished, found.attempts
    for start in range(0, max(map(len, doomed)), _BATCH):
        part = slice(start, start + _BATCH)
        with pacer, transaction(db):
            erased += _delete(db, counted_under, *(seqs[part] for seqs in doomed))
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
        _erase_quotes(db, erasure)
    return erased


def _delete(
    db: sqlite3.Connection,
    counted_under: set[totals.Key],
    finishes: list[int],
    others: list[int],
    thrown: list[int],
) -> int:
    """Delete finishes and other jobs with their attempts, and leave marks that keep them out."""

    def read(table: str, columns: str, seqs: list[int]) -> list[Any]:
        return select_rows(db, f"error_group, {columns}", f"{table} where {GIVEN}", as_json(seqs))

    thrown = [*thrown, *_attempts_of(db, "jobs", "finished_at", finishes)]
    thrown += _attempts_of(db, "unfinished", "seen_at", others)
    ended = read("jobs", "queue, id, name, state, finished_at, finished_on", finishes)
    left = read("unfinished", f"queue, id, created_at, {unfinished.IS_OPEN}", others)
    groups = {group for group, *_ in (*ended, *left, *read("attempts", "seq", thrown)) if group}
    marks = [(digest(queue, id), *finish) for _, queue, id, _, *finish in ended]
    insert_rows(db, "insert into purged", marks)
    marks = [(digest(queue, id), at, now_ms()) for _, queue, id, at, is_open in left if is_open]
    insert_rows(db, "insert into purged_unfinished", marks)
    attempts.delete(db, list(set(thrown)))
    unfinished.delete(db, others)
    rows.delete(db, finishes)
    _requote(db, list(groups))
    counted_under.update(
        key
        for group, queue, _, name, state, at, _ in ended
        for key in totals.keys_counting(at, state, queue, name, group)
        if key.split != "error"
    )
    return len(ended) + len(left)


def _attempts_of(db: sqlite3.Connection, table: str, end: str, seqs: list[int]) -> list[int]:
    source = f"""{table} as job cross join attempts using (id, queue) where job.{GIVEN}
      and (attempts.created_at = job.created_at or ended_at between job.created_at and {end})"""
    return [seq for (seq,) in select_rows(db, "attempts.seq", source, as_json(seqs))]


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


def _erase_quotes(db: sqlite3.Connection, erasure: Erasure) -> None:
    """The error groups must be requoted first."""
    lost = {id for (id,) in db.execute("select id from error_groups where pattern = ?", (PURGED,))}
    for table in map(tables(db).table, quotes.TABLES):
        for key, row in list(table.pks_and_rows_where()):
            new = quotes.changes(erasure, table.name, row, row.get("error_group") in lost)
            if new is None:
                table.delete(key)
            elif new:
                table.update(key, dict(new))
