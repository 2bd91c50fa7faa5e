"""Tells in about a microsecond that a payload or an error has no secret, as most have none.

It may suspect too much, but never too little. RE2 tries all patterns in one pass over the bytes,
which takes a fifth of the time that Python's own engine needs.
"""

import re
from collections.abc import Callable, Iterable

import re2

from collector.redaction.secret_names import CARD, ENDINGS, FORMS, GENERAL, HARMLESS, SecretNames
from collector.redaction.secret_shapes import SHAPES

_BREAK = r"[^a-z0-9]*"  # Between the words of a name, which may be anywhere in its letters.
_GAP = r"[^a-z0-9\"':=,]*"  # After a name, but not as far as its value.
_CLOSING = r"[^a-z:=,]*"
# After a key, a parameter, a tag, an item of a list, or a word in a sentence.
_SEPARATOR = rf"{_CLOSING}(?:[:=>]|%3d|%5d|[\"']\s*[,}}]| is[ :])"
_KEY = r"[\w.~%=+/|$]"
_KEY_OR_DASH = r"[\w.~%=+/|$-]"
# Twenty characters that do not begin as a UUID does.
_LONG_VALUE = rf"{_KEY_OR_DASH}{{8}}(?:{_KEY}|-{_KEY_OR_DASH}{{4}}{_KEY}){_KEY_OR_DASH}{{6}}"
NAMED = len(SHAPES)


def quick_test(names: SecretNames) -> Callable[[bytes], list[int] | None]:
    """For text, or JSON without escapes: the SHAPES that it may hold, and NAMED for a name."""
    if names.is_off:
        return lambda raw: None
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.dot_nl = True
    patterns = re2.Set.SearchSet(options)
    # Bytes cannot be put in lower case beyond ASCII, so such names leave no shortcut.
    is_ascii = "".join(names.listed).isascii()
    named = f"(?i:{'|'.join(_name_hints(names.listed))})" if is_ascii else ""
    for hint in (*(shape.hint for shape in SHAPES), named):
        patterns.Add(hint.encode())
    patterns.Compile()
    test: Callable[[bytes], list[int] | None] = patterns.Match
    return test


def _name_hints(listed: tuple[str, ...]) -> tuple[str, ...]:
    secret = {name for name, rule in ENDINGS.items() if rule not in (HARMLESS, CARD)} - {"key"}
    parents = {name.removesuffix(end) for name in secret for end in GENERAL if name.endswith(end)}
    nouns = [_spaced(name) for name in (*secret, *listed)]
    forms = rf"(?:{_CLOSING}{_any_of(FORMS)})*"
    return (
        rf"{_any_of(nouns)}(?:{_GAP}s)?{forms}{_SEPARATOR}",
        r"--[\w-]+ ",  # A command's flag.
        rf"{_any_of(parents)}{forms}{_CLOSING}:[\s\[]*\{{.*\"{_any_of(GENERAL)}\"",
        # So many names end in `key` or `code` that their values count too.
        rf"key{forms}{_SEPARATOR}(?:\s*[\[{{]|[^a-z0-9]*(?:base64:|{_LONG_VALUE}))",
        rf"key{_GAP}s{forms}{_SEPARATOR}|key{forms}{_GAP}\"\s*[,}}]",
        rf"(?:^|[^a-z]|\\[nrt])code(?:{forms}{_SEPARATOR}| \d{{4}})",
    )


def _spaced(name: str) -> str:
    return _BREAK.join(map(re.escape, name))


def _any_of(patterns: Iterable[str]) -> str:
    return f"(?:{'|'.join(sorted(patterns))})"
