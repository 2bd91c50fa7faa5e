"""Which rows and quotes a purge erases. A store only reads them out; this decides for both.

Words are tested here, on the values that users wrote, also in fields that no index covers. Every
other term means what it does in a search, so the store's own search answers it.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, Protocol, TypeVar

from collector.core.errors import UsageError
from collector.query import tree, user_text
from collector.query.filters import Filters
from collector.query.matching import Text, text_test
from collector.query.search import from_filters
from collector.query.text import fold, unescape
from collector.query.tree import AllOf, AnyOf, AtPath, Not, OneOf, Query, WholeValue, Words
from collector.query.words import whole_value

K = TypeVar("K", bound=Hashable)
Key = TypeVar("Key", bound=Hashable, covariant=True)

PURGED = "(purged)"
# An open job is still going on, so it is in no range of time that has an end.
_TIME_FIELDS = {"jobs": "finished_at", "unfinished": "open_until", "attempts": "ended_at"}
_PLACEHOLDERS = re.compile(r"<[a-z]+>|\(purged\)|^__other__$")


class Rows(Protocol[Key]):
    """One table of a store."""

    def keys(self, query: Query) -> Iterable[Key]:
        """The rows that a search finds."""

    def texts(self, query: Query, words: Query) -> Iterable[tuple[Key, Sequence[str]]]:
        """Those rows with their `user_text.COLUMNS`. One that lacks `words` may be left out."""


@dataclass
class Chosen(Generic[K]):
    keys: list[K] = field(default_factory=list)
    # Rows that stay, though they have the words inside longer ones, or outside their values.
    near_misses: int = 0


class Erasure:
    def __init__(self, filters: Filters, substring: bool = False) -> None:
        self.filters = filters
        self.has_words = filters.q is not None or filters.query is not None
        self.query = from_filters(Filters(q=filters.q, query=filters.query))
        if filters.q is not None and not tree.is_positive(self.query):
            raise UsageError(f"{filters.q!r} has no letter or digit to look for. Give a word.")
        if self.has_words and not tree.is_positive(self.query):
            raise UsageError(
                f"--query {filters.query!r} does not say what the jobs to erase have, so it could "
                "erase almost all. Give a term that is not negated, such as data.customer.id:42."
            )
        self._substring = substring
        terms = [term for term in tree.parts(self.query) if isinstance(term, Words | WholeValue)]
        self._tokens: dict[Query, tuple[str, ...]] = {term: term.phrase.tokens for term in terms}
        self._exact = {term: text_test(term) for term in terms}
        self._loose = {term: _anywhere(words) for term, words in self._tokens.items()}
        values = map(_whole_value, tree.positive_terms(self.query) if filters.query else ())
        self._whole_values = [text_test(value) for value in values if value]

    def choose(self, table: str, rows: Rows[K]) -> Chosen[K]:
        filters = self.filters
        of_finishes = (filters.state, filters.errored, filters.stalled, filters.min_duration_ms)
        if table != "jobs" and any(value is not None for value in of_finishes):
            return Chosen()

        def is_for_the_store(term: Query) -> bool:
            # An attempt's row lacks its job's text, which only the store's search looks at.
            if table == "attempts" and isinstance(term, Words | WholeValue):
                return term.field in ("log", "result")
            return not any(part in self._tokens for part in tree.parts(term))

        terms = list(tree.all_terms(self.query))
        others = from_filters(replace(filters, q=None, query=None), _TIME_FIELDS[table])
        scope = AllOf((others, *filter(is_for_the_store, terms)))
        words = AllOf(tuple(term for term in terms if not is_for_the_store(term)))
        if not words.terms:
            return Chosen(list(rows.keys(scope)))
        answers: dict[Query, set[K]] = {
            term: set(rows.keys(AllOf((scope, term))))
            for term in tree.parts(words)
            if (table == "attempts" and isinstance(term, Not))
            or (not isinstance(term, AllOf | AnyOf | Not) and is_for_the_store(term))
        }
        chosen: Chosen[K] = Chosen()
        may_hold = self._sieve(words, answers)
        for key, texts in rows.texts(scope, words):
            if not may_hold(key, _letters(texts)):
                continue
            row = dict(zip(user_text.COLUMNS[table], texts, strict=True))
            known = {term: key in keys for term, keys in answers.items()}
            if self._row_holds(words, row, known, loosely=self._substring):
                chosen.keys.append(key)
            else:
                chosen.near_misses += self._row_holds(words, row, known, loosely=True)
        return chosen

    def _sieve(self, query: Query, answers: dict[Query, set[K]]) -> Callable[[K, str], bool]:
        """Most rows lack the very letters, which is much quicker to see than their values."""
        if isinstance(query, AllOf | AnyOf):
            tests = [self._sieve(term, answers) for term in query.terms]
            combine = all if isinstance(query, AllOf) else any
            return tests[0] if len(tests) == 1 else lambda *row: combine(t(*row) for t in tests)
        if (keys := answers.get(query)) is not None:
            return lambda key, _: key in keys
        words = [word.lower() for word in self._tokens.get(query, ())]
        return lambda _, letters: all(map(letters.__contains__, words))

    def _row_holds(
        self, query: Query, row: dict[str, str], known: dict[Query, bool], *, loosely: bool
    ) -> bool:
        def holds(term: Query) -> bool:
            if isinstance(term, AllOf | AnyOf):
                return (all if isinstance(term, AllOf) else any)(map(holds, term.terms))
            if isinstance(term, Not):
                return known.get(term, True) and not holds(term.term)
            if term in known or not isinstance(term, Words | WholeValue):
                return known[term]
            # Who asks for a stack's words means its frames too.
            everywhere = loosely or term.field == "stack"
            pieces = user_text.pieces(row, term.field)
            text = Text(*(piece.text for piece in pieces if piece.is_value or everywhere))
            return (self._loose if loosely else self._exact)[term](text)

        return holds(query)

    def is_quoted_in(self, *texts: str) -> bool:
        """Whether a summary of jobs, which has text and no fields, has to go.

        It does if its text alone matches, or if it holds a whole value, such as an e-mail address,
        that the query asks for. A bare 42 in a summary may be anyone's, so that stays.
        """
        summary = Text(*(part for text in texts for part in _PLACEHOLDERS.split(text)))

        def test_of(term: Query) -> Callable[[Text], bool]:
            match term:
                case Words() | WholeValue():
                    return (self._loose if self._substring else self._exact)[term]
                case OneOf("name" | "scheduler_id", (str(name),)):
                    return lambda _: name in texts
            return lambda _: False

        is_match = self.has_words and bool(tree.predicate(self.query, test_of)(summary))
        return is_match or any(test(summary) for test in self._whole_values)

    def takes_name(self, queue: str, name: str, *texts: str) -> bool:
        """Whether what a queue keeps under a job's or a scheduler's name has to go."""
        filters = self.filters
        if queue not in (filters.queue or [queue]):
            return False
        return self.is_quoted_in(name, *texts) if self.has_words else name in (filters.name or ())


def _letters(texts: Sequence[str]) -> str:
    whole = " ".join(texts)
    return fold(" ".join(map(unescape, texts)) + whole if "\\u" in whole else whole).lower()


def _anywhere(words: tuple[str, ...]) -> Callable[[Text], bool]:
    """A test for these words in a row, also inside longer ones."""
    pattern = re.compile(rb"[^0-9a-z\x80-\xff]+".join(re.escape(word.encode()) for word in words))
    return lambda text: bool(words and pattern.search(text.folded))


def _whole_value(term: Query) -> WholeValue | None:
    if isinstance(term, WholeValue) or (isinstance(term, AtPath) and term.operator == "exact"):
        return whole_value("any", term.value)
    return None
