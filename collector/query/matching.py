"""Whether a text or a payload matches one term. An index only proposes rows; this decides."""

import operator
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from collector.query import payloads
from collector.query.text import FIELD_BREAK, fold, visible
from collector.query.tree import AtPath, WholeValue, Words

# Letters and digits, but not those of scripts that put no space between words.
_LETTER = "0-9a-z\u00c0-\u052f"
# For each kind of whole value, what may stand before it and after it. L stands for the letters.
# They use no look-around, which ClickHouse lacks.
_BOUNDARIES = {
    "email": ("[^L_+%.'-]|(?:^|[^L_])[.']", "[^L_@.-]|[.-](?:$|[^L])"),
    "uuid": ("[^L_-]|(?:^|[^L])[_-]", "[^L_-]|[_-](?:$|[^L])"),
    "hex": ("[^L]", "[^L]"),
}
_ORDERS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


class Text:
    """The text of some fields, as it is and as the index would hold it."""

    def __init__(self, *fields: str) -> None:
        self.fields = fields
        self.folded = FIELD_BREAK.join(map(fold, fields)).encode().lower()


def text_test(term: Words | WholeValue) -> Callable[[Text], bool]:
    if not term.phrase.tokens:
        return lambda text: False
    has_words = term.phrase.pattern().search
    if isinstance(term, Words):
        return lambda text: bool(has_words(text.folded))
    has_value = re.compile(standing_alone(term, re.escape(term.value), _LETTER)).search
    return lambda text: bool(
        has_words(text.folded) and has_value(visible("\n".join(text.fields)).lower())
    )


def standing_alone(term: WholeValue, pattern: str, letters: str) -> str:
    """A pattern for the value that does not match it as part of a longer one."""
    before, after = (side.replace("L", letters) for side in _BOUNDARIES[term.kind])
    return f"(?:^|{before}){pattern}(?:$|{after})"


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
