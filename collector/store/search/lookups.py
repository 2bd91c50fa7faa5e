"""What to look up in an FTS5 index for a query, so that few rows need testing, or none.

A lookup is a tree of phrases over the index's own tokens: words, tags and more_words.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, assert_never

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
    key_phrase,
    value_phrase,
)
from collector.store.search.searched_tables import OUTCOMES, SearchedTable
from collector.store.write import more_words

MATCH_NOTHING = '"§"'  # No row has this token.


@dataclass(frozen=True)
class Join:
    """NOT has two parts, as in FTS5: the rows of the first that are not among the second."""

    operator: Literal["AND", "OR", "NOT"]
    parts: tuple["Lookup", ...] = ()


Lookup = Phrase | Join
EVERY_ROW, NO_ROW = Join("AND"), Join("OR")


class Bounds(NamedTuple):
    """Where the two are the same, the index answers alone. A negation swaps them."""

    possible: Lookup = EVERY_ROW  # No other row matches.
    certain: Lookup = NO_ROW  # All these rows match.


def bounds(query: Query, table: SearchedTable) -> Bounds:
    match query:
        case AllOf(terms) | AnyOf(terms):
            parts = [bounds(term, table) for term in terms]
            join = all_of if isinstance(query, AllOf) else any_of
            return Bounds(join(p.possible for p in parts), join(p.certain for p in parts))
        case Not(term):
            possible, certain = bounds(term, table)
            return Bounds(_without(EVERY_ROW, certain), _without(EVERY_ROW, possible))
        case Nothing():
            return Bounds(NO_ROW)
        case Words() | WholeValue() | AtPath() | OneOf("otel_trace_id"):
            return text_bounds(query) if table.has_indexed_texts else Bounds()
        case OneOf("id", values):
            return Bounds(any_of(_phrase(str(value)) for value in values))
        case StartsWith("id", text):
            return Bounds(_phrase(text, is_prefix=True))
        case OneOf() | Compare() | StartsWith():
            tagger = table.taggers.get(query.field)
            if not (tags := tagger and tagger(query)):
                return Bounds()
            tagged = any_of(_tag(name, isinstance(query, StartsWith)) for name in tags.names)
            tagged = _without(EVERY_ROW, tagged) if tags.is_negated else tagged
            return Bounds(tagged, NO_ROW if tags.is_approximate else tagged)
        case _:
            assert_never(query)


def text_bounds(term: Words | WholeValue | AtPath | OneOf) -> Bounds:
    match term:
        case Words("stack") | WholeValue("stack"):
            return Bounds(_among_more_words(Phrase((more_words.HAS_STACK,), is_prefix=False)))
        case Words(field, phrase):
            more = _among_more_words(phrase)
            possible = more if field in ("result", "log") else any_of([phrase, more])
            if field != "any":
                return Bounds(possible)
            return Bounds(possible, phrase if phrase.tokens[1:] else possible)
        case WholeValue(field, value):
            words = tuple(tokens(value))
            loose = Words(field, Phrase(words, is_prefix=False))
            return Bounds(text_bounds(loose).possible if words else NO_ROW)
        case AtPath("result"):
            return Bounds(_among_more_words(key_phrase(term), value_phrase(term)))
        case AtPath():
            return Bounds(_in_payload(term))
    return Bounds(any_of(_phrase(str(value)) for value in term.values))


def _in_payload(term: AtPath) -> Lookup:
    key, value = key_phrase(term), value_phrase(term)
    if not (key and value and more_words.PLAIN_KEY.fullmatch(term.keys[-1])):
        return all_of(filter(None, [key, value]))
    # A short value such as 42 is in many rows, but in few does it directly follow its key.
    adjacent = Phrase(key.tokens + value.tokens, value.is_prefix)
    is_array = _among_more_words(Phrase((more_words.array_mark(term.keys[-1]),), is_prefix=False))
    return any_of([adjacent, all_of([is_array, value])])


def _phrase(text: str, *, is_prefix: bool = False) -> Lookup:
    words = tuple(tokens(text))
    return Phrase(words, is_prefix) if words else EVERY_ROW


def _tag(name: str, is_prefix: bool = False) -> Phrase:
    return Phrase((f"§{name}",), is_prefix)


def _among_more_words(*wanted: Phrase | None) -> Lookup:
    """Those words are indexed in no order."""
    return all_of(
        Phrase((more_words.SIGN + word,), phrase.is_prefix and place == len(phrase.tokens))
        for phrase in filter(None, wanted)
        for place, word in enumerate(phrase.tokens, 1)
    )


_ANY_OUTCOME = tuple(map(_tag, OUTCOMES))


def all_of(parts: Iterable[Lookup]) -> Lookup:
    pairs = [(*_parts(part, "NOT"), NO_ROW) for part in parts]
    wanted = [inner for pair in pairs for inner in _parts(pair[0], "AND")]
    # A row has one outcome, so several conditions on it reduce to the outcomes that they share.
    if outcomes := [part for part in wanted if {*_parts(part, "OR")} <= {*_ANY_OUTCOME}]:
        shared = (tag for tag in _ANY_OUTCOME if all(tag in _parts(p, "OR") for p in outcomes))
        wanted = [any_of(shared), *(part for part in wanted if part not in outcomes)]
    return _without(_joined("AND", wanted), any_of(pair[1] for pair in pairs))


def any_of(parts: Iterable[Lookup]) -> Lookup:
    return _joined("OR", parts)


def _joined(operator: Literal["AND", "OR"], given: Iterable[Lookup]) -> Lookup:
    parts = tuple(dict.fromkeys(inner for part in given for inner in _parts(part, operator)))
    deciding = NO_ROW if operator == "AND" else EVERY_ROW
    return deciding if deciding in parts else parts[0] if len(parts) == 1 else Join(operator, parts)


def _without(kept: Lookup, dropped: Lookup) -> Lookup:
    if kept == NO_ROW or dropped == EVERY_ROW:
        return NO_ROW
    return kept if dropped == NO_ROW else Join("NOT", (kept, dropped))


def _parts(lookup: Lookup, operator: str) -> tuple[Lookup, ...]:
    return lookup.parts if isinstance(lookup, Join) and lookup.operator == operator else (lookup,)


def widened(
    lookup: Lookup, wider: Callable[[Phrase], Lookup], narrower: Callable[[Phrase], Lookup]
) -> Lookup:
    """A lookup that admits at least the same rows, with something in place of each phrase."""
    if isinstance(lookup, Phrase):
        return wider(lookup)
    if lookup.operator == "NOT":
        kept, dropped = lookup.parts
        return _without(widened(kept, wider, narrower), widened(dropped, narrower, wider))
    return _joined(lookup.operator, (widened(part, wider, narrower) for part in lookup.parts))


def text_test(lookup: Lookup) -> Callable[[bytes], object]:
    """What FTS5 would answer, from a row's text in lower case."""
    if isinstance(lookup, Phrase):
        return lookup.pattern().search
    tests = list(map(text_test, lookup.parts))
    if lookup.operator == "NOT":
        return lambda text: tests[0](text) and not tests[1](text)
    combine = all if lookup.operator == "AND" else any
    return lambda text: combine(test(text) for test in tests)


def expression(
    lookup: Lookup,
    table: SearchedTable,
    spell: Callable[[str], list[str] | None] = lambda prefix: None,
) -> str:
    """For FTS5's `match`. `spell` may give all the terms that start with a prefix."""
    if lookup == EVERY_ROW:  # FTS5 can only subtract rows from others.
        return expression(any_of(table.every_row), table, spell)
    if isinstance(lookup, Join):
        parts = [expression(part, table, spell) for part in lookup.parts]
        return f"({f' {lookup.operator} '.join(parts) or MATCH_NOTHING})"
    *leading, last = lookup.tokens
    if lookup.is_prefix and (terms := spell(last)) is not None:
        return expression(any_of(Phrase((*leading, term), False) for term in terms), table)
    return f'"{" ".join(lookup.tokens)}"' + "*" * lookup.is_prefix
