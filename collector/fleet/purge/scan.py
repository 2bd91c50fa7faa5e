"""Finding the rows in ClickHouse that a purge erases.

Words count in every field, as in the file, and ClickHouse has only some fields in folded form. So
it proposes each row that may hold the words, and the file's own tests decide.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from zlib import crc32

from collector.fleet.connection import ClickHouse, in_parameters
from collector.fleet.search.bound import Bound
from collector.fleet.search.compiler import compile_query
from collector.fleet.search.searched_tables import ATTEMPTS, JOBS, UNFINISHED, SearchedTable
from collector.grouping.groups import SAMPLE_LENGTH
from collector.model.keys import LAST_MS
from collector.query import tree
from collector.query.filters import Filters
from collector.query.parser import parse
from collector.query.text import tokens, unescape
from collector.query.tree import AllOf, AnyOf, Not, Query, WholeValue
from collector.store.purge.query import QueryWords
from collector.store.purge.scan import Words
from collector.store.search.row_tests import Text, text_test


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

    def words(self) -> Words:
        query = self.filters.query
        return QueryWords(query) if query else Words(self.filters.q, self.substring)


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


@dataclass
class Found:
    jobs: list[Row] = field(default_factory=list)
    unfinished: list[Row] = field(default_factory=list)
    attempts: list[Row] = field(default_factory=list)


class _Fields(NamedTuple):
    table: SearchedTable
    source: str
    time: str  # The field that --since and --until apply to.
    error: str
    plain: str
    json: str


_LABELS = "id name trace_id otel_trace_id last_error parent_id root_id worker scheduler_id"
_JSON = "data opts stacktrace runs logs progress"
_JOBS = _Fields(JOBS, "jobs", "finished_at", "last_error", _LABELS, f"{_JSON} result")
_UNFINISHED = _Fields(
    UNFINISHED,
    "unfinished final",
    "open_until",
    "last_error",
    f"{_LABELS} kept_id deduplication_id",
    f"{_JSON} dropped_ids",
)
_ATTEMPTS = _Fields(
    ATTEMPTS, "attempts", "ended_at", "error", "id name trace_id error worker stack", ""
)
_Test = Callable[[Text, tuple[Any, ...]], bool]


def find(store: ClickHouse, purge: Purge) -> Found:
    filters = purge.filters
    found = Found(jobs=list(_matches(store, purge, _JOBS)))
    of_finishes = (filters.state, filters.errored, filters.stalled, filters.min_duration_ms)
    if all(value is None for value in of_finishes):
        found.unfinished += _matches(store, purge, _UNFINISHED)
        found.attempts += _matches(store, purge, _ATTEMPTS)
    jobs: list[Row | Life] = [*found.jobs, *found.unfinished, *purge.erased]
    found.attempts = list({*found.attempts, *_attempts_of(store, jobs)})
    return found


def _matches(store: ClickHouse, purge: Purge, fields: _Fields) -> Iterator[Row]:
    search = _Search(fields)
    filters = replace(purge.filters, q=None, query=None)
    conditions = [search.sql(tree.from_filters(filters, fields.time))]
    began = "created_at" if fields is _UNFINISHED else fields.time
    conditions.append(f"{began} <= {search.bind(purge.asked_at, 'Int64')}")
    conditions += ["not deleted"] * (fields is _UNFINISHED)
    test = search.test(AllOf())
    if purge.filters.query:
        query = parse(purge.filters.query)
        conditions.append(search.proposal(query))
        test = search.test(query)
    elif purge.filters.q:
        words, phrases = purge.words(), tree.parse_query(purge.filters.q)
        conditions += (search.may_hold(phrase.tokens) for phrase in phrases)
        test = lambda text, _: words.match(text.folded)  # noqa: E731
    has_text = purge.filters.q or purge.filters.query
    plain, json = (names.split() if has_text else [] for names in (fields.plain, fields.json))
    columns = [_row_columns(fields), *(f"[{', '.join(names)}]" for names in (plain, json))]
    sql = f"""select {", ".join(columns + search.answers)} from {fields.source}
        where {" and ".join(conditions)}"""
    for row, plain_texts, json_texts, *answers in store.stream(sql, **search.bind.values):
        if test(Text(*plain_texts, *map(unescape, json_texts)), tuple(answers)):
            yield Row(*row)


def _row_columns(fields: _Fields) -> str:
    ended_at = fields.table.fields[fields.time]
    sample = f"leftUTF8({fields.error}, {SAMPLE_LENGTH})"
    return f"(file, seq, instance, queue, id, created_at, {ended_at}, error_group, {sample})"


class _Search:
    """Divides a query between ClickHouse and Python."""

    def __init__(self, fields: _Fields) -> None:
        self._fields = fields
        self.bind = Bound()
        self.answers: list[str] = []  # The SQL of the terms that ClickHouse decides.

    def sql(self, query: Query) -> str:
        return compile_query(query, self._fields.table, bind=self.bind).sql

    def proposal(self, query: Query) -> str:
        """A condition that every match meets."""
        match query:
            case AllOf(terms) | AnyOf(terms) if terms:
                word = " and " if isinstance(query, AllOf) else " or "
                return f"({word.join(map(self.proposal, terms))})"
            case Not():
                return "true"
            case tree.Words("any", phrase):
                return self.may_hold(phrase.tokens)
            case WholeValue("any", value):
                return self.may_hold(tuple(tokens(value)))
        return self.sql(query)

    def may_hold(self, words: tuple[str, ...]) -> str:
        stored = f"concat({', '.join(f'{self._fields.plain} {self._fields.json}'.split())})"
        found = " and ".join(f"position(lower({stored}), {self.bind(word)})" for word in words)
        # Only folding, which is Python's, can tell what such text reads as.
        is_unknown = rf"length({stored}) != lengthUTF8({stored}) or position({stored}, '\\u')"
        return f"({found or 'false'} or {is_unknown})"

    def test(self, query: Query) -> _Test:
        match query:
            case AllOf(terms) | AnyOf(terms):
                tests = list(map(self.test, terms))
                combine = all if isinstance(query, AllOf) else any
                return lambda *row: combine(test(*row) for test in tests)
            case Not(term):
                negated = self.test(term)
                return lambda *row: not negated(*row)
            case tree.Words("any") | WholeValue("any"):
                holds = text_test(query)
                return lambda text, _: holds(text)
        place = len(self.answers)
        self.answers.append(self.sql(query))
        return lambda _, answers: bool(answers[place])


def _attempts_of(store: ClickHouse, jobs: Sequence[Row | Life]) -> Iterator[Row]:
    for some in in_parameters(jobs):
        lives: dict[tuple[str, str, str], list[Row | Life]] = {}
        for job in some:
            lives.setdefault((job.instance, job.queue, job.id), []).append(job)
        sql = f"select {_row_columns(_ATTEMPTS)} from attempts"
        sql += " where CRC32(id) in {ids:Array(UInt32)}"
        for (values,) in store.stream(sql, ids=[crc32(job.id.encode()) for job in some]):
            attempt = Row(*values)
            if any(
                attempt.created_at == job.created_at
                or job.created_at <= attempt.ended_at <= job.ended_at < LAST_MS
                for job in lives.get((attempt.instance, attempt.queue, attempt.id), ())
            ):
                yield attempt
