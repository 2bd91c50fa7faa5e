"""Writing and rewording queries, for the search box and for links."""

import json
import re
from collections.abc import Iterator, Sequence

from lark import Token, Tree

from collector.query.parser import EXACT_FIELDS, QueryError, literal, parse, start, syntax
from collector.query.payloads import shortest
from collector.query.text import INVISIBLE, tokens, visible
from collector.query.tree import AtPath, WholeValue, positive_terms

_BARE_KEY = re.compile(r"[\w$@-]+")
_BARE_VALUE = re.compile(r"[\w$@.,:/+=#%&~-]+")


def path(root: str, keys: Sequence[str | int]) -> str:
    """The field for a place in `data` or `result`. Leave out an index to mean any element."""
    return ".".join([root, *(_written(str(key), _BARE_KEY) for key in keys)])


def term(field: str, value: str | float | bool | None, *, exclude: bool = False) -> str:
    """The term for exactly this value of a field such as `queue`, or of a `path`."""
    text = value if isinstance(value, str) else json.dumps(value)
    return f"{'-' * exclude}{field}:{_written(text, _BARE_VALUE)}"


def narrowed(query: str | None, further: str) -> str:
    """A query that also requires a further term. OR binds loosely, so it may need brackets."""
    if not (query := visible(query or "").strip()):
        return further
    has_or = any(len(part.children) > 1 for part in syntax(query).children if type(part) is Tree)
    return f"({query}) {further}" if has_or else f"{query} {further}"


def _written(text: str, bare: re.Pattern[str]) -> str:
    if bare.fullmatch(text) and shortest(text) == text:
        return text
    quoted = json.dumps(text, ensure_ascii=False)
    return INVISIBLE.sub(lambda mark: json.dumps(mark[0])[1:-1], quoted)


def bare_id(query: str) -> str | None:
    """The job id that this query may be: it is one word or quoted text, with no field."""
    query = visible(query)
    try:
        terms = list(_terms(syntax(query)))
    except QueryError:
        return None
    if len(terms) != 1 or terms[0].data != "text" or _value(terms[0]) != query.strip():
        return None
    id, is_prefix = literal(_value(terms[0]))
    return None if is_prefix else id or None


def looser(query: str) -> str | None:
    """The query with words or prefixes in place of its exact values, or None if it has none."""
    loosened = query = visible(query)
    for node in reversed(list(_terms(syntax(query)))):
        first, value = node.children[0], _value(node)
        if isinstance(first, Token) and (text := _loosened(node, value)):
            loosened = loosened[: start(first)] + text + loosened[start(value) + len(value) :]
    try:
        return loosened if parse(loosened) != parse(query) else None
    except QueryError:
        return None


def _loosened(node: Tree[Token], value: Token) -> str | None:
    field = "" if node.data == "text" else str(node.children[0])
    text, is_prefix = literal(value)
    if is_prefix or not tokens(text):
        return None
    exact = parse(field + value)
    if isinstance(exact, AtPath) and exact.operator != "exact":
        return None
    if isinstance(exact, AtPath) or field in ("id:", "trace:"):
        return f"{json.dumps(' '.join(text.split()), ensure_ascii=False)}*"
    is_whole = any(isinstance(part, WholeValue) for part in positive_terms(exact))
    return f"{field}{value}*" if is_whole or field[:-1] in EXACT_FIELDS else None


def _terms(node: Tree[Token]) -> Iterator[Tree[Token]]:
    """In their order, without those that are negated: loosening one of those would find less."""
    if node.data in ("text", "field"):
        yield node
    elif node.data != "negation":
        for child in node.children:
            if isinstance(child, Tree):
                yield from _terms(child)


def _value(node: Tree[Token]) -> Token:
    token = node.children[-1]
    assert isinstance(token, Token)
    return token
