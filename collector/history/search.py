"""Finding the newest rows that match, at a cost that follows the page and not the history.

FTS5 reads a plain term lazily, newest first, but merges every match of a prefix before it
returns one. So a prefix is spelled out as the few terms that it stands for; one with many terms
but few matches is left to FTS5; and one that matches all over is first tried on the newest rows.
"""

import sqlite3
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field

from collector.history.filters import Filters
from collector.history.query import NOTHING, Phrase, any_of, parse_query, quote, tag_expressions
from collector.history.schema import LAST_MS, first_seq

_MAX_SPELLINGS = 16
_MAX_TERM_BYTES = 200
_CHEAP_MATCHES = 20_000
# Scanning this much takes about as long as FTS5's merge of a prefix that has a million matches.
_SCAN_ROWS = 60_000
_SCAN_BYTES = 64 * 2**20
_ROWS_PER_PAUSE = 100
_AFTER_ALL_TERMS = "\U0010ffff"

# Called between pieces of work. It ends a search early by raising.
Pause = Callable[[], None]


@dataclass
class _Plan:
    low: int
    high: int
    min_duration_ms: int | None
    expressions: list[str]
    widespread: list[Phrase] = field(default_factory=list)


def key_range(filters: Filters, before: int | None = None) -> tuple[int, int]:
    """The first key of the filters' time range, and the first beyond it."""
    high = first_seq(LAST_MS if filters.until_ms is None else filters.until_ms)
    return first_seq(filters.since_ms or 0), high if before is None else min(high, before)


def newest(
    db: sqlite3.Connection, filters: Filters, limit: int, before: int | None = None
) -> list[int]:
    """The keys of the newest matching rows, newest first. `before` is the last page's last key."""
    return list(matches(db, filters, limit, before, lambda: None))


def matches(
    db: sqlite3.Connection, filters: Filters, limit: int, before: int | None, pause: Pause
) -> Iterator[int]:
    """The keys of `newest`, each as soon as it is found."""
    plan = _Plan(*key_range(filters, before), filters.min_duration_ms, tag_expressions(filters))
    if filters.q is not None:
        phrases = parse_query(filters.q)
        if not phrases or not all(_add_phrase(db, plan, phrase) for phrase in phrases):
            return
    if plan.widespread:
        limit -= yield from _scan(db, plan, limit, pause)
        plan.expressions += [phrase.expression() for phrase in plan.widespread]
    if limit and plan.low < plan.high:
        with closing(_select(db, plan, limit)) as rows:
            while len(batch := rows.fetchmany(_ROWS_PER_PAUSE)) == _ROWS_PER_PAUSE:
                yield from (seq for (seq,) in batch)
                pause()
            yield from (seq for (seq,) in batch)


def _add_phrase(db: sqlite3.Connection, plan: _Plan, phrase: Phrase) -> bool:
    """Plan one phrase. False if it cannot match."""
    *leading, last = phrase.tokens
    if not phrase.is_prefix:
        plan.expressions.append(phrase.expression())
    elif (terms := _spellings(db, last)) is not None:
        plan.expressions.append(any_of(quote([*leading, term]) for term in terms))
        return bool(terms)
    elif _is_cheap(db, last):
        plan.expressions.append(phrase.expression())
    else:
        plan.widespread.append(phrase)
        if leading:
            plan.expressions.append(quote(leading))
    return True


def _spellings(db: sqlite3.Connection, prefix: str) -> list[str] | None:
    """The indexed terms that start with the prefix, or None if they are too many."""
    terms: list[str] = []
    start = prefix
    while len(terms) <= _MAX_SPELLINGS:
        row = db.execute(
            "select cast(term as blob) from jobs_terms where term >= ? and term <= ? limit 1",
            (start, prefix + _AFTER_ALL_TERMS),
        ).fetchone()
        if row is None:
            return terms
        if len(row[0]) > _MAX_TERM_BYTES:
            return None
        terms.append(row[0].decode())
        start = terms[-1] + "\x01"
    return None


def _is_cheap(db: sqlite3.Connection, prefix: str) -> bool:
    return not db.execute(
        "select 1 from jobs_terms where term >= ? and term <= ? limit 1 offset ?",
        (prefix, prefix + _AFTER_ALL_TERMS, _CHEAP_MATCHES),
    ).fetchone()


def _scan(
    db: sqlite3.Connection, plan: _Plan, limit: int, pause: Pause
) -> Generator[int, None, int]:
    """Test the newest candidates' text, narrow the plan to the rest, and count the matches."""
    patterns = [phrase.pattern() for phrase in plan.widespread]
    found = size = 0
    with closing(_select(db, plan, _SCAN_ROWS, with_words=True)) as rows:
        for scanned, (seq, words) in enumerate(rows, 1):
            lowered = words.lower()
            for pattern in patterns:
                if not pattern.search(lowered):
                    break
            else:
                found += 1
                yield seq
            size += len(words)
            if found == limit or scanned == _SCAN_ROWS or size > _SCAN_BYTES:
                plan.high = seq
                return found
            if scanned % _ROWS_PER_PAUSE == 0:
                pause()
    plan.high = plan.low
    return found


def _select(
    db: sqlite3.Connection, plan: _Plan, limit: int, *, with_words: bool = False
) -> sqlite3.Cursor:
    table = "jobs_fts" if plan.expressions else "jobs"
    columns = "hit.rowid"
    conditions = ["hit.rowid >= :low", "hit.rowid < :high"]
    joined = ""
    if with_words:
        columns += ", cast(words as blob)"
        joined = "cross join jobs_text on jobs_text.seq = hit.rowid"
    if plan.expressions:
        conditions.append("jobs_fts match :match")
    if plan.min_duration_ms is not None:
        conditions.append("(select duration_ms from jobs where seq = hit.rowid) >= :least")
    return db.execute(
        f"select {columns} from {table} as hit {joined} where {' and '.join(conditions)}"
        " order by hit.rowid desc limit :limit",
        {
            "low": plan.low,
            "high": plan.high,
            "match": " AND ".join(plan.expressions) or NOTHING,
            "least": plan.min_duration_ms,
            "limit": limit,
        },
    )
