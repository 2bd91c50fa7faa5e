"""The part of a search that reads rows, for the terms that the index cannot answer."""

import sqlite3
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import islice

from collector.store.database import as_json
from collector.store.search.compiler import Compiled

_SLICES = 64
_CANDIDATES_PER_READ = 500
_ROWS_PER_TEST = 100

AMONG_KEYS = "seq in (select value from json_each(:keys))"

# Called between pieces of work, with a key from which on every match has been given.
# It can end a search early by raising.
Checkpoint = Callable[[int], None]


def sifted(
    keys: Iterator[int], sift: Callable[[list[int]], Iterable[int]]
) -> Generator[int, None, list[int]]:
    """Yield the keys that pass, and return them all. If their search ends early, none is lost."""
    batch: list[int] = []
    try:
        batch.extend(keys)
    finally:
        yield from sift(batch)
    return batch


def passing(compiled: Compiled, keys: Iterator[int], checkpoint: Checkpoint) -> Iterator[int]:
    """The keys of the rows that pass the terms which are tested in Python."""
    test, source = compiled.row_test(), f"{compiled.table.name} {compiled.with_details}"
    sql = f"""select {", ".join(["seq", *test.columns])} from {source}
    where {AMONG_KEYS} order by seq desc"""

    def sift(batch: list[int]) -> Iterator[int]:
        rows = compiled.db.execute(sql, compiled.values | {"keys": as_json(batch)})
        with closing(rows):
            yield from (seq for seq, *values in rows if test(values))

    while batch := (yield from sifted(islice(keys, _ROWS_PER_TEST), sift)):
        checkpoint(batch[-1])


class RowSearch:
    """The rows that pass a query's conditions on fields that have no index."""

    def __init__(self, db: sqlite3.Connection, compiled: Compiled, checkpoint: Checkpoint) -> None:
        self._db = db
        self._compiled = compiled
        self._checkpoint = checkpoint
        self._oldest, self._newest = db.execute(
            f"select coalesce((select min(seq) from {compiled.table.name}), 0),"
            f" coalesce((select max(seq) from {compiled.table.name}), 0)"
        ).fetchone()

    def among(self, keys: list[int]) -> list[int]:
        return self._select(AMONG_KEYS, len(keys), keys=as_json(keys))

    def below(self, high: int, limit: int) -> Iterator[int]:
        """This may have to read every row, so it reads a slice of the table at a time."""
        width = (self._newest - self._oldest) // _SLICES + 1
        low, high = max(self._compiled.low, self._oldest), min(high, self._newest + 1)
        while low < high:
            start = max(low, high - width)
            keys = self._select("seq >= :low and seq < :high", limit, low=start, high=high)
            yield from keys
            limit, high = limit - len(keys), start
            if not limit:
                return
            if low < high:
                self._checkpoint(high)

    def _select(self, scope: str, limit: int, **values: str | int) -> list[int]:
        compiled = self._compiled
        where = " and ".join([*compiled.conditions, scope])
        sql = f"""select seq from {compiled.table.name} {compiled.with_details}
        where {where} order by seq desc limit :limit"""
        rows = self._db.execute(sql, compiled.values | values | {"limit": limit})
        return [seq for (seq,) in rows]


class CandidateSearch(RowSearch):
    """The same among given rows, which another index has found."""

    def __init__(
        self,
        db: sqlite3.Connection,
        compiled: Compiled,
        checkpoint: Checkpoint,
        keys: Iterable[int],
    ) -> None:
        super().__init__(db, compiled, checkpoint)
        self._candidates = {key for key in keys if key >= compiled.low}
        self._ascending = sorted(self._candidates)

    def among(self, keys: list[int]) -> list[int]:
        return super().among([key for key in keys if key in self._candidates])

    def below(self, high: int, limit: int) -> Iterator[int]:
        end, size = bisect_left(self._ascending, high), limit
        while end > 0 and limit:
            keys = super().among(self._ascending[max(0, end - size) : end])[:limit]
            yield from keys
            end, limit, size = end - size, limit - len(keys), _CANDIDATES_PER_READ
            if end > 0 and limit:
                self._checkpoint(self._ascending[end])
