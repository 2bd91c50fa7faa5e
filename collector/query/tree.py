"""The query tree: what a search asks for, in terms that no store is tied to.

search.py builds it, and each store has one compiler for it.
Nothing that a user types is ever syntax of the store.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeVar

from collector.model.keys import LAST_MS, first_seq
from collector.query.omissions import HEAD
from collector.query.payloads import shortest
from collector.query.text import tokens

T = TypeVar("T")

_FRACTION = re.compile(r"-?[0-9]+\.[0-9]*(?:[eE][-+]?[0-9]*)?")
_TOKEN_BYTE = rb"0-9a-z\x80-\xff"
# The field of the filter `instance`, which a single file ignores. It refuses the term `instance:`.
CHOSEN_INSTANCE = "chosen_instance"

TextField = Literal["any", "error", "stack", "log", "result"]
Value = str | int | float | None
# `prefix` heeds case, and `like` and `glob` have SQLite's patterns. columns.py has the rest.
Operator = Literal["exact", "prefix", "gt", "gte", "lt", "lte", "like", "glob", "isnull"]
SIGNS = {"exact": "=", "gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
PathOperator = Literal["exact", "startswith", "notnull", "gt", "gte", "lt", "lte"]


@dataclass(frozen=True)
class Phrase:
    """The row's text holds these tokens in a row, as `cus_1317` or a quoted phrase gives them."""

    tokens: tuple[str, ...]
    # The last token may be the start of a longer one: `inv` finds `invoice`.
    is_prefix: bool

    def pattern(self) -> re.Pattern[bytes]:
        """The same test as a regular expression, for folded text in lower case."""
        first, *rest = (re.escape(token.encode()) for token in self.tokens)
        # The look-behind comes second, so that the engine can skip ahead to the literal.
        source = first + b"(?<![%s]%s)" % (_TOKEN_BYTE, first)
        source += b"".join(b"[^%s]+%s" % (_TOKEN_BYTE, token) for token in rest)
        return re.compile(source if self.is_prefix else source + b"(?![%s])" % _TOKEN_BYTE)


@dataclass(frozen=True)
class OneOf:
    """The field has exactly one of these values."""

    field: str
    values: tuple[Value, ...]


@dataclass(frozen=True)
class Compare:
    """The field compares so with the value."""

    field: str
    operator: Operator
    value: Value = None


@dataclass(frozen=True)
class Words:
    """The field holds the phrase. `any` is where plain words are looked for."""

    field: TextField
    phrase: Phrase


@dataclass(frozen=True)
class WholeValue:
    """The field holds this value in any case, and not merely as part of a longer one."""

    field: TextField
    value: str  # In lower case.
    kind: Literal["email", "uuid", "hex"]

    @property
    def phrase(self) -> Phrase:
        return Phrase(tuple(tokens(self.value)), is_prefix=False)


@dataclass(frozen=True)
class AtPath:
    """A value at this path of `data` or `result` compares so. An array stands for its elements."""

    root: str
    keys: tuple[str, ...]
    operator: PathOperator
    value: str
    is_text: bool = False

    def number(self) -> str:
        """The text of an equal number. 19.90 is 19.9, but the version "1.10" is not 1.1."""
        return self.value if self.is_text else shortest(self.value)


@dataclass(frozen=True)
class AllOf:
    """Every term matches. Without terms, that is true of every row."""

    terms: tuple["Query", ...] = ()


@dataclass(frozen=True)
class AnyOf:
    """At least one term matches. Without terms, that is true of no row."""

    terms: tuple["Query", ...] = ()


@dataclass(frozen=True)
class Not:
    """The term does not match, which includes a row whose value is unknown."""

    term: "Query"


Condition = OneOf | Compare
Term = Condition | Words | WholeValue | AtPath
Query = Term | AllOf | AnyOf | Not
EVERY_ROW, NO_ROW = AllOf(), AnyOf()


def all_of(terms: Iterable[Query]) -> Query:
    return _joined(AllOf, terms, deciding=NO_ROW)


def any_of(terms: Iterable[Query]) -> Query:
    return _joined(AnyOf, terms, deciding=EVERY_ROW)


