"""The few rows that may match a query, as far as other indexes than a table's own text tell."""

import sqlite3

import orjson

from collector.query.tree import EVERY_ROW, AllOf, AnyOf, AtPath, OneOf, Query, WholeValue, Words
from collector.store.database import as_json
from collector.store.search import lookups
from collector.store.search.prefixes import Prefixes
from collector.store.search.searched_tables import (
    ATTEMPTS,
    JOBS,
    SAME_JOB,
    UNFINISHED,
    SearchedTable,
)

_MANY = 10_000  # So many rows are soon met by reading from the newest one.
_WANTED = "(select value from json_each(:wanted))"
# These indexes begin with the queue, so the totals supply each queue that has such jobs.
_OF_UNFINISHED = {
    "status": f"unfinished_by_status using (queue, status) where totals.status in {_WANTED}",
    "kept_id": f"""unfinished_by_kept_id using (queue)
      where totals.status = 'deduplicated' and kept_id != '' and kept_id in {_WANTED}""",
}


def candidates(db: sqlite3.Connection, table: SearchedTable, query: Query) -> set[int] | None:
    """Their keys, or None if they are many."""
    match query:
        case AllOf(terms):
            # Text comes last, since it takes longest to look up.
            ordered = sorted(terms, key=lambda term: not isinstance(term, OneOf))
            found = (candidates(db, table, term) for term in ordered)
            return next((keys for keys in found if keys is not None), None)
        case AnyOf(terms):
            union: set[int] = set()
            for term in terms:
                if (keys := candidates(db, table, term)) is None:
                    return None
                union |= keys
            return union
        case OneOf("id", ids):
            return _few(db, f"select seq from {table.name} where id in {_WANTED}", as_json(ids))
        case OneOf("status" | "kept_id" as field, values):
            sql = "select seq from unfinished_totals as totals cross join unfinished indexed by"
            return _few(db, f"{sql} {_OF_UNFINISHED[field]}", as_json(values))
        case Words("stack") | WholeValue("stack"):
            return None
        case Words() | WholeValue() | AtPath() | OneOf("otel_trace_id") if table is ATTEMPTS:
            return _attempts_by_text(db, query)
    return None


def _attempts_by_text(
    db: sqlite3.Connection, term: Words | WholeValue | AtPath | OneOf
) -> set[int] | None:
    """An attempt's index has its own text, and the indexes of jobs have the rest."""
    lookup = lookups.text_bounds(term).possible
    is_own = isinstance(term, Words | WholeValue) and term.field == "error"
    attempts: set[int] = set()
    for table in (ATTEMPTS,) if is_own else (ATTEMPTS, JOBS, UNFINISHED):
        cheap = Prefixes(db, table, lookup).cheap
        sql = f"select rowid as seq from {table.name}_fts(:wanted)"
        if cheap == EVERY_ROW or (keys := _few(db, sql, lookups.expression(cheap, table))) is None:
            return None
        if keys and table is not ATTEMPTS:
            sql = f"""select attempts.seq from {table.name} as job
            cross join attempts indexed by attempts_by_id on {SAME_JOB}
            where job.seq in {_WANTED}"""
            keys = {seq for (seq,) in db.execute(sql, {"wanted": as_json(list(keys))})}
        attempts |= keys
    return attempts


def _few(db: sqlite3.Connection, sql: str, wanted: str) -> set[int] | None:
    listed = db.execute(
        f"select json_group_array(seq) from ({sql} limit {_MANY})", {"wanted": wanted}
    )
    keys = orjson.loads(listed.fetchone()[0])
    return set(keys) if len(keys) < _MANY else None
