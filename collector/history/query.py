"""What a search asks for, as FTS5 expressions. Nothing that a user types is ever syntax."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from collector.history.filters import Filters
from collector.history.schema import COMPLETED, FAILED
from collector.history.text import query_tokens

_PARTS = re.compile(r'["“”]([^"“”]*)["“”]|([^\s"“”]+)')
_TOKEN_BYTE = rb"0-9a-z\x80-\xff"
_OUTCOMES = {"clean": (COMPLETED, False), "recovered": (COMPLETED, True), "failed": (FAILED, True)}
_MAX_DIGITS = 16
NOTHING = '"§"'


class Phrase(NamedTuple):
    """Tokens in a row, as a word like `cus_1317` or a quoted phrase gives them."""

    tokens: tuple[str, ...]
    is_prefix: bool

    def expression(self) -> str:
        return quote(self.tokens) + "*" * self.is_prefix

    def pattern(self) -> re.Pattern[bytes]:
        """The same test on indexed text, encoded and in lower case."""
        first, *rest = (re.escape(token.encode()) for token in self.tokens)
        # The look-behind comes second, so that the engine can skip ahead to the literal.
        source = first + b"(?<![%s]%s)" % (_TOKEN_BYTE, first)
        source += b"".join(b"[^%s]+%s" % (_TOKEN_BYTE, token) for token in rest)
        return re.compile(source if self.is_prefix else source + b"(?![%s])" % _TOKEN_BYTE)


def parse_query(query: str) -> list[Phrase]:
    """The phrases that must all match. A query of punctuation alone has none."""
    phrases = (
        Phrase(tuple(query_tokens(quoted or word)), is_prefix=bool(word))
        for quoted, word in _PARTS.findall(query)
    )
    return list(dict.fromkeys(phrase for phrase in phrases if phrase.tokens))


def match_expression(query: str) -> str:
    """A plain MATCH expression for a query. `search.newest` finds the same rows faster."""
    return " AND ".join(phrase.expression() for phrase in parse_query(query)) or NOTHING


def quote(tokens: Iterable[str]) -> str:
    return f'"{" ".join(tokens)}"'


def any_of(expressions: Iterable[str]) -> str:
    return f"({' OR '.join(expressions) or NOTHING})"


def tag_expressions(filters: Filters) -> list[str]:
    """The filters as the tags that the `jobs_text` view gives each row."""
    exact = {
        "q": filters.queue,
        "n": filters.name,
        "t": filters.trace_id and (filters.trace_id,),
        "g": filters.error_group and (filters.error_group,),
    }
    tags = [
        [kind + value.encode().hex() for value in given] for kind, given in exact.items() if given
    ]
    if filters.state or filters.errored is not None or filters.stalled is not None:
        tags.append(
            [
                tag
                for tag, (state, errored) in _OUTCOMES.items()
                if filters.state in (None, state) and filters.errored in (None, errored)
            ]
        )
    if filters.min_duration_ms is not None:
        tags.append(_duration_tags(str(filters.min_duration_ms)))
    expressions = [any_of(f'"§{tag}"' for tag in options) for options in tags]
    if filters.stalled is not None:
        # FTS5 has no unary NOT, which is why this filter always brings the outcomes along.
        expressions[-1] = f'({expressions[-1]} {"AND" if filters.stalled else "NOT"} "§stalled")'
    return expressions


def _duration_tags(least: str) -> list[str]:
    """Tags hold a duration's number of digits and its first two, so rows still need checking."""
    is_round = least[:2] in ("0", "10")  # Then all durations of as many digits qualify.
    leads = () if is_round else range(int(least[:2]), 10 if len(least) == 1 else 100)
    longer = range(len(least) + (not is_round), _MAX_DIGITS + 1)
    return [f"d{len(least)}x{lead}" for lead in leads] + [f"d{digits}" for digits in longer]
