"""Finds secrets inside text, by the name before them or by their own shape.

Every pattern starts at a literal and either consumes what it reads or reads a bounded stretch,
so the time is linear in the length of the text.
"""

import re
from collections.abc import Iterator

from collector.redaction.secret_names import SecretNames, backwards, fold, is_word

REDACTED = "[redacted]"

Span = tuple[int, int]


def _after(separator: str, *prefixes: str) -> str:
    return "|".join(f"(?<={prefix}{separator})" for prefix in prefixes)


def _prefixed(separator: str, *prefixes: str) -> str:
    """Tokens such as `ghp_…`. The prefix stays, and tells which kind of token it was."""
    behind = _after(separator, *(f"(?<![A-Za-z0-9]){prefix}" for prefix in prefixes))
    # Lower-case words after a prefix make a name, such as `npm_package_version`.
    return rf"{separator}(?=[\w-]{{16}})(?:{behind})(?=[\w-]{{0,64}}?[A-Za-z0-9]{{13}})([\w-]++)"


_UNDERSCORED = ("gh[pousr]", "github_pat", "[sr]k_live", "[sr]k_test", "whsec", "shp(?:at|ss|ca)")
_DASHED = ("sk", "xox[abeprs]", "xapp", "glpat", "xkeysib")

# In each pattern, the group that matched is the secret.
_SHAPES = tuple(
    re.compile(pattern, re.ASCII)
    for pattern in (
        # A URL's password, which people also write with a bare `@`, `/` or `#` in it.
        r"://(?:[^\s/:?#\"<>\[]*+:(?:([^\s/?#\"<>]+)@"
        r"|(?!\d{1,5}(?![\w+=]))((?:(?!://)[^\s@\"<>]){1,256}+)@)"
        r"|([\w%~+=-]{20,}+):?@"
        r"|hooks\.slack\.com/(?:services|workflows|triggers)/\w++/\w++/([\w/]++)"
        r"|discord(?:app)?\.com/api/webhooks/\d++/([\w-]++)"
        r"|api\.telegram\.org/bot\d++:([\w-]++))",
        _prefixed("_", *_UNDERSCORED) + r"|_(?:(?<=\bnpm_)|(?<=\bhf_))([A-Za-z0-9]{30,}+)",
        _prefixed("-", *_DASHED),
        # A key that was cut short has no END line, and is redacted to the end of the text.
        r"BEGIN [A-Z0-9 ]{0,16}PRIVATE KEY(?: BLOCK)?-----((?s:.+?))(?:-----END|\Z)",
        r"(eyJ(?<![\w-]eyJ)[\w-]{8,}+\.[\w-]*+\.[\w.-]{8,}+)",
        r"AIza([\w-]{35})",
        r"SG\.([\w-]{22}\.[\w-]{43})",
        r" (?:-u|--user) ['\"]?[^\s:]{1,128}+:(?!\d++(?!\S))([^\s'\"]++)",
    )
)
# What the shapes begin with. These hold for text inside JSON too, so they ignore word boundaries.
_SHAPE_HINTS = tuple(
    re.compile(pattern.encode()).search
    for pattern in (
        r"://(?:[^/:@]*+[:@]|hooks\.s|discord|api\.tele)",
        rf"_(?=[\w-]{{16}})(?:{_after('_', *_UNDERSCORED, 'npm', 'hf')})",
        rf"-(?<=[^\dA-Z]-)(?:(?<=--)|(?<= -)u|{_after('-', *_DASHED)})",
    )
)
_A, _J, _Z = b"AJz"
# Most keys and values are one short word, which leaves no room for a name and a secret.
_TOO_PLAIN = re.compile(r"[\w.@]{0,19}").fullmatch
_BEARER = re.compile(r"bearer(?: ++|%20)([\w.~+/=%-]{8,}+)")

# Names that are ordinary elsewhere, but carry a credential in a URL's query.
_PARAMETERS = ("?key", "&key", "?sig", "&sig", ";sig", "signature")
_PARAMETER = re.compile(
    r"[?&;](?:(?:sig|(?:x-amz-|x-goog-|oauth_)?signature)=([\w%+/=~-]++)"
    r"|(?<!;)key=([a-z0-9]{20,}+)(?![\w./%-]))"
)

_QUOTE = r"\\{0,7}+[\"']"
_SEPARATOR = (
    rf"(?:(?P<assign>(?:\]|%5d)?=(?![=>~ ]))|(?:%5d)?(?P<encoded>%3d)|(?P<key>\)=\()|(?P<tag>>)"
    rf"|{_QUOTE}, ?(?:{_QUOTE})?value(?:{_QUOTE})?: ?(?={_QUOTE})"
    rf"|(?P<pair>{_QUOTE}, ?(?={_QUOTE}))"
    rf"|(?P<label>(?:{_QUOTE})?\]? {{0,32}}+(?::|=>|=(?= ))[ \t]{{0,32}}+)|(?P<flag> (?!-)))"
)
_NAME_BEFORE = re.compile(r"[\w-]*+")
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
_PASSWORD = ("password", "passwd", "passphrase", "pwd")


