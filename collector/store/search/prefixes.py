"""Keeping the cost of a prefix in proportion to the page, and not to the history.

FTS5 reads a plain term lazily, newest first, but merges every match of a prefix before it
returns one. So a prefix is handled in one of three ways:

- One that stands for few terms is replaced by those terms.
- One with many terms but few matches is left to FTS5.
- One with many matches is costly. search.py first tests it on the text of the newest rows.
"""

import sqlite3
from functools import cache
from typing import Any

from collector.query.text import tokens
from collector.query.tree import Query, Term, Words, any_of
from collector.store.search.lookups import Bounds, combined, phrase
from collector.store.search.searched_tables import SearchedTable

_MAX_SPELLINGS = 16
_MOST_EXAMPLES = 3
_MAX_TERM_BYTES = 200
_CHEAP_MATCHES = 20_000  # Of all prefixes together.
_AFTER_ALL_TERMS = "\U0010ffff"
_TERMS = "{table}_terms where term >= :first and term <= :last"


class Prefixes:
    """A lookup in two forms: `exact`, and `cheap`, which lacks the `costly` prefixes."""

    def __init__(self, db: sqlite3.Connection, table: SearchedTable, lookup: Query) -> None:
        self._db = db
        self._table = table.name
        self._cheap_matches: int = _CHEAP_MATCHES
        self.costly: set[str] = set()
        self.exact = combined(lookup, self._spelled).possible
        self.cheap = combined(self.exact, cache(self._without_cost)).possible

    def _spelled(self, term: Term) -> Bounds:
        assert isinstance(term, Words)
        *leading, last = term.phrase.tokens
        spellings = self._spellings(last) if term.phrase.is_prefix else None
        same = term if spellings is None else any_of(phrase([*leading, s]) for s in spellings)
        return Bounds(same, same)

    def _spellings(self, prefix: str) -> list[str] | None:
        """The indexed terms that start with the prefix, or None if they are too many."""
        terms: list[str] = []
        first = prefix
        while len(terms) <= _MAX_SPELLINGS:
            sql = f"select cast(term as blob) from {_TERMS} limit 1"
            if (term := self._ask(sql, first, prefix)) is None:
                return terms
            if len(term) > _MAX_TERM_BYTES:
                return None
            terms.append(term.decode())
            first = terms[-1] + "\x01"
        return None

    def _without_cost(self, term: Term) -> Bounds:
        assert isinstance(term, Words)
        *leading, prefix = term.phrase.tokens
        if not term.phrase.is_prefix or self._is_cheap(prefix):
            return Bounds(term, term)
        self.costly.add(prefix)
        # For a negation. If nearly every row has the prefix, the newest one shows in which words.
        sql = f"select words from {self._table}_text order by seq desc limit 1"
        newest = (word for (text,) in self._db.execute(sql) for word in tokens(text))
        examples = [word for word in dict.fromkeys(newest) if word.startswith(prefix)]
        certain = any_of(phrase([*leading, word]) for word in examples[:_MOST_EXAMPLES])
        return Bounds(phrase(leading), certain)

    def _is_cheap(self, prefix: str) -> bool:
        matches = f"select count(*) from (select 1 from {_TERMS} limit {self._cheap_matches})"
        self._cheap_matches -= int(self._ask(matches, prefix, prefix))
        return self._cheap_matches > 0

    def _ask(self, sql: str, first: str, prefix: str) -> Any:
        """One value about the terms from `first` on that have the prefix."""
        terms = {"first": first, "last": prefix + _AFTER_ALL_TERMS}
        row = self._db.execute(sql.format(table=self._table), terms).fetchone()
        return row[0] if row else None
