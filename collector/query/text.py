"""Searchable text. Jobs and queries are folded alike, and SQLite's `ascii` tokenizer splits them.

Folding here, not in SQLite, gives one definition of a word that both sides can compute.
"""

import re
import unicodedata
from bisect import bisect_right
from functools import cache
from pathlib import Path

from collector.grouping.groups import NOT_AN_ERROR
from collector.grouping.stacks import NO_MESSAGE
from collector.model.record import Attempt, JobFields
from collector.query import omissions

FIELD_BREAK = " ¶ "
_LARGE = 2000  # Every word of a shorter JSON value is searchable.
_HAS_WORD = re.compile(r"[0-9A-Za-z\x80-\U0010ffff]")
# With `+`, the engine would try a match at every character, which takes over twice as long.
_NON_ASCII = re.compile(r"[^\x00-\x7f][^\x00-\x7f]*")
_TOKEN = re.compile(r"[0-9a-z\x80-\U0010ffff]+")
_JSON_STRING = re.compile(r'("(?:[^"\\]++|\\.)*+"?)', re.DOTALL)
_UNICODE_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}(?:\\u[0-9a-fA-F]{4})*|.)", re.DOTALL)
# Thai, Lao, Burmese, Khmer, kana and Han have no spaces, so each character is a token.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff"
    "\uf900-\ufaff\U00020000-\U0003ffff]"
)
# Marks that copied text carries unseen. Between letters of some scripts, a joiner is spelling.
INVISIBLE = re.compile(
    "[\u00ad\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
    "|(?<![^\0-\x7f])[\u200c\u200d]|[\u200c\u200d](?![^\0-\x7f])"
)
# Letters whose accent Unicode does not split off.
_PLAIN = {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe"}


class _Folded(dict[int, str]):
    """A translation table that fills itself."""

    def __missing__(self, code: int) -> str:
        if bisect_right(_unassigned(), code) % 2:
            return " "
        split = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", chr(code)).casefold())
        folded = "".join(map(_fold_character, split))
        if len(self) < 30_000:
            self[code] = folded
        return folded


@cache
def _unassigned() -> list[int]:
    """Every Python must fold alike, so none may know more characters than Python 3.11 does."""
    _, edges = Path(__file__).with_name("unicode-14.txt").read_text().split("\n", 1)
    return [int(edge, 16) for edge in edges.split()]


def _fold_character(character: str) -> str:
    category = unicodedata.category(character)
    if category in ("Mn", "Me", "Cf") or character == "\U0001171e":  # It was Mn until Unicode 16.
        return ""
    if character == "\ufffd" or (category[0] not in "LNM" and category != "So"):
        return " "
    if category == "So" or _UNSPACED.match(character):
        return f" {character} "
    return _PLAIN.get(character, character)


_FOLDED = _Folded()


def fold(text: str) -> str:
    """Remove accents and, outside ASCII, case and punctuation."""
    if text.isascii():
        return text
    return _NON_ASCII.sub(lambda match: match[0].translate(_FOLDED), text)


def visible(text: str) -> str:
    return text if text.isascii() else INVISIBLE.sub("", text)


def tokens(text: str) -> list[str]:
    """The tokens that the index holds for this text."""
    return _TOKEN.findall(text.lower() if text.isascii() else fold(text).encode().lower().decode())


def query_tokens(text: str) -> list[str]:
    """Like `tokens`, for text that may have been copied out of raw JSON."""
    return tokens(_UNICODE_ESCAPES.sub(_decode_escape, text))


def error_name(error: str) -> tuple[str, ...]:
    """BullMQ keeps nothing of a thrown string, so such a job is found by its group's name."""
    return (NOT_AN_ERROR,) if error in NO_MESSAGE else ()


def needs_folding(job: JobFields | Attempt, *more: str | None) -> int | None:
    """1 if a row's words must come from `words`, and None if its columns will do as they are."""
    if isinstance(job, Attempt):
        data, error, labels = "", job.error, job.id + job.name
    else:
        data, error = job.data, job.last_error
        labels = f"{job.id}{job.name}{job.trace_id}{job.otel_trace_id}"
    is_ascii = data.isascii() and labels.isascii() and error.isascii()
    is_plain = is_ascii and len(data) < _LARGE and "\\" not in data and error not in NO_MESSAGE
    return None if is_plain and not any(more) else 1


def words(id: str, name: str, data: str, trace_id: str, error: str, *more: str) -> str:
    """The text that a job is indexed by.

    Deleting a row needs the very text that was indexed. So what this returns, through `searchable`
    and `fold`, is part of the file's format.
    """
    trace = "" if trace_id == id else trace_id
    parts = (
        id,
        name,
        *searchable(data),
        trace,
        error,
        *more,
        *(error_name(error) if error else ()),
    )
    return FIELD_BREAK.join(fold(part) for part in parts if part)


def searchable(json_text: str) -> list[str]:
    """The pieces of a JSON value whose words a search finds. No phrase spans two of them."""
    if len(json_text) < _LARGE:
        return [unescape(json_text)]
    return list(filter(_HAS_WORD.search, _with_omissions(json_text).split(omissions.BREAK)))


def _with_omissions(json_text: str, depth: int = 3) -> str:
    def of_literal(literal: str) -> str:
        if len(literal) < omissions.LONG_STRING:
            return unescape(literal, depth)
        value = decode_escapes(literal[1:])
        if depth and value[0] in "{[":
            return " " + _with_omissions(value, depth - 1)
        return " " + omissions.of_string(value)

    parts = _JSON_STRING.split(json_text)
    parts[::2] = map(omissions.of_numbers, parts[::2])
    parts[1::2] = map(of_literal, parts[1::2])
    return "".join(parts)


def unescape(json_text: str, depth: int = 3) -> str:
    """Decode the escapes in JSON's strings, also of JSON that a string holds."""

    def decode(literal: re.Match[str]) -> str:
        if "\\" not in literal[0]:
            return literal[0]
        value = decode_escapes(literal[0][1:])
        return " " + (unescape(value, depth - 1) if depth and value[0] in "{[" else value)

    return _JSON_STRING.sub(decode, json_text) if "\\" in json_text else json_text


def decode_escapes(text: str) -> str:
    """Decode JSON's escapes once. Those of control characters, such as a new line, give a space."""
    if "\\\\" not in text:  # Then each backslash starts an escape, and these are most of them.
        text = text.replace('\\"', '"').replace("\\n", " ")
    return _ESCAPE.sub(_decode_escape, text)


def _decode_escape(match: re.Match[str]) -> str:
    escape = match[0]
    if len(escape) > 2:
        decoded = bytes.fromhex(escape.replace("\\u", "")).decode("utf-16-be", "replace")
        return decoded.replace("\0", " ")
    return " " if escape[1] in "nrtbf" else escape[1]
