"""A search's matches, marked in the text that a job really holds."""

import json
import re
from bisect import bisect_right
from itertools import accumulate

from markupsafe import Markup

from collector.query.filters import Filters
from collector.query.search import from_filters
from collector.query.text import decode_escapes, fold, query_tokens
from collector.query.tree import AtPath, Phrase, Query, WholeValue, Words, positive_terms

_BEFORE = 14
_LENGTH = 200
_CHUNK = 2000
_PIECES = re.compile(r"[\x00-\x7f]+|.", re.DOTALL)
_LONGEST_TELLING = 120
# What frameworks and tracers add to every payload.
_CONTEXT = re.compile(
    r"[_$@].*|.*(context|ctx)|meta(data)?|headers|baggage|carrier|otel|telemetry|sentry.*"
    r"|trace(parent|state)|(trace|span|correlation|request)[-_]?id|(schema_?)?version",
    re.IGNORECASE,
)


class Matcher:
    def __init__(self, q: str | None, query: str | None = None) -> None:
        terms = positive_terms(from_filters(Filters(q=q, query=query)))
        phrases = dict.fromkeys(filter(None, map(_phrase, terms)))
        self._patterns = [phrase.pattern() for phrase in phrases if phrase.tokens]

    @property
    def has_words(self) -> bool:
        return bool(self._patterns)

    def mark(self, text: str) -> Markup:
        marked, done = Markup(), 0
        for start, end in self._spans(text):
            start, end = max(start, done), max(end, done)  # Matches may overlap.
            marked += Markup("%s<mark>%s</mark>") % (text[done:start], text[start:end])
            done = end
        return marked.replace(Markup("</mark><mark>"), "") + text[done:]

    def excerpt(self, text: str) -> Markup | None:
        """The first match with its surroundings, or None without one."""
        for offset in range(0, len(text) if self._patterns else 0, _CHUNK):
            # Chunks overlap, and one that starts in mid-word leaves that word to the one before.
            spans = self._spans(text[offset : offset + _CHUNK + _LENGTH])
            if starts := [offset + start for start, _ in spans if start or not offset]:
                start = max(0, starts[0] - _BEFORE)
                if start and (space := text.find(" ", start, starts[0])) >= 0:
                    start = space + 1
                return ("…" if start else "") + self.mark(text[start : start + _LENGTH])
        return None

    def opening(self, text: str) -> Markup:
        return self.mark(text[:_LENGTH])

    def _spans(self, text: str) -> list[tuple[int, int]]:
        if not self._patterns:
            return []
        indexed = fold(text).encode().lower()
        spans = sorted(m.span() for pattern in self._patterns for m in pattern.finditer(indexed))
        return spans if text.isascii() or not spans else _before_folding(text, spans)


def _phrase(term: Query) -> Phrase | None:
    """The words to mark for a term, if it is about text that a list shows."""
    match term:
        case Words("any" | "error", phrase):
            return phrase
        case WholeValue("any" | "error", value):
            return Phrase(tuple(query_tokens(value)), is_prefix=False)
        case AtPath("data", keys, "exact" | "startswith" as operator, value):
            # With its key, or the same value at another path would be marked too.
            return Phrase(tuple(query_tokens(f"{keys[-1]} {value}")), operator == "startswith")
    return None


def _before_folding(text: str, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Translate byte offsets in the folded text to character offsets in the original."""
    pieces = _PIECES.findall(text)
    starts = [0, *accumulate(map(len, pieces))]
    folded_starts = [0, *accumulate(len(fold(piece).encode()) for piece in pieces)]

    def original(offset: int) -> int:
        index = bisect_right(folded_starts, offset) - 1
        return starts[index] + (offset - folded_starts[index] if pieces[index].isascii() else 0)

    return [(original(start), original(end - 1) + 1) for start, end in spans]


def readable(json_text: str) -> str:
    """JSON, or its beginning, on one line without quotes and escapes."""
    text = decode_escapes(json_text).replace('":', ": ").replace(',"', ", ").replace('"', "")
    return text[1:].removesuffix("}") if text.startswith("{") else text


def telling_first(json_text: str) -> str:
    """A payload with its short fields first, then the long ones, and a framework's context last."""
    try:
        # A preview shows no quotes, and as text a number keeps all of its digits.
        payload = json.loads(json_text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):  # Only its beginning was read.
        return json_text
    if not isinstance(payload, dict):
        return json_text

    def rank(key: str) -> tuple[bool, bool]:
        is_context = key != "_id" and bool(_CONTEXT.fullmatch(key))
        return is_context, len(str(payload[key])) > _LONGEST_TELLING

    if (keys := sorted(payload, key=rank)) == list(payload):
        return json_text
    return json.dumps({key: payload[key] for key in keys}, separators=(",", ":"))
