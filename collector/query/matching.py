"""Whether a text or a payload matches one term. An index only proposes rows; this decides."""

import operator
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from collector.query import payloads
from collector.query.text import FIELD_BREAK, fold, tokens, visible
from collector.query.tree import AtPath, Phrase, WholeValue, Words

# Letters and digits, but not those of scripts that put no space between words.
_LETTER = "0-9a-z\u00c0-\u052f"
# For each kind of whole value, what must not stand before it and after it.
_BOUNDARIES = {
    "email": (rf"(?<![{_LETTER}_+%-])(?<![{_LETTER}_][.'])", rf"(?![_@]|[.-]?[{_LETTER}])"),
    "uuid": (rf"(?<![{_LETTER}])(?<![{_LETTER}][_-])", rf"(?![_-]?[{_LETTER}])"),
    "hex": (rf"(?<![{_LETTER}])", rf"(?![{_LETTER}])"),
}
_ORDERS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


class Text:
    """The text of some fields, as it is and as the index would hold it."""

    def __init__(self, *fields: str) -> None:
        self.fields = fields
        self.folded = FIELD_BREAK.join(map(fold, fields)).encode().lower()


def text_test(term: Words | WholeValue) -> Callable[[Text], bool]:
    if isinstance(term, Words):
        has_words = term.phrase.pattern().search
        return lambda text: bool(has_words(text.folded))
    before, after = _BOUNDARIES[term.kind]
    has_value = re.compile(before + re.escape(term.value) + after).search
    if not (words := tuple(tokens(term.value))):
        return lambda text: False
    has_words = Phrase(words, is_prefix=False).pattern().search
    return lambda text: bool(
        has_words(text.folded) and has_value(visible("\n".join(text.fields)).lower())
    )


def path_test(term: AtPath) -> Callable[[Any], bool]:
    """A test of what `payloads.decode` gives."""
    fits = _value_test(term)
    return lambda document: any(map(fits, payloads.at(document, term.keys)))


def _value_test(term: AtPath) -> Callable[[Any], bool]:
    wanted = term.value
    if term.operator == "notnull":
        return lambda value: value is not None
    if term.operator == "startswith":
        return lambda value: isinstance(value, str) and value.startswith(wanted)
    if term.operator in _ORDERS:
        is_in_order, bound = _ORDERS[term.operator], Decimal(wanted)
        return lambda value: bool(
            isinstance(value, str)
            and payloads.NUMBER.fullmatch(value)
            and is_in_order(Decimal(value), bound)
        )
    number = term.number()
    return lambda value: (
        payloads.text_of(value) == (number if type(value) is payloads.Number else wanted)
    )
