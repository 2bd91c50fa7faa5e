"""Parsing the `query` language into the query tree. docs/query.md describes the language."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import Any, NoReturn

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from collector.core.clock import UNITS
from collector.model.record import COMPLETED, FAILED, STATES, storable
from collector.query.columns import is_filled
from collector.query.filters import MAX_QUERY_LENGTH, STATUSES, FilterError
from collector.query.payloads import shortest
from collector.query.text import visible
from collector.query.tree import (
    NO_ROW,
    AllOf,
    AnyOf,
    AtPath,
    Compare,
    Not,
    OneOf,
    Query,
    TextField,
    all_of,
    any_of,
)
from collector.query.words import CURLY_QUOTED, Word, otel_trace_id, plain_terms, text_term

MAX_TERMS = 200
MAX_NESTING = 8

EXACT_FIELDS = {
    **{name: name for name in ("queue", "name", "id", "worker")},
    **{"scheduler": "scheduler_id", "trace": "trace_id"},
}
TEXT_FIELDS: dict[str, TextField] = {
    "error": "error",
    "stack": "stack",
    "log": "log",
    "result": "result",
}
NUMBER_FIELDS = {
    "duration": "duration_ms",
    "wait": "wait_ms",
    "attempts": "attempts",
    "size": "size",
}
FIELDS = (*EXACT_FIELDS, "state", *TEXT_FIELDS, *NUMBER_FIELDS, "is")
FLEET_FIELDS = (*FIELDS, "instance")
PROPERTIES: dict[str, Query] = {
    "recovered": AllOf((OneOf("state", (COMPLETED,)), OneOf("errored", (True,)))),
    "stalled": OneOf("stalled", (True,)),
    "uncertain": Compare("unknown_runs", "gt", 0),
    "unresolved": AllOf(
        (OneOf("state", (FAILED,)), Compare("resolved_at", "isnull"), OneOf("ran_again", (False,)))
    ),
}

_STRING = r'"(?:[^"\\]|\\[\s\S])*"'
_KEY = rf'\.({_STRING}|[^\s.:"“”()]+)'
# A bracket that opens and closes within a word is part of it, as in `send(job)`.
_BARE = r'[^\s()"“”](?:[^\s()"“”]|\([^\s()"“”]*\))*'
_GRAMMAR = rf"""
start: either?
either: all (_OR all)*
all: term (_AND? term)*
?term: atom | MINUS atom -> negation
?atom: OPEN either? CLOSE -> group
     | FIELD (VALUE | QUOTED) -> field
     | (WORD | QUOTED) -> text

