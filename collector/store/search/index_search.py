"""The part of a search that reads the index, at a cost that follows the page, not the history.

FTS5 reads a plain term lazily, newest first, but merges every match of a prefix before it
returns one. So a prefix is handled in one of three ways:

- One that stands for few terms is replaced by those terms.
- One with many terms but few matches is left to FTS5.
- One with many matches is first tested on the text of the newest rows, which soon fills a page.
"""

import sqlite3
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import cache, cached_property
from itertools import islice
from typing import Any

from collector.query.text import tokens
from collector.query.tree import Phrase
from collector.store.search import lookups
from collector.store.search.compiler import Compiled
from collector.store.search.lookups import EVERY_ROW, Lookup
from collector.store.search.row_search import Checkpoint

_MAX_SPELLINGS = 16
_MOST_EXAMPLES = 3
_MAX_TERM_BYTES = 200
_CHEAP_MATCHES = 20_000  # Of all prefixes together.
_SCAN_ROWS = 2000  # Tried before a costly prefix is looked up, since they often fill a page.
_SCANS_PER_PREFIX = 8  # About so many times that number of rows cost as much as looking one up.
_ONE_CHARACTER_COST = 20  # So many times as much, since it starts a good part of all terms.
_SCAN_BYTES = 64 * 2**20
_ROWS_PER_CHECKPOINT = 100
_AFTER_ALL_TERMS = "\U0010ffff"
_TERMS = "{table}_terms where term >= :first and term <= :last"


class IndexSearch:
    """The rows that have a query's words and tags."""

    def __init__(self, compiled: Compiled, checkpoint: Checkpoint) -> None:
        self._compiled = compiled
        self._table = compiled.table.name
        self._checkpoint = checkpoint
        self._spell = cache(self._spellings)
        self._cheap_matches: int = _CHEAP_MATCHES
        self._costly: set[str] = set()
        self._cheap = lookups.widened(compiled.lookup, cache(self._wider), cache(self._narrower))

    def below(self, high: int, limit: int) -> Iterator[int]:
        if self._cheap != self._compiled.lookup:
            found, high = yield from self._scan(high, limit)
            limit -= found
        if limit and self._compiled.low < high:
            with closing(self._select(self._whole_match, high)) as rows:
                yield from islice(self._passing(rows), limit)

    def _passing(self, rows: sqlite3.Cursor) -> Iterator[int]:
        """The checks are a column, so that time can be looked at however few rows pass them."""
        while len(batch := rows.fetchmany(_ROWS_PER_CHECKPOINT)) == _ROWS_PER_CHECKPOINT:
            yield from [seq for seq, passes in batch if passes]
            self._checkpoint(batch[-1][0])
        yield from [seq for seq, passes in batch if passes]

    @cached_property
    def _whole_match(self) -> str | None:
        return self._match(self._compiled.lookup)

    def _match(self, lookup: Lookup) -> str | None:
        table = self._compiled.table
        return None if lookup == EVERY_ROW else lookups.expression(lookup, table, self._spell)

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

    def _wider(self, phrase: Phrase) -> Lookup:
        if self._is_cheap(phrase):
            return phrase
        return Phrase(phrase.tokens[:-1], is_prefix=False) if phrase.tokens[1:] else EVERY_ROW

    def _narrower(self, phrase: Phrase) -> Lookup:
        """For a negated prefix. If nearly every row has it, the newest one shows in which words."""
        if self._is_cheap(phrase):
            return phrase
        *leading, prefix = phrase.tokens
        sql = f"select words from {self._table}_text order by seq desc limit 1"
        newest = (word for (text,) in self._compiled.db.execute(sql) for word in tokens(text))
        words = [word for word in dict.fromkeys(newest) if word.startswith(prefix)]
        return lookups.any_of(Phrase((*leading, word), False) for word in words[:_MOST_EXAMPLES])

    def _is_cheap(self, phrase: Phrase) -> bool:
        prefix = phrase.tokens[-1]
        if not phrase.is_prefix or self._spell(prefix) is not None:
            return True
        matches = f"select count(*) from (select 1 from {_TERMS} limit {self._cheap_matches})"
        self._cheap_matches -= int(self._ask(matches, prefix, prefix))
        if self._cheap_matches <= 0:
            self._costly.add(prefix)
        return self._cheap_matches > 0

    def _ask(self, sql: str, first: str, prefix: str) -> Any:
        """One value about the terms from `first` on that have the prefix."""
        terms = {"first": first, "last": prefix + _AFTER_ALL_TERMS}
        row = self._compiled.db.execute(sql.format(table=self._table), terms).fetchone()
        return row[0] if row else None

    def _scan(self, high: int, limit: int) -> Generator[int, None, tuple[int, int]]:
        """Test the newest candidates' text. Returns how many matched, and the last key tested."""
        holds = lookups.text_test(self._compiled.lookup)
        found = size = 0
        least = _SCAN_ROWS * (_ONE_CHARACTER_COST if 1 in map(len, self._costly) else 1)
        worth = least * _SCANS_PER_PREFIX * len(self._costly)
        candidates = self._select(self._match(self._cheap), high, with_text=True)
        with closing(candidates) as rows:
            for scanned, (seq, passes, text) in enumerate(rows, 1):
                if passes and holds(text.lower()):
                    found += 1
                    yield seq
                size += len(text)
                is_slow = scanned >= least and scanned * limit > worth * found
                if found == limit or is_slow or size > _SCAN_BYTES:
                    return found, seq
                if scanned % _ROWS_PER_CHECKPOINT == 0:
                    self._checkpoint(seq)
        return found, self._compiled.low

    def _select(self, match: str | None, high: int, *, with_text: bool = False) -> sqlite3.Cursor:
        table, compiled = self._table, self._compiled
        # SQLite drops a left join that nothing reads.
        hits = f"{table}_fts(:match)" if match else table
        source = f"(select rowid as seq from {hits}) as hit"
        source += f" left join {table} using (seq) {compiled.with_details}"
        columns = f"hit.seq, {' and '.join(compiled.checks) or 'true'}"
        if with_text:
            columns += f", cast({table}_text.text as blob)"
            source += f" cross join {table}_text on {table}_text.seq = hit.seq"
        return compiled.db.execute(
            f"select {columns} from {source} where hit.seq >= :low and hit.seq < :high"
            " order by hit.seq desc",
            compiled.values | {"low": compiled.low, "high": high, "match": match},
        )