class SecretFinder:
    def __init__(self, names: SecretNames) -> None:
        self._names = names
        self._name_hint = backwards((*names.endings, *_PARAMETERS)).search
        # Bytes cannot be put in lower case beyond ASCII, so such names leave no shortcut.
        self._no_hints = not "".join(names.endings).isascii()
        spelled = ("[_-]?".join(map(re.escape, ending)) for ending in names.endings)
        self._named = re.compile(f"(?:{'|'.join(spelled)})(?P<end>){_SEPARATOR}")

    def suspects(self, raw: bytes) -> bool:
        """A quick test that is never false for text, or JSON, with a secret in it."""
        folded = fold(raw)
        url, underscored, dashed = _SHAPE_HINTS
        return bool(
            self._no_hints
            or self._name_hint(folded[::-1])
            or url(raw)
            or underscored(raw)
            or dashed(raw)
            or b"bearer" in folded
            # One byte is found far faster than three, and most text lacks these letters.
            or (_J in raw and b"eyJ" in raw)
            or (_A in raw and _Z in raw and b"AIza" in raw)
            or b"SG." in raw
        )

    def find(self, text: str) -> list[Span]:
        """Where the secrets are, in order and without overlaps."""
        if _TOO_PLAIN(text):
            return []
        return self.search(text) if self.suspects(text.encode(errors="replace")) else []

    def search(self, text: str) -> list[Span]:
        """The same as `find`, without the quick test."""
        lower = text.replace("İ", "I").lower()  # That letter alone would become two.
        spans = [_group(match) for shape in _SHAPES for match in shape.finditer(text)]
        spans += map(_group, _PARAMETER.finditer(lower))
        for start, end in map(_group, _BEARER.finditer(lower)):
            if not is_word(text[start:end].rstrip(".")):
                spans.append((start, end))
        spans += self._named_values(text, lower)
        merged: list[Span] = []
        for start, end in sorted(spans):
            if merged and start <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
            elif text[start:end] != REDACTED:
                merged.append((start, end))
        return merged

    def _named_values(self, text: str, lower: str) -> Iterator[Span]:
        position = 0
        while match := self._named.search(lower, position):
            position, end = match.end(), match.start("end")
            before = text[max(0, end - 128) : end]
            name = _matched(_NAME_BEFORE, before[::-1], 0)[::-1]
            before = before.removesuffix(name)
            whole = text[match.start() : end] if len(name) < end - match.start() else name
            if not self._names.is_secret(whole) and whole.lower() != "auth":
                continue
            start, stop, secret = _value(text, position, match.lastgroup, whole.lower(), before)
            value = text[start:stop]
            secret = secret and value.lower() not in _ABSENT
            # A long value goes in any case: to read it again for each name in it is quadratic.
            if len(value) > 256 or (secret and self._names.hides(whole, _typed(value))):
                yield start, stop
                position = stop


def _value(text: str, at: int, form: str | None, name: str, before: str) -> tuple[int, int, bool]:
    """The start and end of the value after a name, and whether its setting marks it as secret."""
    opener = before[-1:]
    if (
        (form == "flag" and not name.startswith("--"))
        or (form == "tag" and not re.search(r"<(?:\w+:)?\Z", before))
        or (form == "label" and opener == ":" and text[at - 1] == ":")  # An ARN or a Redis key.
    ):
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
        return *_group(credential), True
    if name.endswith("cookie") and (cookies := _COOKIES.match(text, at)):
        return *cookies.span(), True
    in_connection_string = form == "assign" and (opener == ";" or text.startswith("{", at))
    if in_connection_string and (value := _matched(_TO_SEMICOLON, text, at)):
        return at, at + len(value), True
    value = _matched(_BARE, text, at).rstrip(",.:)]}\\")
    end = at + len(value)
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
    return _group(match)[0] if match else len(text)


def _matched(pattern: re.Pattern[str], text: str, at: int) -> str:
    return match[0] if (match := pattern.match(text, at)) else ""


def _group(match: re.Match[str]) -> Span:
    return match.span(match.lastindex or 0)


def _typed(value: str) -> str | int:
    return int(value) if len(value) < 4 and value.isdecimal() else value


def replace(text: str, spans: list[Span], mark: str = REDACTED) -> str:
    if not spans:
        return text
    kept = zip((0, *(end for _, end in spans)), (*(start for start, _ in spans), None), strict=True)
    return mark.join(text[start:end] for start, end in kept)
