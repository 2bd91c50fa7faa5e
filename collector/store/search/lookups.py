"""What to look up in an FTS5 index for a query, so that few rows need testing, or none.

A lookup is itself a query, whose terms are phrases of the index's own tokens: words, more_words
and tags. A tag such as `§failed` stands for a value that searches often filter by, so that words
and filters are one lookup. Each table's text view writes them.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from collector.model.record import COMPLETED, FAILED
from collector.query.text import tokens
from collector.query.tree import (
    EVERY_ROW,
    NO_ROW,
    AllOf,
    AnyOf,
    AtPath,
    Compare,
    Not,
    OneOf,
    Phrase,
    Query,
    Term,
    WholeValue,
    Words,
    all_of,
    all_terms,
    any_of,
    key_phrase,
    negated,
    value_phrase,
)
from collector.store.search.searched_tables import ATTEMPTS, JOBS, SearchedTable
from collector.store.write import more_words

MATCH_NOTHING = '"§"'  # No row has this token.
_MAX_DIGITS = 16
# Each finish has one of these tags, which tells two of its fields.
_OUTCOMES = {
    "clean": {"state": COMPLETED, "errored": False},
    "recovered": {"state": COMPLETED, "errored": True},
    "failed": {"state": FAILED, "errored": True},
}


class Bounds(NamedTuple):
    """Where the two are the same, the index answers alone. A negation swaps them."""

    possible: Query = EVERY_ROW  # No other row matches.
    certain: Query = NO_ROW  # All these rows match.


def bounds(query: Query, table: SearchedTable) -> Bounds:
    return combined(query, partial(_of_term, table))


def combined(query: Query, of_term: Callable[[Term], Bounds]) -> Bounds:
    """The bounds of a query, from those of its single terms."""
    if isinstance(query, Not):
        possible, certain = combined(query.term, of_term)
        return Bounds(negated(certain), negated(possible))
    if isinstance(query, AllOf | AnyOf):
        parts = [combined(term, of_term) for term in query.terms]
        join = all_of if isinstance(query, AllOf) else any_of
        return Bounds(join(p.possible for p in parts), join(p.certain for p in parts))
    return of_term(query)


def _of_term(table: SearchedTable, term: Term) -> Bounds:
    match term:
        case Words() | WholeValue() | AtPath() | OneOf("otel_trace_id"):
            return Bounds() if table is ATTEMPTS else text_bounds(term)
        case OneOf("id"):
            return text_bounds(term)
        case Compare("id", "prefix", str(text)):
            return Bounds(phrase(tokens(text), is_prefix=True))
        # Not every field has a tag for the empty text.
        case OneOf(field, values) if field in table.tags and all(values):
            return _tagged(table.tags[field] + str(value).encode().hex() for value in values)
        case Compare(field, "prefix", str(text)) if field in table.tags and text:
            return _tagged([table.tags[field] + text.encode().hex()], is_prefix=True)
        case OneOf("state" as field, values) | OneOf("errored" as field, (bool(),) as values) if (
            table is JOBS
        ):
            return _tagged(tag for tag, told in _OUTCOMES.items() if told[field] in values)
        case OneOf("stalled", (is_stalled,)) if table is JOBS:
            stalled = _tagged(["stalled"])
            return stalled if is_stalled else Bounds(*map(negated, stalled))
        case Compare("duration_ms", "gte", int(least)) if table is JOBS:
            return Bounds(_tagged(_duration_tags(str(least))).possible)
    return Bounds()


def _tagged(names: Iterable[str], *, is_prefix: bool = False) -> Bounds:
    rows = any_of(phrase([f"§{name}"], is_prefix=is_prefix) for name in names)
    return Bounds(rows, rows)


def _duration_tags(least: str) -> list[str]:
    """A duration's tags hold its number of digits and the first two: 1234 has d4 and d4x12."""
    is_round = least[:2] in ("0", "10")  # Then all durations of as many digits qualify.
    leads = () if is_round else range(int(least[:2]), 10 if len(least) == 1 else 100)
    longer = range(len(least) + (not is_round), _MAX_DIGITS + 1)
    return [f"d{len(least)}x{lead}" for lead in leads] + [f"d{digits}" for digits in longer]


def text_bounds(term: Words | WholeValue | AtPath | OneOf) -> Bounds:
    """For a term about a job's text."""
    match term:
        case Words("stack") | WholeValue("stack"):
            return Bounds(phrase([more_words.SIGN + more_words.HAS_STACK]))
        case Words(field, wanted):
            in_order, more = Words("any", wanted), _among_more_words(wanted)
            possible = more if field in ("result", "log") else any_of([in_order, more])
            if field != "any":
                return Bounds(possible)
            return Bounds(possible, in_order if wanted.tokens[1:] else possible)
        case WholeValue(field):
            loose = text_bounds(Words(field, term.phrase))
            return Bounds(loose.possible if term.phrase.tokens else NO_ROW)
        case AtPath("result"):
            return Bounds(_among_more_words(key_phrase(term), value_phrase(term)))
        case AtPath():
            return Bounds(_in_payload(term))
    return Bounds(any_of(phrase(tokens(str(value))) for value in term.values))


def _in_payload(term: AtPath) -> Query:
    key, value = key_phrase(term), value_phrase(term)
    if not (key and value and more_words.PLAIN_KEY.fullmatch(term.keys[-1])):
        return all_of(Words("any", each) for each in (key, value) if each)
    # A short value such as 42 is in many rows, but in few does it directly follow its key.
    adjacent = phrase(key.tokens + value.tokens, is_prefix=value.is_prefix)
    is_array = phrase([more_words.SIGN + more_words.array_mark(term.keys[-1])])
    return any_of([adjacent, all_of([is_array, Words("any", value)])])


def phrase(words: Iterable[str], *, is_prefix: bool = False) -> Query:
    wanted = Phrase(tuple(words), is_prefix)
    return Words("any", wanted) if wanted.tokens else EVERY_ROW


def _among_more_words(*wanted: Phrase | None) -> Query:
    """Those words are indexed in no order."""
    return all_of(
        phrase([more_words.SIGN + word], is_prefix=each.is_prefix and place == len(each.tokens))
        for each in filter(None, wanted)
        for place, word in enumerate(each.tokens, 1)
    )


def expression(lookup: Query, table: SearchedTable) -> str:
    """For FTS5's `match`."""
    if isinstance(lookup, Words):
        return f'"{" ".join(lookup.phrase.tokens)}"' + "*" * lookup.phrase.is_prefix
    if isinstance(lookup, AnyOf):
        return f"({' OR '.join(expression(each, table) for each in lookup.terms) or MATCH_NOTHING})"
    # FTS5 can only subtract rows from others, so a negation may need tags that every row has.
    every_row = _tagged(_OUTCOMES) if table is JOBS else _tagged(["q"], is_prefix=True)
    kept: list[Query] = [term for term in all_terms(lookup) if not isinstance(term, Not)]
    dropped = [term.term for term in all_terms(lookup) if isinstance(term, Not)]
    rows = " AND ".join(expression(term, table) for term in kept or [every_row.certain])
    return f"(({rows}) NOT {expression(any_of(dropped), table)})" if dropped else f"({rows})"
