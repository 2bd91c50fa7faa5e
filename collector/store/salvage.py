"""Copying what can still be read of a damaged history into a new, sound file."""

import sqlite3
from collections.abc import Iterator
from typing import Any

from collector.model.keys import SEQ_BITS
from collector.model.record import Gap
from collector.store import gaps, indexes
from collector.store.bulk_sql import insert_rows
from collector.store.database import as_json, is_damage, tables, transaction
from collector.store.write import details, totals

_PAGE = 100
_LAST_KEY = 2**62
_PAIRS = (("jobs", "job_contents"), ("unfinished", "unfinished_details"))
_FINISH_TABLES = _PAIRS[0]


def salvage(damaged: sqlite3.Connection, new: sqlite3.Connection) -> list[str]:
    """Fill a new file of the same format. Returns the tables of which a part was lost."""
    lost: dict[str, list[tuple[int, int]]] = {}
    sql = "select name, wr from pragma_table_list where type = 'table' and name not like '%sqlite%'"
    with transaction(new):
        for table, is_keyless in new.execute(sql).fetchall():
            names = ", ".join(tables(new).table(table).columns_dict)
            spans = lost[table] = []
            read = _read_to_damage if is_keyless else _read_around_damage
            for rows in read(damaged, table, names, spans):
                insert_rows(new, f"replace into {table} ({names})", rows)
        _reconcile(new)
        for first, last in (span for table in _FINISH_TABLES for span in lost[table]):
            _note_gaps(new, first, last)
    return [table for table, spans in lost.items() if spans]


def _read_to_damage(
    db: sqlite3.Connection, table: str, names: str, lost: list[tuple[int, int]]
) -> Iterator[list[Any]]:
    try:
        yield from ([row] for row in db.execute(f"select {names} from {table}"))
    except sqlite3.DatabaseError as error:
        if not is_damage(error):
            raise
        lost.append((0, 0))


def _read_around_damage(
    db: sqlite3.Connection, table: str, names: str, lost: list[tuple[int, int]]
) -> Iterator[list[Any]]:
    """Rows in key order. `lost` gains the last key before and the first after each damaged part."""

    def read(after: int, count: int) -> list[Any] | None:
        sql = f"select rowid, {names} from {table} not indexed where rowid > ? order by 1 limit ?"
        try:
            return db.execute(sql, (after, count)).fetchall()
        except sqlite3.DatabaseError as error:
            if not is_damage(error):
                raise
            return None

    after = -1
    while (rows := read(after, _PAGE) or read(after, 1)) != []:
        if rows:
            yield [row[1:] for row in rows]
            after = rows[-1][0]
            continue
        # Leap ever further until a read works, and then close in on the first key that does.
        bad, step = after, 1
        while bad + step < _LAST_KEY and read(bad + step, 1) is None:
            bad, step = bad + step, 2 * step
        good = bad + step
        while good - bad > 1 and good < _LAST_KEY:
            middle = (good + bad) // 2
            bad, good = (middle, good) if read(middle, 1) is None else (bad, middle)
        lost.append((after, good))
        if good >= _LAST_KEY:
            return
        after = good


def _reconcile(db: sqlite3.Connection) -> None:
    """Drop rows that lost their other half, and make the indexes and counts fit the rest."""
    for one, other in (*_PAIRS, *(pair[::-1] for pair in _PAIRS)):
        db.execute(f"delete from {one} where seq not in (select seq from {other})")
    details.recount(db)
    for index in indexes.ALL:
        index.rebuild(db)
    # Taking every row out of counts that are zero leaves the true counts, negated.
    db.execute("update totals set stored = 0, with_payload = 0")
    keys = db.execute("select seq from jobs")
    while some := keys.fetchmany(10_000):
        totals.uncount(db, as_json([seq for (seq,) in some]))
    db.execute("update totals set stored = -stored, with_payload = -with_payload")
    db.execute("delete from unfinished_totals")
    db.execute(
        "insert into unfinished_totals"
        " select queue, status, count(*), sum(bytes) from unfinished group by queue, status"
    )


def _note_gaps(db: sqlite3.Connection, first: int, last: int) -> None:
    """The lost rows may have been of any queue."""
    sql = "select queue, recorded_since, cast(last_id as integer) from streams"
    for queue, since, until in db.execute(sql).fetchall():
        from_ms, to_ms = max(since, first >> SEQ_BITS), min(until, last >> SEQ_BITS)
        if from_ms <= to_ms:
            gaps.note(db, Gap(queue, from_ms, to_ms, "file_lost", None))
