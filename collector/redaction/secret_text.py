"""Finds secrets inside text, by the name before them or by their shape, in linear time."""

import functools
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from collector.redaction.quick_test import NAMED, quick_test
from collector.redaction.secret_names import (
    CODE,
    GENERAL,
    HARMLESS,
    LIKELY_CODE,
    LISTED,
    PASSWORD,
    Rule,
    SecretNames,
)
from collector.redaction.secret_shapes import SHAPES, Span, group
from collector.redaction.secret_values import is_key, is_likely_code, is_word

REDACTED = "[redacted]"
# A shorter secret is masked only as a whole word, so that the PIN 1234 spares the order 912345.
UNMISTAKABLE_LENGTH = 8

# A long text, such as a mail, is read for names only in the stretches that the quick test suspects.
_STRETCH, _OVERLAP = 1000, 300
_QUOTE = r"\\{0,7}+[\"']"
_NAMED = re.compile(
    r"(?<![\w-])(?:(?<=%)[0-9A-F]{2})?(?P<name>(?P<dashes>--)?[\w-]++)"
    r"(?:(?P<assign>(?:\]|%5[dD])?=(?![=>~ ]))|(?:%5[dD])?(?P<encoded>%3[dD])"
    r"|(?P<key>\)=\()|(?P<tag>>)"
    rf"|{_QUOTE}, ?(?:{_QUOTE})?(?i:value)(?:{_QUOTE})?: ?(?={_QUOTE})"
    rf"|(?P<pair>{_QUOTE}, ?(?={_QUOTE}))"
    rf"|(?P<label>(?:{_QUOTE})?\]? {{0,32}}+(?::|=>|=(?= ))[ \t]{{0,32}}+)"
    r"|(?= (?P<prose>is[: ] ?))|(?P<flag> (?(dashes)(?!-)|(?=\d{4}))))"
)
_WORD_BEFORE = re.compile(r"[\w-]++(?= \Z)")
# Between "Your code:" and the code, a mail has line breaks and tags.
_CODE_IN_PROSE = re.compile(r"(?:[\s*]|<[^<>]{1,400}+>){0,24}+(\d{3}[ -]\d{3}\b|[A-Z\d]{4,10}\b)")
_OPENING = re.compile(rf"b?({_QUOTE})")
_BARE = re.compile(r"(?:(?!,\w{1,32}=)[^\s&;\"'<>])++")
_VALUES = {
    "encoded": re.compile(r"(?:(?!%26)[^\s&;\"'<>])++"),
    "key": re.compile(r"[^)\n]++"),
    "tag": re.compile(r"<!\[CDATA\[[^\]<]*+\]\]>|[^<\n]++(?=</)"),
}
_TO_SEMICOLON = re.compile(r"\{[^{}\n]*+\}|[^;=\n\"']++(?=;)")
_COOKIES = re.compile(r"[^\s=\"']{1,128}+=(?:=\"[^\"\n]*+\"|[^\n\r\"'=]|=)*+")
_SCHEME = re.compile(
    r"(?i:(?:digest|oauth|aws4-[\w-]{1,32}+) (?=\w{1,32}=)([^\n\r']++)"
    r"|(?:bearer|basic|token|bot|api-?key|negotiate|ntlm) ++([^\s\"',;]++))"
    r"|[\w-]{1,32}+ ((?=[\w.~+/=:-]{0,64}?\d)[\w.~+/=:-]{12,}+|\[redacted\])"
)
_END_OF_CLAUSE = re.compile(r"[.)]? ?(?:[\r\n,;}\"']|\Z)")
_NOT_A_VALUE = re.compile(r"\$?[\d:]{1,5}|\d++:\d++|[\w.]++[(\[].*|https?://.*|[{\[(].*")
_ABSENT = frozenset(("", "undefined", "null", "none", "true", "false", "required", "missing"))
_LONGEST_VALUE = 256
_PASSWORD = ("password", "passwd", "passphrase", "pwd")


class SecretFinder:
    def __init__(self, names: SecretNames) -> None:
        self.names = names
        self.suspects = quick_test(names)

    def find(self, text: str) -> list[Span]:
        """Where the secrets are, in order and without overlaps."""
        hints = self.suspects(text.encode(errors="replace"))
        return self.search(text, hints) if hints else []

    def search(self, text: str, hints: Iterable[int] = range(NAMED + 1)) -> list[Span]:
        """The same as `find`, without the quick test."""
        found = (self._named_values(text) if n == NAMED else SHAPES[n].find(text) for n in hints)
        return merged(text, chain.from_iterable(found))

    def _named_values(self, text: str) -> Iterator[Span]:
        position = 0
        for start in range(0, len(text), _STRETCH):
            end = start + _STRETCH + _OVERLAP
            if len(text) > 2 * _STRETCH and not self._has_name(
                text[max(0, start - _OVERLAP) : end]
            ):
                continue
            position = max(position, start)
            while (
                match := _NAMED.search(text, position, end)
            ) and match.start() < start + _STRETCH:
                position = match.end()
                if span := self._named_value(text, match):
                    yield span
                    position = span[1]

    def _has_name(self, text: str) -> bool:
        return NAMED in (self.suspects(text.encode(errors="replace")) or ())

    def _named_value(self, text: str, match: re.Match[str]) -> Span | None:
        name, form = match["name"], match.lastgroup
        before = text[max(0, match.start() - 32) : match.start()]
        word = _WORD_BEFORE.search(before) if name.lower() in GENERAL else None
        rule = self.names.rule(name, word[0] if word else "")
        if rule is None or rule is HARMLESS:
            return None
        at = match.end("prose") if form == "prose" else match.end()
        return _secret_after(text, at, form, name.lower(), before, rule)


