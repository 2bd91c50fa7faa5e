"""Finding the newest rows that match a query, at a cost that follows the page, not the history.

FTS5 reads a plain term lazily, newest first, but merges every match of a prefix before it
returns one. So a prefix is handled in one of three ways:

- One that stands for few terms is replaced by those terms.
- One with many terms but few matches is left to FTS5.
- One with many matches is first tested on the text of the newest rows, which soon fills a page.

For `query` the index only narrows the rows, and each that is left is tested exactly. Where it
cannot narrow them, every row is tested. A search ends when it is whole, or by an exception.
"""

import sqlite3
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import islice

from collector.query.filters import Filters
from collector.query.tree import (
    AllOf,
    AnyOf,
    AtPath,
    OneOf,
    Phrase,
    Query,
    WholeValue,
    Words,
    from_filters,
)
from collector.store import meta
from collector.store.database import as_json
from collector.store.search.compiler import (
    Compiled,
    any_of,
    compile_query,
    phrase_expression,
    quote,
)
from collector.store.search.row_search import (
    AMONG_KEYS,
    CandidateSearch,
    Checkpoint,
    RowSearch,
    passing,
)
from collector.store.search.searched_tables import (
    ATTEMPTS,
    JOBS,
    SAME_JOB,
    UNFINISHED,
    SearchedTable,
)
from collector.store.write.more_words import FORMAT_1_TO

__all__ = ["AMONG_KEYS", "NO_LIMIT", "matches", "newest"]

_MAX_SPELLINGS = 16
_MAX_TERM_BYTES = 200
_CHEAP_MATCHES = 20_000
# Scanning these rows takes about half as long as FTS5 takes to merge one page of its index.
_SCAN_ROWS_PER_PAGE = 8
_LEAST_SCAN_ROWS = 2000
_SCAN_BYTES = 64 * 2**20
_ROWS_PER_CHECKPOINT = 100
_SMALL_BATCH = 32
_CANDIDATES_PER_BATCH = 500
NO_LIMIT = 2**62
_MOST_JOBS = 5000  # Whose attempts are looked up.
_AFTER_ALL_TERMS = "\U0010ffff"
# The pages that a range of terms takes. Counting its matches would take as long as merging them.
# FTS5 keeps the first term of each page of each segment, after a "0", and twice the page's number.
_INDEX_PAGES = """
with recursive segments (id) as (
  select min(segid) from {table}_fts_idx
  union all
  select (select min(segid) from {table}_fts_idx where segid > id) from segments where id
)
select total(sign * (
  select pgno / 2 from {table}_fts_idx
  where segid = id and term <= cast('0' || bound as blob) order by term desc limit 1
)) from segments, (select :first as bound, -1 as sign union all select :last, 1)
"""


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
    checkpoint: Checkpoint = lambda: None,
    *,
    among: Iterable[int] | None = None,
) -> Iterator[int]:
    """The keys of a table's matching rows, newest first, each as soon as it is found.

    With `among`, only the rows with those keys are considered.
    """
    compiled = compile_query(db, query, table)
    high = compiled.high if before is None else min(compiled.high, before)
    if table.is_indexed_by_job and compiled.tested and among is None:
        among = _attempts_to_test(db, AllOf(tuple(compiled.tested)), checkpoint)
    old_to = 0
    if table is JOBS and compiled.narrowing.needs_format_2:
        old_to = meta.get(db, FORMAT_1_TO)
    if old_to <= 0 or old_to < compiled.low:
        return _search(compiled, high, limit, checkpoint, among)
    keys = None if among is None else list(among)

    def new_rows_then_old() -> Iterator[int]:
        compiled.low = old_to + 1
        yield from _search(compiled, high, limit, checkpoint, keys)
        checkpoint()
        old = compile_query(db, query, table, old_to)
        yield from _search(old, min(high, old_to + 1), limit, checkpoint, keys)

    return islice(new_rows_then_old(), limit)