def _joined(join: type[AllOf | AnyOf], given: Iterable[Query], deciding: Query) -> Query:
    """In its simplest form, so that two queries which say the same are often equal."""
    flat = (inner for term in given for inner in (term.terms if type(term) is join else [term]))
    terms = tuple(dict.fromkeys(flat))
    return deciding if deciding in terms else terms[0] if len(terms) == 1 else join(terms)


def negated(query: Query) -> Query:
    if query in (EVERY_ROW, NO_ROW):
        return NO_ROW if query == EVERY_ROW else EVERY_ROW
    return query.term if isinstance(query, Not) else Not(query)


def predicate(
    query: Query, of_term: Callable[[Term], Callable[[T], object]]
) -> Callable[[T], object]:
    """A test for the whole query, made of one for each single term."""
    if isinstance(query, Not):
        test = predicate(query.term, of_term)
        return lambda row: not test(row)
    if isinstance(query, AllOf | AnyOf):
        tests = [predicate(term, of_term) for term in query.terms]
        combine = all if isinstance(query, AllOf) else any
        return tests[0] if len(tests) == 1 else lambda row: combine(test(row) for test in tests)
    return of_term(query)


def parts(query: Query) -> Iterator[Query]:
    """The query and all that is in it."""
    yield query
    if isinstance(query, AllOf | AnyOf | Not):
        for term in (query.term,) if isinstance(query, Not) else query.terms:
            yield from parts(term)


def positive_terms(query: Query) -> Iterator[Query]:
    """The single terms that are not negated."""
    if isinstance(query, AllOf | AnyOf):
        for term in query.terms:
            yield from positive_terms(term)
    elif not isinstance(query, Not):
        yield query


def named_values(query: Query, field: str) -> Iterator[str]:
    """The exact values that a query asks of a field, or rules out."""
    for part in parts(query):
        if isinstance(part, OneOf) and part.field == field:
            yield from map(str, part.values)


def all_terms(query: Query) -> Iterator[Query]:
    """The terms that must each match."""
    if isinstance(query, AllOf):
        for term in query.terms:
            yield from all_terms(term)
    else:
        yield query


def is_positive(query: Query) -> bool:
    """Whether every match must have something that the query names. `-a` and `a OR -b` are not."""
    if isinstance(query, AllOf | AnyOf):
        combine = any if isinstance(query, AllOf) else all
        return query != NO_ROW and combine(map(is_positive, query.terms))
    return not isinstance(query, Not)


def key_range(query: Query, time_field: str | None) -> tuple[int, int]:
    """The first `seq` that may match, and the first beyond those. Keys are made from a time."""
    low, high = 0, first_seq(LAST_MS)
    for term in all_terms(query):
        match term:
            case Compare(field, "gte", int(time_ms)) if field == time_field:
                low = max(low, first_seq(time_ms))
            case Compare(field, "lt", int(time_ms)) if field == time_field:
                high = min(high, first_seq(time_ms))
            case Compare("seq", "lt", int(seq)):
                high = min(high, seq)
    return low, high


def key_phrase(term: AtPath) -> Phrase | None:
    """Words that an index holds for every row which matches, if there are any."""
    names = [key for key in term.keys if not key.isdigit()]  # Such a key may be an array's index.
    return _start_of(names[-1]) if names else None


def value_phrase(term: AtPath) -> Phrase | None:
    """The same for the value."""
    if term.operator not in ("exact", "startswith"):
        return None
    # The row may write 1.5 as 1.50, and of a long list the index has only the whole parts.
    if _FRACTION.fullmatch(term.value):
        return _start_of(term.value.partition(".")[0])
    return _start_of(term.value, is_prefix=term.operator == "startswith")


def _start_of(string: str, *, is_prefix: bool = False) -> Phrase | None:
    """Only the head of a long string is sure to be indexed, and JSON in a string is decoded."""
    words = () if string.startswith(("{", "[")) else tuple(tokens(string[:HEAD]))
    return Phrase(words, is_prefix or len(string) > HEAD) if words else None
