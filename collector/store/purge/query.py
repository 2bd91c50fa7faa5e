"""Finding what `purge --query` erases: the rows of every table, and the summaries that quote them.

Plain words and whole values are looked for in every field, also in those that no index covers.
"""

import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

from collector.core.errors import UsageError
from collector.query import tree
from collector.query.filters import Filters
from collector.query.parser import parse, whole_value
from collector.query.text import fold, tokens
from collector.query.tree import AllOf, AnyOf, AtPath, Not, OneOf, Query, WholeValue
from collector.redaction.privacy import MARK
from collector.store.purge.scan import Matches, Words, other_rows
from collector.store.search.row_tests import Text, text_test
from collector.store.search.search import NO_LIMIT, matches
from collector.store.search.searched_tables import ATTEMPTS, JOBS, UNFINISHED, SearchedTable, Source

_PAGE = 1000
_OF_ANY_JOB = (
    *map(Source, ("parent_id", "root_id", "worker", "scheduler_id")),
    *(Source(name, "json") for name in ("opts", "stacktrace", "runs", "progress")),
)
_UNSEARCHED = {
    JOBS.name: (*_OF_ANY_JOB, Source("result", "json")),
    UNFINISHED.name: (*_OF_ANY_JOB, Source("kept_id")),
    ATTEMPTS.name: (Source("worker"), Source("stack")),
}


class QueryWords(Words):
    """A query as a test on a summary, which has text and no fields.

    A summary must go if its text alone matches, or if it holds a whole value, such as an e-mail
    address, that the query asks for. A bare 42 in a summary may be anyone's, so that stays.
    """

    def __init__(self, query: str) -> None:
        super().__init__(None, substring=False)
        self._query = parse(query)
        if not tree.is_positive(self._query):
            raise UsageError(
                f"--query {query!r} does not say what the jobs to erase have, so it could erase "
                "almost all. Give a term that is not negated, such as data.customer.id:42."
            )
        values = map(_whole_value, tree.positive_terms(self._query))
        self._value_tests = [text_test(value) for value in values if value]

    def match(self, text: bytes) -> bool:
        summary = Text(*text.decode().split("¶"))
        return _holds(self._query, summary) or any(test(summary) for test in self._value_tests)


def _whole_value(term: Query) -> WholeValue | None:
    """Folded, as a summary is."""
    if isinstance(term, WholeValue) or (isinstance(term, AtPath) and term.operator == "exact"):
        return whole_value("any", fold(term.value))
    return None


def _holds(query: Query, summary: Text) -> bool:
    match query:
        case AllOf(terms):
            return all(_holds(term, summary) for term in terms)
        case AnyOf(terms):
            return any(_holds(term, summary) for term in terms)
        case Not(term):
            return not _holds(term, summary)
        case tree.Words() | WholeValue():
            return text_test(query)(summary)
        case OneOf("name" | "scheduler_id", (str(name),)):
            return fold(name).lower().strip() in (field.strip() for field in summary.fields)
    return False


def find(db: sqlite3.Connection, filters: Filters, on_read: Callable[[int], None]) -> Matches:
    query = parse(filters.query or "")
    rest = replace(filters, query=None)
    found = Matches()
    finishes = matches(db, JOBS, tree.from_filters(rest), NO_LIMIT)
    while page := list(islice(finishes, _PAGE)):
        found.seqs += _among(db, JOBS, query, page)
        on_read(len(page))
    unfinished, attempts = other_rows(db, rest, Words(None, substring=False))
    found.unfinished = list(_among(db, UNFINISHED, query, unfinished))
    found.attempts = list(_among(db, ATTEMPTS, query, attempts))
    searched = matches(db, JOBS, query, NO_LIMIT, among=found.seqs)
    found.unsearchable = len(found.seqs) - sum(1 for _ in searched)
    found.with_cut_payload = len(_cut_with_the_values(db, query, rest) - set(found.seqs))
    return found


def _among(
    db: sqlite3.Connection, table: SearchedTable, query: Query, keys: list[int]
) -> Iterator[int]:
    texts = {**table.texts, "any": table.texts["any"] + _UNSEARCHED[table.name]}
    texts = {field: tuple(map(_whole, sources)) for field, sources in texts.items()}
    every_field = replace(table, texts=texts, has_indexed_texts=False, is_indexed_by_job=False)
    # Negated twice, a query is tested on these rows alone and no index is asked for others.
    return matches(db, every_field, Not(Not(query)), NO_LIMIT, among=keys)


def _whole(source: Source) -> Source:
    return source._replace(kind="whole_json") if source.kind == "json" else source


def _cut_with_the_values(db: sqlite3.Connection, query: Query, rest: Filters) -> set[int]:
    """A payload that was cut is stored as text, which has no paths."""
    paths = (term for term in tree.positive_terms(query) if isinstance(term, AtPath))
    words = [tuple(tokens(f"{path.keys[-1]} {path.value}")) for path in paths]
    phrases = tuple(tree.Words("any", tree.Phrase(each, is_prefix=False)) for each in words if each)
    if not phrases:
        return set()
    is_cut = AnyOf(tuple(AtPath(root, (MARK,), "exact", "cut") for root in ("data", "result")))
    wanted = AllOf((tree.from_filters(rest), AnyOf(phrases), is_cut))
    return set(matches(db, JOBS, wanted, NO_LIMIT))
