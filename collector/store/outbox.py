"""The outbox: which rows have changed since they were last shipped to ClickHouse.

Triggers fill it, so that it commits with the change, whoever makes that and wherever in time the
row falls. A file that was never shipped has no triggers and pays nothing.
"""

import sqlite3
from collections.abc import Iterator

from collector.core.clock import DAY, now_ms
from collector.model.keys import LAST_MS, SEQ_BITS
from collector.model.record import OPEN_STATUSES
from collector.store import gaps, meta
from collector.store.database import as_json, transaction

# The key in `meta` of the highest unfinished job that ClickHouse may have.
_OFFERED_TO = "ship_offered_to"
_ROWS_PER_STEP = 20_000
# The condition that a `candidate` among the unfinished jobs has no entry.
IS_SHIPPED = "not exists (select 1 from outbox where source = 'unfinished' and seq = candidate.seq)"

_ADD = "insert into outbox (source, seq)"
_FORGET_JOB = "delete from outbox where source = 'unfinished' and seq = {}.seq"
_TRIGGERS = {
    "ship_job": f"after insert on jobs begin {_ADD} values ('jobs', new.seq); end",
    "ship_attempt": f"after insert on attempts begin {_ADD} values ('attempts', new.seq); end",
    "ship_resolution": f"""after update of resolved_at on jobs
        begin {_ADD} values ('resolutions', new.seq); end""",
    # A change replaces the job's row. Each job has one entry, so an outage cannot pile them up.
    "ship_unfinished": f"""after insert on unfinished
        begin {_FORGET_JOB.format("new")}; {_ADD} values ('unfinished', new.seq); end""",
    # A job that will never finish is history, which ClickHouse keeps after the file has expired it.
    "ship_unfinished_gone": f"""after delete on unfinished when old.status in {OPEN_STATUSES} begin
        {_FORGET_JOB.format("old")};
        {_ADD} select 'unfinished', old.seq from meta
        where key = '{_OFFERED_TO}' and old.seq <= value;
    end""",
}
_STORED = {
    "unfinished": ("unfinished", "true"),
    "jobs": ("jobs", "true"),
    "resolutions": ("jobs", "resolved_at is not null"),
    "attempts": ("attempts", "true"),
}


def is_on(db: sqlite3.Connection) -> bool:
    names = db.execute("select name from sqlite_master where type = 'trigger'")
    return {name for (name,) in names} >= set(_TRIGGERS)


def looks_abandoned(db: sqlite3.Connection) -> bool:
    """Whether the outbox is on, though ClickHouse has taken nothing for a week or ever."""
    sql = "select 1 from meta where key = 'ship_state' and not value ->> 'is_confirmed'"
    return is_on(db) and (lag_ms(db) > 7 * DAY or bool(db.execute(sql).fetchone()))


def fill(db: sqlite3.Connection) -> Iterator[int]:
    """Note every row that the file holds, and from now on every change. Yields between steps."""
    with transaction(db):
        for name, trigger in _TRIGGERS.items():
            db.execute(f"create trigger if not exists {name} {trigger}")
    for source, (table, condition) in _STORED.items():
        after = -1
        step = f"select max(seq) from (select seq from {table} where seq > ? order by seq limit ?)"
        add = f"""{_ADD} select ?1, seq from {table} where {condition} and seq > ?2 and seq <= ?3
        and seq not in (select seq from outbox where source = ?1 and seq > ?2 and seq <= ?3)"""
        while (last := db.execute(step, (after, _ROWS_PER_STEP)).fetchone()[0]) is not None:
            with transaction(db):
                db.execute(add, (source, after, last))
            after = last
            yield 0


def turn_off(db: sqlite3.Connection) -> None:
    with transaction(db):
        for name in _TRIGGERS:
            db.execute(f"drop trigger if exists {name}")
        db.execute("delete from outbox")


def last_id(db: sqlite3.Connection, among_oldest: int | None = None) -> int:
    """The id of the last entry, of all or of the oldest so many. 0 if nothing waits."""
    entries = "outbox"
    if among_oldest:
        entries = f"(select id from outbox order by id limit {among_oldest})"
    return int(db.execute(f"select max(id) from {entries}").fetchone()[0] or 0)


def offer(db: sqlite3.Connection, last_id: int) -> None:
    """Call this before a batch is sent, so that ClickHouse hears when one of its jobs is gone."""
    sql = "select max(seq) from outbox not indexed where id <= ? and source = 'unfinished'"
    if seq := db.execute(sql, (last_id,)).fetchone()[0]:
        meta.raise_to(db, _OFFERED_TO, seq)


def keys(db: sqlite3.Connection, last_id: int, source: str) -> list[int]:
    sql = "select distinct seq from outbox not indexed where id <= ? and source = ? order by seq"
    return [seq for (seq,) in db.execute(sql, (last_id, source))]


def acknowledge(db: sqlite3.Connection, last_id: int) -> None:
    db.execute("delete from outbox where id <= ?", (last_id,))


def lag_ms(db: sqlite3.Connection, after: int = 0) -> int:
    """For how long the oldest change has waited."""
    row = db.execute(
        "select queued_at from outbox where id > ? order by id limit 1", (after,)
    ).fetchone()
    return max(0, now_ms() - row[0]) if row else 0


def size(db: sqlite3.Connection) -> int:
    return int(db.execute("select count(*) from outbox").fetchone()[0])


def lost_rows(db: sqlite3.Connection) -> int:
    """How many rows a cap has deleted unshipped, as far back as the file keeps its gaps."""
    sql = "select total(events_lost) from gaps where reason = ?"
    return int(db.execute(sql, (gaps.UNSHIPPED,)).fetchone()[0])


def shipped_before(time: str, *sources: str) -> str:
    """The condition that a row is from before a time, and before each that waits to be shipped."""
    oldest = f"select coalesce(min(seq) >> {SEQ_BITS}, {LAST_MS}) from outbox where source ="
    waiting = ", ".join(f"({oldest} '{source}')" for source in sources)
    return f"seq < min({time}, {waiting}) << {SEQ_BITS}"


def give_up(db: sqlite3.Connection, source: str, seqs: list[int]) -> None:
    """A cap is about to delete these rows. Those that were not shipped become gaps."""
    if not last_id(db):
        return
    chosen = (source, as_json(seqs))
    waiting = "outbox where source = ? and seq in (select value from json_each(?))"
    time, is_history = f"seq >> {SEQ_BITS}", "true"
    if source == "unfinished":
        time, is_history = "status_since", f"status not in {OPEN_STATUSES}"
    spans = db.execute(
        f"select queue, min({time}), max({time}), count(*) from {source}"
        f" where seq in (select seq from {waiting}) and {is_history} group by queue",
        chosen,
    )
    for queue, first, last, rows in spans.fetchall():
        gaps.note_unshipped(db, queue, first, last, rows, 0 if source == "attempts" else rows)
    # The entry of a job that ClickHouse may have stays, to take its older state out.
    kept_to = meta.get(db, _OFFERED_TO) if source == "unfinished" else -1
    db.execute(f"delete from {waiting} and seq > ?", (*chosen, kept_to))
    if source == "jobs":
        db.execute(f"delete from {waiting}", ("resolutions", chosen[1]))
