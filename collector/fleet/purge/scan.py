"""Reading ClickHouse's rows out for a purge. query/erasure.py decides which of them go."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from zlib import crc32

from collector.fleet.connection import ClickHouse, in_parameters
from collector.fleet.search.bound import Bound
from collector.fleet.search.compiler import compile_query
from collector.fleet.search.searched_tables import ATTEMPTS, JOBS, UNFINISHED, SearchedTable
from collector.grouping.groups import SAMPLE_LENGTH
from collector.model.keys import LAST_MS
from collector.query.erasure import Erasure
from collector.query.filters import Filters
from collector.query.tree import AllOf, AnyOf, Query, WholeValue, Words
from collector.query.user_text import COLUMNS


class Life(NamedTuple):
    """What tells a job's attempts from those of another job with its id."""

    instance: str
    queue: str
    id: str
    created_at: int
    ended_at: int


class Purge(NamedTuple):
    filters: Filters  # Without `instance`, it covers the whole fleet.
    substring: bool
    asked_at: int = LAST_MS  # Jobs that come later are not meant.
    # Jobs erased from the file, of which ClickHouse may have nothing but the attempts.
    erased: tuple[Life, ...] = ()
    former_files: tuple[int, ...] = ()  # The file's numbers under its earlier names.


class Row(NamedTuple):
    file: int
    seq: int
    instance: str
    queue: str
    id: str
    created_at: int
    ended_at: int
    error_group: str
    sample: str  # Its error, as an error group would quote it.


class Found(NamedTuple):
    erasure: Erasure
    jobs: list[Row]
    unfinished: list[Row]
    attempts: list[Row]


def find(store: ClickHouse, purge: Purge) -> Found:
    sql = "select distinct instance from claims where file in {files:Array(UInt32)}"
    former = [name for (name,) in store.tuples(sql, files=list(purge.former_files))]
    names = (*(purge.filters.instance or ()), *former)
    erasure = Erasure(replace(purge.filters, instance=names or None), purge.substring)
    jobs, unfinished, attempts = (
        erasure.choose(table.name, _Rows(store, table, purge.asked_at)).keys
        for table in (JOBS, UNFINISHED, ATTEMPTS)
    )
    erased = [life._replace(instance=name) for life in purge.erased for name in names]
    of_jobs = _attempts_of(store, [*jobs, *unfinished, *erased])
    return Found(erasure, jobs, unfinished, list({*attempts, *of_jobs}))


@dataclass
class _Rows:
    store: ClickHouse
    table: SearchedTable
    asked_at: int

    def keys(self, query: Query) -> Iterator[Row]:
        return (Row(*row) for (row,) in self._select(query, AllOf()))

    def texts(self, query: Query, words: Query) -> Iterator[tuple[Row, Sequence[str]]]:
        rows = self._select(query, words, *COLUMNS[self.table.name])
        return ((Row(*row), texts) for row, *texts in rows)

    def _select(self, query: Query, words: Query, *columns: str) -> Iterator[Sequence[Any]]:
        table, bind = self.table, Bound()
        conditions = [
            compile_query(query, table, bind=bind).sql,
            self._may_hold(words, bind),
            f"{table.time_field or 'created_at'} <= {bind(self.asked_at, 'Int64')}",
        ]
        # The view of the unfinished jobs leaves out those of a file that has been replaced.
        source = table.name if table.time_field else "unfinished final"
        conditions += ["not deleted"] * (table is UNFINISHED)
        selected = ", ".join((_row_columns(table), *columns))
        sql = f"select {selected} from {source} where {' and '.join(conditions)}"
        return self.store.stream(sql, **bind.values)

    def _may_hold(self, query: Query, bind: Bound) -> str:
        """A condition that every match meets, so that few rows have to be sent."""
        match query:
            case AllOf(terms) | AnyOf(terms) if terms:
                word = " and " if isinstance(query, AllOf) else " or "
                return f"({word.join(self._may_hold(term, bind) for term in terms)})"
            case Words("any") | WholeValue("any"):
                text = f"concat({', '.join(COLUMNS[self.table.name])})"
                found = [f"position(lower({text}), {bind(word)})" for word in query.phrase.tokens]
                # Only folding, which is Python's, can tell what such text reads as.
                is_unknown = rf"length({text}) != lengthUTF8({text}) or position({text}, '\\u')"
                return f"({' and '.join(found) or 'false'} or {is_unknown})"
        return "true"


def _row_columns(table: SearchedTable) -> str:
    ended_at = table.time_field or table.fields["open_until"]
    sample = f"leftUTF8({'error' if table is ATTEMPTS else 'last_error'}, {SAMPLE_LENGTH})"
    return f"(file, seq, instance, queue, id, created_at, {ended_at}, error_group, {sample})"


def _attempts_of(store: ClickHouse, jobs: Sequence[Row | Life]) -> Iterator[Row]:
    for some in in_parameters(jobs):
        lives: dict[tuple[str, str, str], list[Row | Life]] = {}
        for job in some:
            lives.setdefault((job.instance, job.queue, job.id), []).append(job)
        sql = f"select {_row_columns(ATTEMPTS)} from attempts"
        sql += " where CRC32(id) in {ids:Array(UInt32)}"
        for (values,) in store.stream(sql, ids=[crc32(job.id.encode()) for job in some]):
            attempt = Row(*values)
            if any(
                attempt.created_at == job.created_at
                or job.created_at <= attempt.ended_at <= job.ended_at < LAST_MS
                for job in lives.get((attempt.instance, attempt.queue, attempt.id), ())
            ):
                yield attempt
