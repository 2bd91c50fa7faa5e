"""Finding the newest rows that match a query.

The index answers what it can and narrows the rest, and each row that is left is tested exactly.
A search ends when it is whole, or by an exception.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import islice

from collector.query.filters import Filters
from collector.query.search import from_filters
from collector.query.tree import AllOf, AnyOf, AtPath, OneOf, Query, WholeValue, Words
from collector.store.database import as_json
from collector.store.search.compiler import Compiled, compile_query
from collector.store.search.index_search import IndexSearch
from collector.store.search.lookups import EVERY_ROW, text_bounds
from collector.store.search.row_search import (
    AMONG_KEYS,
    CandidateSearch,
    Checkpoint,
    RowSearch,
    passing,
    sifted,
)
from collector.store.search.searched_tables import (
    ATTEMPTS,
    JOBS,
    SAME_JOB,
    UNFINISHED,
    SearchedTable,
)

__all__ = ["AMONG_KEYS", "NO_LIMIT", "matches", "newest"]

_SMALL_BATCH = 32
_CANDIDATES_PER_BATCH = 500
NO_LIMIT = 2**62
_MOST_JOBS = 5000  # Whose attempts are looked up.


def newest(
    db: sqlite3.Connection, filters: Filters, limit: int, before: int | None = None
) -> list[int]:
    """The keys of the newest matching finishes. `before` is the previous page's last key."""
    return list(matches(db, JOBS, from_filters(filters), limit, before))


def matches(
    db: sqlite3.Connection,
    table: SearchedTable,
    query: Query,
    limit: int,
    before: int | None = None,
    checkpoint: Checkpoint = lambda _: None,
    *,
    among: Iterable[int] | None = None,
) -> Iterator[int]:
    """The keys of a table's matching rows, newest first, each as soon as it is found.

    With `among`, only the rows with those keys are considered.
    """
    compiled = compile_query(db, query, table)
    high = compiled.high if before is None else min(compiled.high, before)
    if table.is_indexed_by_job and compiled.tested and among is None:
        among = _attempts_to_test(db, AllOf(tuple(compiled.tested)))
    return _search(compiled, high, limit, checkpoint, among)


def _search(
    compiled: Compiled, high: int, limit: int, checkpoint: Checkpoint, among: Iterable[int] | None
) -> Iterator[int]:
    db = compiled.db
    most = NO_LIMIT if compiled.tested else limit
    if among is None and not compiled.conditions:
        found = IndexSearch(compiled, checkpoint).below(high, most)
    else:
        rows = (
            RowSearch(db, compiled, checkpoint)
            if among is None
            else CandidateSearch(db, compiled, checkpoint, among)
        )
        if compiled.lookup != EVERY_ROW:
            index = IndexSearch(compiled, checkpoint)
            batch = _CANDIDATES_PER_BATCH if compiled.tested else limit
            found = _alternate(index, rows, high, batch, checkpoint)
        else:
            found = rows.below(high, most)
    return islice(passing(compiled, found, checkpoint) if compiled.tested else found, limit)


def _attempts_to_test(db: sqlite3.Connection, query: Query) -> set[int] | None:
    """The attempts that may match by their own text or their job's, or None if they are many.

    Those of a common word or value are soon met by reading from the newest attempt.
    """
    if isinstance(query, AllOf | AnyOf):
        parts = (_attempts_to_test(db, term) for term in query.terms)
        if isinstance(query, AllOf):
            return next((part for part in parts if part is not None), None)
        found = list(parts)
        return None if None in found else set().union(*filter(None, found))
    if not isinstance(query, Words | WholeValue | AtPath | OneOf):
        return None
    if not (tables := _tables_indexing(query)):
        return None
    if (lookup := text_bounds(query).possible) == EVERY_ROW:
        return None
    keys: set[int] = set()
    for table in tables:
        compiled = Compiled(db, table, lookup=lookup)
        hits = list(_search(compiled, compiled.high, _MOST_JOBS, lambda _: None, None))
        if len(hits) == _MOST_JOBS:
            return None
        if table is not ATTEMPTS:
            sql = f"""select attempts.seq from {table.name} as job
            cross join attempts indexed by attempts_by_id on {SAME_JOB} where job.{AMONG_KEYS}"""
            hits = [seq for (seq,) in db.execute(sql, {"keys": as_json(hits)})]
        keys.update(hits)
    return keys


def _tables_indexing(term: Query) -> tuple[SearchedTable, ...]:
    """The tables whose indexes hold what this term tests of an attempt."""
    match term:
        case Words("stack") | WholeValue("stack"):
            return ()
        case Words("error") | WholeValue("error"):
            return (ATTEMPTS,)
        case Words("any") | WholeValue("any"):
            return (ATTEMPTS, JOBS, UNFINISHED)
        case Words() | WholeValue() | AtPath() | OneOf("otel_trace_id"):
            return (JOBS, UNFINISHED)
    return ()


def _alternate(
    index: IndexSearch, rows: RowSearch, high: int, limit: int, checkpoint: Checkpoint
) -> Iterator[int]:
    """Either kind of condition may be the rare one, so each in turn skips to its next match."""
    batch = limit
    hits: list[int] = []

    def sift(keys: list[int]) -> list[int]:
        hits[:] = rows.among(keys)
        return hits

    while len(keys := (yield from sifted(index.below(high, batch), sift))) == batch:
        candidate = next(rows.below(keys[-1], 1), None)
        if candidate is None:
            return
        high = candidate + 1
        batch = limit if len(hits) * _SMALL_BATCH > batch else _SMALL_BATCH
        checkpoint(high)
