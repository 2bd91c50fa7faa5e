"""The full-text indexes. Each reads a row's text from a view, so it must follow every change."""

import sqlite3
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from collector.query.text import searchable, tokens
from collector.store import meta
from collector.store.database import as_json, transaction

GIVEN = "seq in (select value from json_each(?))"
_PAGES_PER_STEP = 500
_PAGE_BYTES = 4000
_STALE_SHARE = 0.3
# More than the largest segment that FTS5 writes at once, by its `hashsize`.
_PAGES_PER_WRITE = 1500
_SEGMENTS_PER_LEVEL = 32  # Its `crisismerge`.
# In SQLite 3.40 each whole merge adds two levels, and an index with over 2,000 cannot be read.
# This is the first byte of 1,792 as FTS5 writes it in its structure record.
_MANY_LEVELS = "x'8e'"


class Index(NamedTuple):
    table: str
    unmerged: str  # The key in `meta` of the rows deleted since the index was last merged.

    def add(self, db: sqlite3.Connection, seqs: list[int]) -> None:
        """Index rows that have been written.

        One statement, in key order: FTS5 writes a segment per statement and per step backwards.
        """
        if seqs:
            source = f"select seq, text from {self.table}_text where {GIVEN}"
            db.execute(f"insert into {self._fts} (rowid, text) {source}", (as_json(seqs),))

    def remove(self, db: sqlite3.Connection, seqs: list[int]) -> None:
        """Call this before the rows change, since FTS5 needs the very text that it indexed."""
        if seqs:
            source = f"select 'delete', seq, text from {self.table}_text where {GIVEN}"
            sql = f"insert into {self._fts} ({self._fts}, rowid, text) {source}"
            db.execute(sql, (as_json(seqs),))
            meta.increase(db, self.unmerged, len(seqs))

    def is_stale(self, db: sqlite3.Connection, share: float = _STALE_SHARE) -> bool:
        """Left to itself, FTS5 keeps deleted words until they outweigh the rest many times."""
        deleted: int = meta.get(db, self.unmerged)
        rows = f"select count(*) from {self.table}"
        return deleted > 0 and deleted >= db.execute(rows).fetchone()[0] * share

    def merge(self, db: sqlite3.Connection, file_bytes: int | None = None) -> Iterator[int]:
        """Merge the index into one segment, which drops what was deleted. Yields between steps.

        New rows keep offering small merges. With the file's size, the work is bounded by that.
        """
        levels = f"select substr(block, 5, 1) >= {_MANY_LEVELS} from {self._fts}_data where id = 10"
        if db.execute(levels).fetchone()[0]:
            self.rebuild(db)
        pages = -_PAGES_PER_STEP  # A negative number starts the merge, and a positive continues it.
        sql = f"insert into {self._fts} ({self._fts}, rank) values ('merge', ?)"
        steps = range(file_bytes // (_PAGE_BYTES * _PAGES_PER_STEP) + 2) if file_bytes else count()
        for _ in steps:
            before = db.total_changes
            with transaction(db):
                db.execute(sql, (pages,))
                is_done = db.total_changes - before < 2
            if is_done:
                break
            pages = _PAGES_PER_STEP
            yield 0
        meta.put(db, self.unmerged, 0)

    def drop_deleted(self, db: sqlite3.Connection) -> Iterator[int]:
        """Merge so that no deleted word is left, whatever shape the index has.

        If all segments are on one level, and an empty level lies above the next, FTS5 merges them
        but keeps the marks of deletion, which spell the words. So each merge begins with a new
        segment on the lowest level. Small segments may be on that level too, or sink to it: those
        take a second merge, and the smallest index is made anew.
        """

        def is_within(pages: int) -> bool:
            return not db.execute(f"select 1 from {self._fts}_data limit {pages}, 1").fetchall()

        for _ in range(1 + is_within(_PAGES_PER_WRITE * _SEGMENTS_PER_LEVEL)):
            with transaction(db):
                sql = f"insert into {self._fts} ({self._fts}, rowid, text) values (?, -1, 'new')"
                db.executemany(sql, [(None,), ("delete",)])
            yield from self.merge(db)
        if is_within(_PAGES_PER_WRITE):
            self.rebuild(db)

    def rebuild(self, db: sqlite3.Connection) -> None:
        db.execute(f"insert into {self._fts} ({self._fts}) values ('rebuild')")

    @property
    def _fts(self) -> str:
        return f"{self.table}_fts"


def tag(letter: str, value: str) -> str:
    """The term by which a search index finds a queue (q), a trace (t) or an error group (g)."""
    return f'"§{letter}{value.encode().hex()}"'


def bytes_for(payload: str) -> float:
    """About what an index takes for a payload: an entry for each word, and a place for each use."""
    words = tokens(" ".join(searchable(payload)))
    return 5 * len(set(words)) + 1.5 * len(words)


JOBS = Index("jobs", "unmerged")
UNFINISHED = Index("unfinished", "unmerged_unfinished")
ATTEMPTS = Index("attempts", "unmerged_attempts")
ALL = (JOBS, UNFINISHED, ATTEMPTS)
