"""Finding the newest rows that match a query, at a cost that follows the page, not the history."""

import math
import sqlite3
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

from collector.history.budget import ENDLESS, Budget, Stop
from collector.model.keys import SEQ_BITS
from collector.query.filters import Filters
from collector.query.search import from_filters
from collector.query.tree import EVERY_ROW, Query, Term, Words, predicate
from collector.store.database import as_json
from collector.store.search import lookups
from collector.store.search.candidates import candidates
from collector.store.search.compiler import Compiled
from collector.store.search.prefixes import Prefixes
from collector.store.search.searched_tables import JOBS, SearchedTable

AMONG_KEYS = "seq in (select value from json_each(:keys))"
NO_LIMIT = 2**62

_FEW_CANDIDATES = 500  # Testing so many rows is quicker than asking the index about them.
# SQLite also returns one in so many of the rows that fail, so that the time can be looked at
# however few pass. It is a prime, because keys are times.
_BEAT = 251
_PATIENCE = 8  # After so many of those in a row, the conditions are taken to be rarely met.
_SCAN_ROWS = 2000  # Tried before a costly prefix is looked up, since they often fill a page.
_SCANS_PER_PREFIX = 8  # About so many times that number of rows cost as much as looking one up.
_ONE_CHARACTER_SHARE = 3  # Such a prefix costs as much as trying one in so many of all rows.
_SCAN_BYTES = 64 * 2**20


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
    budget: Budget = ENDLESS,
    *,
    among: Collection[int] | None = None,
) -> Iterator[int]:
    """The keys of a table's matching rows, newest first, until the budget is spent.

    With `among`, only the rows with those keys are considered.
    """
    among = candidates(db, table, query) if among is None else among
    compiled = Compiled(db, table, query, uses_index=among is None or len(among) > _FEW_CANDIDATES)
    if among is not None and not among:
        return iter(())
    search = _Search(db, compiled, among, before, budget)
    return islice(search.keys(limit), limit)


class _Search:
    def __init__(
        self,
        db: sqlite3.Connection,
        compiled: Compiled,
        among: Collection[int] | None,
        before: int | None,
        budget: Budget,
    ) -> None:
        self._db = db
        self._compiled = compiled
        self._among = among
        self._budget = budget
        # Every match from this key on has been given.
        self._high = compiled.high if before is None else min(compiled.high, before)
        self._beat = 1 if budget.is_spent() else _BEAT

    def keys(self, limit: int) -> Iterator[int]:
        prefixes = Prefixes(self._db, self._compiled.table, self._compiled.lookup)
        if prefixes.cheap != prefixes.exact:
            yield from self._scan(prefixes, limit)
        # Skipping pays only if SQL decides alone, and if the index is quick to start again.
        patience = math.inf if self._compiled.test.columns or prefixes.costly else _PATIENCE
        while self._compiled.low < self._high:
            misses = 0
            for row in self._rows(prefixes.exact):
                if row[1] or self._passes(row):
                    misses = 0
                    yield row[0]
                elif (misses := misses + 1) > patience:
                    self._skip_below(row[0])
                    patience *= 2
                    break
            else:
                return

    def _skip_below(self, key: int) -> None:
        """To the next row that meets the conditions, which a scan finds sooner than the index."""
        self._high = key
        after_each = (row[0] + 1 for row in self._rows(EVERY_ROW) if row[1])
        self._high = next(after_each, self._compiled.low)

    def _scan(self, prefixes: Prefixes, limit: int) -> Iterator[int]:
        """Test costly prefixes on the newest rows' text, for as long as that is the quicker way."""
        has_words = predicate(self._compiled.lookup, _phrase_test)

        def is_match(row: Sequence[Any]) -> object:
            return has_words(row[-1].lower()) and self._passes(row)

        most, scanned, found, size = _SCAN_ROWS, 0, 0, 0
        for row in self._rows(prefixes.cheap, with_text=True):
            if is_match(row):
                found += 1
                yield row[0]
            scanned += self._beat if row[1] == 0 else 1
            size += len(row[-1])
            if scanned < most and size < _SCAN_BYTES:
                continue
            self._high = row[0]
            if most > _SCAN_ROWS or size >= _SCAN_BYTES:
                return
            most = min(self._rows_worth(prefixes), scanned * _SCAN_BYTES // size)
            if most * found < scanned * limit:
                # The matches may begin further back, as when order numbers have moved on.
                # A sample tells, if it has one more of them than it needs: one may be chance.
                sample = self._rows(prefixes.cheap, with_text=True, is_sample=True)
                hits = filter(is_match, islice(sample, most // _BEAT))
                if next(islice(hits, 1 + (limit - found) // _BEAT, None), None) is None:
                    return
        self._high = self._compiled.low

    def _rows_worth(self, prefixes: Prefixes) -> int:
        """Trying so many rows costs about as much as looking the costly prefixes up."""
        rows = _SCAN_ROWS * _SCANS_PER_PREFIX
        if 1 in map(len, prefixes.costly):
            sql = f"select count(*) from {self._compiled.table.name}"
            rows = max(rows, self._db.execute(sql).fetchone()[0] // _ONE_CHARACTER_SHARE)
        return rows * len(prefixes.costly)

    def _passes(self, row: Sequence[Any]) -> object:
        return self._compiled.test(row[2:]) if row[1] is None else row[1]

    def _rows(
        self, lookup: Query, *, with_text: bool = False, is_sample: bool = False
    ) -> Iterator[Sequence[Any]]:
        """Each has its key, what SQL makes of it, the columns of the test, and perhaps its text."""
        compiled, table = self._compiled, self._compiled.table
        match = None if lookup == EVERY_ROW else lookups.expression(lookup, table)
        columns = ["seq", " and ".join(compiled.conditions) or "true", *compiled.test.columns]
        source = compiled.source(from_index=bool(match))
        if with_text:
            columns.append("cast(text as blob)")
            source += f" cross join {table.name}_text using (seq)"
        where = ["seq >= :low", "seq < :high", *[f"seq % {_BEAT} = 0"] * is_sample]
        if self._among is not None:  # The plus keeps SQLite from asking FTS5 once for each key.
            where.append(f"+{AMONG_KEYS}" if match else AMONG_KEYS)
        where += [f"(seq % {self._beat} = 0 or {sql} is not false)" for sql in compiled.conditions]
        sql = f"""select {", ".join(columns)} from {source}
        where {" and ".join(where)} order by seq desc"""
        keys = as_json(list(self._among or ()))
        values = {"low": compiled.low, "high": self._high, "match": match, "keys": keys}
        with closing(self._db.execute(sql, compiled.values | values)) as rows:
            for row in rows:
                yield row
                if not is_sample and (seq := row[0]) % self._beat == 0 and self._budget.is_spent():
                    self._budget.stop = Stop(seq, seq >> SEQ_BITS if table.time_field else None)
                    return


def _phrase_test(term: Term) -> Callable[[bytes], object]:
    assert isinstance(term, Words)
    return term.phrase.pattern().search
