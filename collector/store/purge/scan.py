"""Reading the file's rows out for a purge. query/erasure.py decides which of them go."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from collector.query import tree
from collector.query.erasure import Erasure
from collector.query.search import from_filters
from collector.query.text import tokens
from collector.query.tree import AllOf, AnyOf, AtPath, Query
from collector.query.user_text import COLUMNS
from collector.redaction.privacy import MARK
from collector.store.database import as_json
from collector.store.indexes import GIVEN
from collector.store.search.search import NO_LIMIT, matches
from collector.store.search.searched_tables import ATTEMPTS, JOBS, UNFINISHED, SearchedTable

_PAGE = 1000


@dataclass
class Matches:
    seqs: list[int] = field(default_factory=list)  # Newest first.
    unfinished: list[int] = field(default_factory=list)
    attempts: list[int] = field(default_factory=list)  # Those of the jobs above go with them.
    unsearchable: int = 0  # Of the finishes, those that a search would not show.
    near_misses: int = 0  # See erasure.Chosen.
    with_cut_payload: int = 0  # Rows that are left, though their cut payload holds a path's value.


def find(
    db: sqlite3.Connection, erasure: Erasure, on_read: Callable[[int], None] = lambda _: None
) -> Matches:
    jobs, unfinished, attempts = (
        erasure.choose(table.name, _Rows(db, table, on_read))
        for table in (JOBS, UNFINISHED, ATTEMPTS)
    )
    searched = matches(db, JOBS, erasure.query, NO_LIMIT, among=jobs.keys)
    return Matches(
        jobs.keys,
        unfinished.keys,
        attempts.keys,
        unsearchable=len(jobs.keys) - sum(1 for _ in searched),
        near_misses=jobs.near_misses + unfinished.near_misses,
        with_cut_payload=len(_cut_with_the_values(db, erasure) - set(jobs.keys)),
    )


@dataclass
class _Rows:
    db: sqlite3.Connection
    table: SearchedTable
    on_read: Callable[[int], None]

    def keys(self, query: Query) -> list[int]:
        return list(matches(self.db, self.table, query, NO_LIMIT))

    def texts(self, query: Query, words: Query) -> Iterator[tuple[int, Sequence[str]]]:
        """A page at a time, since one long read would keep the collector's log from restarting."""
        name, details = self.table.name, self.table.details
        source = f"{name} join {details} using (seq)" if details else name
        sql = f"select seq, {', '.join(COLUMNS[name])} from {source} where {GIVEN} order by 1 desc"
        keys = iter(self.keys(query))
        while page := list(islice(keys, _PAGE)):
            for seq, *texts in self.db.execute(sql, (as_json(page),)).fetchall():
                yield seq, texts
            self.on_read(len(page) if self.table is JOBS else 0)


def _cut_with_the_values(db: sqlite3.Connection, erasure: Erasure) -> set[int]:
    """A payload that was cut whole is stored as text, which has no paths."""
    paths = (term for term in tree.positive_terms(erasure.query) if isinstance(term, AtPath))
    words = [tuple(tokens(f"{path.keys[-1]} {path.value}")) for path in paths]
    phrases = tuple(tree.Words("any", tree.Phrase(each, is_prefix=False)) for each in words if each)
    if not phrases:
        return set()
    is_cut = AnyOf(tuple(AtPath(root, (MARK,), "exact", "cut") for root in ("data", "result")))
    others = from_filters(replace(erasure.filters, query=None))
    return set(matches(db, JOBS, AllOf((others, AnyOf(phrases), is_cut)), NO_LIMIT))