@functools.cache
def secret_finder(keys: tuple[str, ...]) -> SecretFinder:
    """For a value of STORE_REDACT_KEYS. Its patterns take some milliseconds to compile."""
    return SecretFinder(SecretNames(keys))


def _secret_after(
    text: str, at: int, form: str | None, name: str, before: str, rule: Rule
) -> Span | None:
    if rule is LIKELY_CODE:  # Errors have codes too: "exited with code 1234".
        if form == "assign" and before.endswith(("?", "&")):
            rule = Rule(is_key)
        elif form in ("label", "prose") and re.search(r"(?i)\byour [\w -]*\Z", before):
            rule = Rule(is_likely_code)
        else:
            return None
    is_code = rule is CODE or rule.hides is is_likely_code
    is_sentence = form == "prose" or (form == "flag" and not name.startswith("--"))
    if is_code and (is_sentence or form == "label"):
        code = _CODE_IN_PROSE.match(text, at)
        if code and is_likely_code(code[1]) and (form != "flag" or name == "code"):
            return code.span(1)
    if is_sentence and (form == "flag" or rule is not PASSWORD):
        return None
    start, end, is_secret = _value(text, at, form, name, before)
    value = text[start:end]
    # A long value goes in any case: to read it again for each name in it is quadratic.
    if len(value) > _LONGEST_VALUE:
        return start, end
    is_count = rule.is_plural and value.replace(",", "").isdecimal()
    if not is_secret or is_count or value.lower() in _ABSENT:
        return None
    return (start, end) if rule is LISTED or rule.hides(value) else None


def _value(text: str, at: int, form: str | None, name: str, before: str) -> tuple[int, int, bool]:
    """The start and end of the value after a name, and whether its setting marks it as secret."""
    opener = before[-1:]
    # A name may also be a part of an ARN or a Redis key, or the user in a URL.
    is_a_part = form == "label" and text[at - 1] == ":" and before.endswith((":", "://"))
    if is_a_part or (form == "tag" and not re.search(r"<(?:\w+:)?\Z", before)):
        return at, at, False
    if text.startswith(REDACTED, at):
        return at, at, False
    if form in _VALUES:
        return at, at + len(_matched(_VALUES[form], text, at)), True
    header = name.endswith(("authorization", "cookie"))
    if opening := _OPENING.match(text, at):
        start, end = opening.end(), _closing(text, opening.end(), opening[1])
        # `['password', 'email']` lists fields, and `'https://host/?token='` ends at its quote.
        listed = form == "pair" and not header and "-" not in name and is_word(text[start:end])
        return start, end, not listed and not (form == "assign" and opener in ("?", "&"))
    if name.endswith("authorization") and (credential := _SCHEME.match(text, at)):
        return *group(credential), True
    if name.endswith("cookie") and (cookies := _COOKIES.match(text, at)):
        return *cookies.span(), True
    in_connection_string = form == "assign" and (opener == ";" or text.startswith("{", at))
    if in_connection_string and (value := _matched(_TO_SEMICOLON, text, at)):
        return at, at + len(value), True
    value = _matched(_BARE, text, at).rstrip(",.:)]}\\")
    end = at + len(value)
    if form == "prose":  # "Your password is Xk3v9q", but not "The password is too short".
        return at, end, len(value) >= 6 and not is_word(value) and not value.isalpha()
    if form != "label":
        return at, end, True
    # A colon also ends a phrase: "Could not refresh token: connection refused".
    if _NOT_A_VALUE.fullmatch(value) or not any(map(str.isalnum, value)):
        return at, end, False
    if not is_word(value):
        return at, end, True
    starts_line = before.rstrip(" \t")[-1:] in ("", "\n")
    alone = _END_OF_CLAUSE.match(text, end) is not None
    return at, end, alone and (starts_line or name.endswith(_PASSWORD))


def _closing(text: str, start: int, quote: str) -> int:
    """Where a quoted value ends: at the same quote, escaped as deeply, or with its line."""
    mark, escapes = quote[-1], len(quote) - 1
    closing = re.compile(rf"(?<!\\)(?:\\{{{2 * escapes + 2}}})*+(\\{{{escapes}}}{mark})|(\n|\Z)")
    match = closing.search(text, start)
    return group(match)[0] if match else len(text)


def _matched(pattern: re.Pattern[str], text: str, at: int) -> str:
    return match[0] if (match := pattern.match(text, at)) else ""


def merged(text: str, spans: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        elif text[start:end] != REDACTED:
            joined.append((start, end))
    return joined


def quoted(text: str, secrets: Iterable[str]) -> Iterator[Span]:
    """Where the text repeats a secret that is known from elsewhere."""
    for secret in secrets:
        if secret in text:
            pattern = re.escape(secret)
            if len(secret) < UNMISTAKABLE_LENGTH:
                kind = r"\d" if secret.isdecimal() else "[A-Za-z]"
                pattern = rf"(?<!{kind}){pattern}(?!{kind})"
            yield from (match.span() for match in re.finditer(pattern, text))


def replace(text: str, spans: list[Span]) -> str:
    if not spans:
        return text
    kept = zip((0, *(end for _, end in spans)), (*(start for start, _ in spans), None), strict=True)
    return REDACTED.join(text[start:end] for start, end in kept)
