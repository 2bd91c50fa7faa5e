"""Plain words as people type and paste them: all of `q`, and what is no syntax in `query`."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from collector.query.text import query_tokens, visible
from collector.query.tree import (
    NO_ROW,
    AllOf,
    AnyOf,
    OneOf,
    Phrase,
    Query,
    TextField,
    WholeValue,
    Words,
)

# What chat programs and word processors make of quotation marks. An apostrophe closes none.
CURLY_QUOTED = r"[“”„][^“”]*[“”]|‘(?:[^‘’]|’(?=\w))*’(?!\w)|«[^«»]*»"
_WORD = re.compile(rf'("[^"“”]*["“”]|{CURLY_QUOTED}|[“”][^"]*")(\*?)|[^\s"“”]+')

_EMAIL = re.compile(r"\w[\w.+%'-]*@[\w-]+(?:\.[\w-]+)+")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_TRACE = re.compile(r"([0-9a-f]{32})|[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
_PASTED_AROUND = " <>[]{}()'\"`*,;:.!?\\„«»‹›。、「」"
_TYPESET = str.maketrans("‘’‐‑‒–—−", "''------")
# As in `to:`, `trace_id=` or `{'email':`.
_LABEL = re.compile(r"\W*[\w.-]+['\\]*[:=]")
_TRACE_LABEL = re.compile(r"trace[_-]?id[:=](.+)", re.IGNORECASE)
_ERROR_CLASS = re.compile(r"[\w.$]*(?:Error|Exception):")


class Word(NamedTuple):
    text: str  # Without its quotation marks and its final `*`.
    is_quoted: bool = False
    has_star: bool = False


def parse_words(text: str) -> Query:
    """Every word must match. Punctuation alone matches nothing."""
    words = [
        Word(found[1][1:-1], True, bool(found[2]))
        if found[1]
        else Word(found[0].removesuffix("*"), False, found[0].endswith("*"))
        for found in _WORD.finditer(visible(text))
    ]
    terms = tuple(dict.fromkeys(plain_terms(words)))
    return AllOf(terms) if terms else NO_ROW


def plain_terms(words: Sequence[Word]) -> Iterator[Query]:
    """The terms of words that stand side by side."""
    for place, word in enumerate(words):
        following = words[place + 1 : place + 3]
        if _is_label(word, following) or not (term := text_term("any", word)):
            continue
        if not word.is_quoted and _ERROR_CLASS.fullmatch(word.text):
            # BullMQ keeps the class only in the stack trace. Without one, the message decides.
            unknown = [OneOf("lacks_stack", (True,))] if following else []
            term = AnyOf((term, *filter(None, [text_term("stack", word)]), *unknown))
        elif not word.is_quoted and (trace := _TRACE_LABEL.fullmatch(word.text)):
            term = AnyOf((term, OneOf("trace_id", (trace[1],))))
        yield term


def _is_label(word: Word, following: Sequence[Word]) -> bool:
    """A log or a header may give a value another name than the job does, so the value decides."""
    label = word.text
    if following and following[0].text in (":", "="):
        label, following = label + following[0].text, following[1:]
    return bool(_LABEL.fullmatch(label) and following and whole_value("any", following[0].text))


def text_term(field: TextField, word: Word) -> Query | None:
    """None stands for punctuation alone."""
    if not (tokens := tuple(query_tokens(word.text))):
        return None
    label = None if word.is_quoted else _LABEL.match(word.text)
    whole = whole_value(field, word.text[label.end() if label else 0 :])
    if word.has_star or not whole:
        return Words(field, Phrase(tokens, is_prefix=word.has_star or not word.is_quoted))
    if whole.kind == "hex" and field == "any":
        return AnyOf((whole, OneOf("otel_trace_id", (whole.value,))))
    return whole


def whole_value(field: TextField, text: str) -> WholeValue | None:
    """The term for an e-mail address, a UUID, a trace id or a traceparent, as they are pasted."""
    value = visible(text).translate(_TYPESET)
    value = value.strip(_PASTED_AROUND).lower().removeprefix("mailto:")
    if _EMAIL.fullmatch(value):
        return WholeValue(field, value, "email")
    if _UUID.fullmatch(value):
        return WholeValue(field, value, "uuid")
    trace = otel_trace_id(value)
    return WholeValue(field, trace, "hex") if trace else None


def otel_trace_id(text: str) -> str | None:
    """The trace that this id or traceparent names."""
    match = _TRACE.fullmatch(text.lower())
    return (match[1] or match[2]) if match else None