def _search(
    compiled: Compiled, high: int, limit: int, checkpoint: Checkpoint, among: Iterable[int] | None
) -> Iterator[int]:
    db = compiled.db
    most = NO_LIMIT if compiled.tested else limit
    if among is None and not compiled.conditions:
        found = _IndexSearch(db, compiled, checkpoint).below(high, most)
    else:
        rows = (
            RowSearch(db, compiled, checkpoint)
            if among is None
            else CandidateSearch(db, compiled, checkpoint, among)
        )
        if compiled.phrases or compiled.tags or compiled.narrowings:
            index = _IndexSearch(db, compiled, checkpoint)
            batch = _CANDIDATES_PER_BATCH if compiled.tested else limit
            found = _alternate(index, rows, high, batch, checkpoint)
        else:
            found = rows.below(high, most)
    return islice(passing(compiled, found, checkpoint) if compiled.tested else found, limit)


def _attempts_to_test(
    db: sqlite3.Connection, query: Query, checkpoint: Checkpoint
) -> set[int] | None:
    """The attempts that may match by their own text or their job's, or None if they are many.

    Those of a common word or value are soon met by reading from the newest attempt.
    """
    if isinstance(query, AllOf | AnyOf):
        parts = (_attempts_to_test(db, term, checkpoint) for term in query.terms)
        if isinstance(query, AllOf):
            return next((part for part in parts if part is not None), None)
        found = list(parts)
        return None if None in found else set().union(*filter(None, found))
    if not (tables := _tables_indexing(query)):
        return None
    keys: set[int] = set()
    for table in tables:
        compiled = compile_query(db, AllOf(), table)
        if not (narrowing := compiled.narrowing.of(query)):
            return None
        compiled.narrowings.append(narrowing)
        hits = list(_search(compiled, compiled.high, _MOST_JOBS, checkpoint, None))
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
        case Words() | WholeValue() | AtPath() | OneOf("otel_trace"):
            return (JOBS, UNFINISHED)
    return ()


def _alternate(
    index: "_IndexSearch", rows: "RowSearch", high: int, limit: int, checkpoint: Checkpoint
) -> Iterator[int]:
    """Either kind of condition may be the rare one, so each in turn skips to its next match."""
    batch = limit
    while keys := list(index.below(high, batch)):
        hits = rows.among(keys)
        yield from hits
        if len(keys) < batch:
            return
        candidate = next(rows.below(keys[-1], 1), None)
        if candidate is None:
            return
        high = candidate + 1
        batch = limit if len(hits) * _SMALL_BATCH > batch else _SMALL_BATCH
        checkpoint()


def _text_test(query: Query) -> Callable[[bytes], object]:
    """What FTS5 would answer for a tree of phrases, from a row's text in lower case."""
    if isinstance(query, Phrase):
        return query.pattern().search
    assert isinstance(query, AllOf | AnyOf)
    tests = list(map(_text_test, query.terms))
    combine = all if isinstance(query, AllOf) else any
    return tests[0] if len(tests) == 1 else lambda text: combine(test(text) for test in tests)