_OR.2: /OR(?![^\s("“])/
_AND.2: /AND(?![^\s("“])/
MINUS.2: /(?<![^\s(])-(?=[^\s)-])/
FIELD.2: /(?:{"|".join(FLEET_FIELDS)}|(?:data|result)(?:{_KEY})+):(?=[^\s)])/
QUOTED.2: /(?:{_STRING}|{CURLY_QUOTED})\*?/
WORD: /{_BARE}/
VALUE: /{_BARE}/
OPEN: "("
CLOSE: ")"
%ignore /\s+/
"""
_PARSER = Lark(_GRAMMAR, parser="lalr")

_JSON_ESCAPES = re.compile(r'(?:\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})+')
_OPERATORS: dict[str, Any] = {">": "gt", ">=": "gte", "<": "lt", "<=": "lte", "": "exact"}
_AMOUNT = re.compile(r"([0-9]{1,10}(?:\.[0-9]{1,3})?)([a-z]*)")
_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_CONTEXT = 20


class QueryError(FilterError):
    """A query that cannot be read. `position` counts the characters before the fault."""

    def __init__(self, text: str, position: int, problem: str) -> None:
        place = repr(text[position : position + _CONTEXT]) if text[position:] else "its end"
        super().__init__(f"query cannot be read at character {position + 1} ({place}): {problem}")
        self.position = position


class _Fault(Exception):
    """The position and the problem, from code that does not have the whole text."""


@lru_cache(maxsize=32)  # A page asks for the same query several times.
def parse(text: str) -> Query:
    """The query's tree. One of punctuation alone matches nothing."""
    text = visible(text)
    try:
        return _query(syntax(text)) or NO_ROW
    except _Fault as fault:
        raise QueryError(text, *fault.args) from None


def syntax(text: str) -> Tree[Token]:
    """The query as it was typed, with the position of each token."""
    if len(text) > MAX_QUERY_LENGTH:
        raise QueryError(text, MAX_QUERY_LENGTH, f"keep it to {MAX_QUERY_LENGTH} characters.")
    parser = _PARSER.parse_interactive(storable(text))
    opened: list[Token] = []
    terms = 0
    try:
        for token in parser.iter_parse():
            terms += token.type in ("WORD", "VALUE", "QUOTED")
            if token.type == "OPEN":
                opened.append(token)
            elif token.type == "CLOSE":
                del opened[-1:]
            if terms > MAX_TERMS:
                raise QueryError(text, start(token), f"keep it to {MAX_TERMS} terms.")
            if len(opened) > MAX_NESTING:
                raise QueryError(text, start(token), f"nest brackets up to {MAX_NESTING} deep.")
        tree: Tree[Token] = parser.feed_eof()  # type: ignore[no-untyped-call]
    except UnexpectedInput as error:
        raise QueryError(text, *_explain(text, error, opened)) from None
    return tree


def start(token: Token) -> int:
    return token.start_pos or 0


def _explain(text: str, error: UnexpectedInput, opened: list[Token]) -> tuple[int, str]:
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        if opened:
            return start(opened[-1]), "this bracket is never closed. Close it, or remove it."
        return len(text), "a term must follow. To search for OR or AND, write it in lower case."
    position = error.pos_in_stream or 0
    if text[position] in '"“”':
        return position, "this quotation mark is never closed. Close it, or remove it."
    if text[position] == "(":
        return position, "a field takes one value. Write `name:a OR name:b`, or quote the value."
    return position, "a term must stand here. Add one, or put this text in quotation marks."


def _query(node: Tree[Token]) -> Query | None:
    """None stands for punctuation alone, which is ignored as it is in `q`."""
    if node.data == "field":
        return _field(*_tokens(node))
    children = [node] if node.data == "text" else [c for c in node.children if isinstance(c, Tree)]
    parts: list[Query | None] = []
    for are_words, run in groupby(children, lambda child: child.data == "text"):
        if are_words:
            parts += plain_terms([_word(*_tokens(text)) for text in run])
        else:
            parts += map(_query, run)
    if not (terms := [part for part in parts if part]):
        return None
    if node.data == "negation":
        return Not(terms[0])
    return any_of(_merged(terms)) if node.data == "either" else all_of(terms)


def _merged(alternatives: list[Query]) -> Iterable[Query]:
    """`id:1 OR id:2` is one list of values, which a store looks up at once."""
    merged: dict[object, Query] = {}
    for term in alternatives:
        if isinstance(term, OneOf) and isinstance(earlier := merged.get(term.field), OneOf):
            term = OneOf(term.field, earlier.values + term.values)
        merged[term.field if isinstance(term, OneOf) else term] = term
    return merged.values()


def _tokens(node: Tree[Token]) -> Iterator[Token]:
    return (child for child in node.children if isinstance(child, Token))


def _fail(token: Token, problem: str) -> NoReturn:
    raise _Fault(start(token), problem)


def _word(token: Token) -> Word:
    text, is_quoted = token.removesuffix("*"), token.type == "QUOTED"
    return Word(text[1:-1] if is_quoted else text, is_quoted, token.endswith("*"))


def literal(token: Token) -> tuple[str, bool]:
    """The text, with JSON's escapes decoded if it is quoted, and whether a `*` follows it."""
    text, _, is_prefix = _word(token)
    return _decode(text) if token.startswith('"') else text, is_prefix


def _decode(text: str) -> str:
    return storable(_JSON_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text))


def _field(field: Token, token: Token) -> Query:
    name = field.removesuffix(":")
    if name in TEXT_FIELDS:
        term = text_term(TEXT_FIELDS[name], _word(token))
        return term or _fail(token, f"give {field} a word.")
    if name in NUMBER_FIELDS:
        return _comparison(name, token)
    if name in EXACT_FIELDS:
        return _exact(EXACT_FIELDS[name], *literal(token))
    if name == "instance":
        return _exact(name, *literal(token))
    if name == "state":
        states = {state.lower(): state for state in (*STATES, *STATUSES)}
        return OneOf("state", _choose(field, token, states))
    if name == "is":
        return any_of(_choose(field, token, PROPERTIES))
    return _at_path(name, token)


def _choose(field: Token, token: Token, choices: dict[str, Any]) -> tuple[Any, ...]:
    text, is_prefix = literal(token)
    fits = str.startswith if is_prefix else str.__eq__
    chosen = tuple(value for name, value in choices.items() if fits(name, text.lower()))
    return chosen or _fail(token, f"{field} takes one of {', '.join(choices)}.")


def _exact(field: str, value: str, is_prefix: bool) -> Query:
    if is_prefix:
        return Compare(field, "prefix", value) if value else is_filled(field)
    if field == "trace_id" and (trace := otel_trace_id(value)):
        return AnyOf((OneOf(field, (value, trace)), OneOf("otel_trace_id", (trace,))))
    return OneOf(field, (value,))


# The units of the number fields that are no times, and an example of each.
_AMOUNTS: dict[str, tuple[dict[str, int], str]] = {
    "attempts": ({"": 1}, "2"),
    "size": ({"": 1, "kb": 10**3, "mb": 10**6}, "20kb, in bytes, kb or mb"),
}


def _comparison(name: str, token: Token) -> Query:
    sign, rest = _sign(literal(token)[0].lower() + "*" * token.endswith("*"))
    amount = _AMOUNT.fullmatch(rest)
    units, example = _AMOUNTS.get(name, ({"": 1} | UNITS, "5s, in ms, s, m, h or d"))
    if not amount or amount[2] not in units:
        _fail(token, f"{name}: takes an amount, as in {name}:>{example}.")
    value = round(float(amount[1]) * units[amount[2]], 3)
    # The values are whole numbers, and the index of durations answers "at least".
    if sign == ">":
        return Compare(NUMBER_FIELDS[name], "gte", math.floor(value) + 1)
    if sign == ">=":
        return Compare(NUMBER_FIELDS[name], "gte", math.ceil(value))
    return Compare(NUMBER_FIELDS[name], _OPERATORS[sign], value)


def _sign(text: str) -> tuple[str, str]:
    sign = next(sign for sign in (">=", "<=", ">", "<", "") if text.startswith(sign))
    return sign, text[len(sign) :]


def _at_path(name: str, token: Token) -> AtPath:
    root = "data" if name.startswith("data") else "result"
    keys = tuple(_decode(key[1:-1]) if key[0] == '"' else key for key in re.findall(_KEY, name))
    sign, number = _sign(token)
    if sign:
        if not _NUMBER.fullmatch(number):
            _fail(token, f"{sign} takes a number. To search for this text, quote it.")
        return AtPath(root, keys, _OPERATORS[sign], number)
    value, is_prefix = literal(token)
    if is_prefix:
        return AtPath(root, keys, "startswith" if value else "notnull", value)
    return AtPath(root, keys, "exact", value, token.type == "QUOTED" and shortest(value) != value)
