"""What the index must hold for a row that matches a query, so that few rows need testing.

The answer is a tree of phrases over the index's own tokens: words, tags and more_words. It may
admit rows that do not match, and never leaves out one that does. None admits every row.
"""

import re
import sqlite3
from collections.abc import Iterable
from typing import assert_never

from collector.query.omissions import HEAD
from collector.query.text import tokens
from collector.query.tree import (
    AllOf,
    AnyOf,
    AtPath,
    Compare,
    Not,
    Nothing,
    OneOf,
    Phrase,
    Query,
    StartsWith,
    WholeValue,
    Words,
)
from collector.store.search.searched_tables import SearchedTable
from collector.store.write import more_words

_MOST_TRACES = 200
_FRACTION = re.compile(r"-?[0-9]+\.[0-9]*(?:[eE][-+]?[0-9]*)?")


class Narrowing:
    """With `format_1_to`, for the rows up to that key, some of which have no more_words."""

    def __init__(
        self, db: sqlite3.Connection, table: SearchedTable, format_1_to: int | None = None
    ) -> None:
        self._db = db
        self._table = table
        self._format_1_to = format_1_to
        # Whether an answer has relied on something that rows of format 1 lack.
        self.needs_format_2 = False

    def of(self, query: Query) -> Query | None:
        match query:
            case AllOf(terms):
                return _all(map(self.of, terms))
            case AnyOf(terms):
                return _any(map(self.of, terms))
            case Not():
                return None
            case Nothing():
                return AnyOf(())
            case Phrase():
                return query
            case Words(field, phrase):
                return self._text(field, phrase)
            case WholeValue(field, value):
                return self._text(field, _phrase(value))
            case AtPath("result"):
                return self._new(_among_more_words(key_phrase(query), value_phrase(query)))
            case AtPath():
                return self._payload(query)
            case OneOf() | Compare():
                return self._condition(query)
            case StartsWith("id", text):
                return _phrase(text, is_prefix=True)
            case StartsWith(field, text):
                return self._condition(OneOf(field, (text,)), is_prefix=True)
            case _:
                assert_never(query)

    def _new(self, narrowing: Query | None) -> Query | None:
        """For what only the index entries of format 2 tell."""
        self.needs_format_2 = True
        return narrowing if self._format_1_to is None else None

    def _text(self, field: str, phrase: Phrase | None) -> Query | None:
        if field == "stack":
            return self._new(Phrase((more_words.SIGN + more_words.HAS_STACK,), is_prefix=False))
        more = _among_more_words(phrase)
        if field == "result":
            return self._new(more)
        # A row of format 1 has neither logs nor earlier errors.
        return more if field == "log" else _any([phrase, more])

    def _payload(self, term: AtPath) -> Query | None:
        key, value = key_phrase(term), value_phrase(term)
        apart = _all([key, value])
        is_adjacent = key and value and more_words.PLAIN_KEY.fullmatch(term.keys[-1])
        if not (key and value and is_adjacent):
            return apart
        # A short value such as 42 is in many rows, but in few does it directly follow its key.
        mark = Phrase((more_words.SIGN + more_words.array_mark(term.keys[-1]),), is_prefix=False)
        adjacent = Phrase(key.tokens + value.tokens, value.is_prefix)
        return self._new(AnyOf((adjacent, AllOf((mark, value))))) or apart

    def _condition(self, term: OneOf | Compare, *, is_prefix: bool = False) -> Query | None:
        if isinstance(term, OneOf) and term.field in ("id", "otel_trace"):
            words = _any(_phrase(str(value)) for value in term.values)
            return words if term.field == "id" else self._new(words) or self._old_traces(term)
        if letter := self._table.later_tags.get(term.field):
            if not (isinstance(term, OneOf) and all(term.values)):
                return None
            names = [letter + str(value).encode().hex() for value in term.values]
            return self._new(_any_tag(names, is_prefix))
        tagger = self._table.taggers.get(term.field)
        tags = tagger(term) if tagger and term.field != "error_group" else None
        return _any_tag(tags.names, is_prefix) if tags and not tags.is_negated else None

    def _old_traces(self, term: OneOf) -> Query | None:
        """Format 1 has the trace only in the options, which SQLite reads far faster than Python."""
        sql = """
        select distinct hex(trace_id) from job_details cross join jobs using (seq)
        where seq <= ? and instr(opts, ?) limit ?
        """
        names = [
            f"t{trace.lower()}"
            for value in term.values
            for (trace,) in self._db.execute(sql, (self._format_1_to, value, _MOST_TRACES))
        ]
        words = (_phrase(str(value)) for value in term.values)
        return _any([_any_tag(names, False), *words]) if len(names) < _MOST_TRACES else None


def _phrase(text: str, *, is_prefix: bool = False) -> Phrase | None:
    words = tuple(tokens(text))
    return Phrase(words, is_prefix) if words else None


def key_phrase(term: AtPath) -> Phrase | None:
    names = [key for key in term.keys if not key.isdigit()]  # Such a key may be an array's index.
    return _start_of(names[-1]) if names and _is_indexed_as_it_is(names[-1]) else None


def value_phrase(term: AtPath) -> Phrase | None:
    if term.operator not in ("exact", "startswith") or not _is_indexed_as_it_is(term.value):
        return None
    # The row may write 1.5 as 1.50, and of a long list the index has only the whole parts.
    if _FRACTION.fullmatch(term.value):
        return _phrase(term.value.partition(".")[0])
    return _start_of(term.value, is_prefix=term.operator == "startswith")


def _start_of(string: str, *, is_prefix: bool = False) -> Phrase | None:
    """Only the head of a long string is sure to be indexed."""
    return _phrase(string[:HEAD], is_prefix=is_prefix or len(string) > HEAD)


def _is_indexed_as_it_is(text: str) -> bool:
    """A string that holds JSON has its own escapes decoded before it is indexed."""
    return not text.startswith(("{", "["))


def _among_more_words(*phrases: Phrase | None) -> Query | None:
    """Those words are indexed in no order."""
    return _all(
        Phrase((more_words.SIGN + word,), phrase.is_prefix and place == len(phrase.tokens))
        for phrase in filter(None, phrases)
        for place, word in enumerate(phrase.tokens, 1)
    )


def _any_tag(names: Iterable[str], is_prefix: bool) -> Query:
    return AnyOf(tuple(Phrase((f"§{name}",), is_prefix) for name in names))


def _all(parts: Iterable[Query | None]) -> Query | None:
    known = tuple(dict.fromkeys(filter(None, parts)))
    return AllOf(known) if known[1:] else known[0] if known else None


def _any(parts: Iterable[Query | None]) -> Query | None:
    given = list(parts)
    return None if None in given else AnyOf(tuple(filter(None, given)))