class _IndexSearch:
    """The rows that have a query's words and tags."""

    def __init__(self, db: sqlite3.Connection, compiled: Compiled, checkpoint: Checkpoint) -> None:
        self._db = db
        self._compiled = compiled
        self._table = compiled.table.name
        self._checkpoint = checkpoint
        self._expressions: list[str] = []
        # Phrases and narrowings with a common prefix, and their expressions.
        self._costly: dict[Query, str] = {}
        self._scan_rows = _LEAST_SCAN_ROWS
        self._can_match = all(map(self._plan, compiled.phrases))
        for narrowing in compiled.narrowings:
            expression, is_costly = self._narrow(narrowing)
            if is_costly:
                self._costly[narrowing] = expression
            else:
                self._expressions.append(expression)

    def below(self, high: int, limit: int) -> Iterator[int]:
        if not self._can_match:
            return
        if self._costly:
            found, high = yield from self._scan(high, limit)
            limit -= found
        if limit and self._compiled.low < high:
            expressions = [*self._expressions, *self._costly.values()]
            with closing(self._select(expressions, high, limit)) as rows:
                while len(batch := rows.fetchmany(_ROWS_PER_CHECKPOINT)) == _ROWS_PER_CHECKPOINT:
                    yield from (seq for (seq,) in batch)
                    self._checkpoint()
                yield from (seq for (seq,) in batch)

    def _plan(self, phrase: Phrase) -> bool:
        """Choose how to look for one phrase. False if it cannot match."""
        *leading, last = phrase.tokens
        if not phrase.is_prefix:
            self._expressions.append(phrase_expression(phrase))
        elif (terms := self._spellings(last)) is not None:
            self._expressions.append(any_of(quote([*leading, term]) for term in terms))
            return bool(terms)
        elif not self._is_common(last):
            self._expressions.append(phrase_expression(phrase))
        else:
            self._costly[phrase] = phrase_expression(phrase)
            if leading:
                self._expressions.append(quote(leading))
        return True

    def _narrow(self, query: Query) -> tuple[str, bool]:
        """The FTS5 expression for a narrowing, and whether it has a common prefix."""
        if isinstance(query, AllOf | AnyOf):
            parts = list(map(self._narrow, query.terms))
            expressions = [expression for expression, _ in parts]
            is_all = isinstance(query, AllOf)
            joined = f"({' AND '.join(expressions)})" if is_all else any_of(expressions)
            return joined, any(is_costly for _, is_costly in parts)
        assert isinstance(query, Phrase)
        *leading, last = query.tokens
        if query.is_prefix and (terms := self._spellings(last)) is not None:
            return any_of(quote([*leading, term]) for term in terms), False
        return phrase_expression(query), query.is_prefix and self._is_common(last)

    def _spellings(self, prefix: str) -> list[str] | None:
        """The indexed terms that start with the prefix, or None if they are too many."""
        terms: list[str] = []
        start = prefix
        while len(terms) <= _MAX_SPELLINGS:
            row = self._db.execute(
                f"select cast(term as blob) from {self._table}_terms"
                " where term >= ? and term <= ? limit 1",
                (start, prefix + _AFTER_ALL_TERMS),
            ).fetchone()
            if row is None:
                return terms
            if len(row[0]) > _MAX_TERM_BYTES:
                return None
            terms.append(row[0].decode())
            start = terms[-1] + "\x01"
        return None

    def _is_common(self, prefix: str) -> bool:
        """Whether it has many matches. The more they are, the longer a scan is worth trying."""
        terms = {"first": prefix, "last": prefix + _AFTER_ALL_TERMS}
        sql = f"""select 1 from {self._table}_terms where term >= :first and term <= :last
        limit 1 offset {_CHEAP_MATCHES}"""
        if not self._db.execute(sql, terms).fetchone():
            return False
        (pages,) = self._db.execute(_INDEX_PAGES.format(table=self._table), terms).fetchone()
        self._scan_rows += int(pages * _SCAN_ROWS_PER_PAGE)
        return True

    def _scan(self, high: int, limit: int) -> Generator[int, None, tuple[int, int]]:
        """Test the newest candidates' text. Returns how many matched, and the last key tested."""
        holds = _text_test(AllOf(tuple(self._costly)))
        column = "text" if self._compiled.narrowings else "words"  # Only those name tags.
        found = size = 0
        with closing(self._select(self._expressions, high, self._scan_rows, column)) as rows:
            for scanned, (seq, text) in enumerate(rows, 1):
                if holds(text.lower()):
                    found += 1
                    yield seq
                size += len(text)
                if found == limit or scanned == self._scan_rows or size > _SCAN_BYTES:
                    return found, seq
                if scanned % _ROWS_PER_CHECKPOINT == 0:
                    self._checkpoint()
        return found, self._compiled.low

    def _select(
        self, expressions: list[str], high: int, limit: int, text_column: str = ""
    ) -> sqlite3.Cursor:
        table, compiled = self._table, self._compiled
        match = compiled.match(expressions)
        source = f"{table}_fts as hit" if match else f"{table} as hit"
        columns = "hit.rowid"
        conditions = ["hit.rowid >= :low", "hit.rowid < :high"]
        if text_column:
            columns += f", cast({table}_text.{text_column} as blob)"
            source += f" cross join {table}_text on {table}_text.seq = hit.rowid"
        if match:
            conditions.append(f"{table}_fts match :match")
        conditions += (
            f"(select {check} from {table} where seq = hit.rowid)" for check in compiled.checks
        )
        return self._db.execute(
            f"select {columns} from {source} where {' and '.join(conditions)}"
            " order by hit.rowid desc limit :limit",
            compiled.values | {"low": compiled.low, "high": high, "match": match, "limit": limit},
        )
