"""Finding the newest rows that match, at a cost that follows the page and not the history.

FTS5 reads a plain term lazily, newest first, but merges every match of a prefix before it
returns one. So a prefix is spelled out as the few terms that it stands for; one with many terms
but few matches is left to FTS5; and one that matches all over is first tried on the newest rows.
"""

import sqlite3
from contextlib import closing
from dataclasses import dataclass, field

from collector.history.filters import Filters
from collector.history.query import NOTHING, Phrase, any_of, parse_query, quote, tag_expressions
from collector.history.schema import LAST_MS, first_seq

_MAX_SPELLINGS = 16
_MAX_TERM_BYTES = 200
_CHEAP_MATCHES = 20_000
_SCAN_ROWS = 6000
_SCAN_BYTES = 8 * 2**20
_AFTER_ALL_TERMS = "\U0010ffff"


@dataclass
class _Plan:
    low: int
    high: int
    min_duration_ms: int | None
    expressions: list[str]
    widespread: list[Phrase] = field(default_factory=list)


def newest(
    db: sqlite3.Connection, filters: Filters, limit: int, before: int | None = None
) -> list[int]:
    """The keys of the newest matching rows, newest first. `before` is the last page's last key."""
    high = first_seq(LAST_MS if filters.until_ms is None else filters.until_ms)
    plan = _Plan(
        low=first_seq(filters.since_ms or 0),
        high=high if before is None else min(high, before),
        min_duration_ms=filters.min_duration_ms,
        expressions=tag_expressions(filters),
    )
    if filters.q is not None:
        phrases = parse_query(filters.q)
        if not phrases or not all(_add_phrase(db, plan, phrase) for phrase in phrases):
            return []
    found: list[int] = []
    if plan.widespread:
        found = _scan(db, plan, limit)
        plan.expressions += [phrase.expression() for phrase in plan.widespread]
    if len(found) < limit and plan.low < plan.high:
        found += [seq for (seq,) in _select(db, plan, limit - len(found))]
    return found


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


def _scan(db: sqlite3.Connection, plan: _Plan, limit: int) -> list[int]:
    """Test the newest candidates' text, and narrow the plan to the rows that are left."""
    patterns = [phrase.pattern() for phrase in plan.widespread]
    found = []
    scanned = size = 0
    with closing(_select(db, plan, _SCAN_ROWS, with_text=True)) as rows:
        for seq, text in rows:
            lowered = text.lower()
            if all(pattern.search(lowered) for pattern in patterns):
                found.append(seq)
            scanned += 1
            size += len(text)
            if len(found) == limit or scanned == _SCAN_ROWS or size > _SCAN_BYTES:
                plan.high = seq
                return found
    plan.high = plan.low
    return found


def _select(
    db: sqlite3.Connection, plan: _Plan, limit: int, *, with_text: bool = False
) -> sqlite3.Cursor:
    table = "jobs_fts" if plan.expressions else "jobs"
    columns = "hit.rowid"
    if with_text:
        columns += ", (select cast(text as blob) from jobs_text where seq = hit.rowid)"
    conditions = ["hit.rowid >= :low", "hit.rowid < :high"]
    if plan.expressions:
        conditions.append("jobs_fts match :match")
    if plan.min_duration_ms is not None:
        conditions.append("(select duration_ms from jobs where seq = hit.rowid) >= :least")
    return db.execute(
        f"select {columns} from {table} as hit where {' and '.join(conditions)}"
        " order by hit.rowid desc limit :limit",
        {
            "low": plan.low,
            "high": plan.high,
            "match": " AND ".join(plan.expressions) or NOTHING,
            "least": plan.min_duration_ms,
            "limit": limit,
        },
    )
