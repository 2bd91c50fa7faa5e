"""Secrets that show by their own shape, wherever they stand.

Every pattern either consumes what it reads or reads a bounded stretch, so the time is linear in the
length of the text.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

from collector.redaction.secret_values import (
    Test,
    is_card,
    is_generated,
    is_key,
    is_likely_code,
    is_word,
)

Span = tuple[int, int]


class Shape(NamedTuple):
    hint: str  # For RE2: what any text with this shape holds, also when it stands in JSON.
    find: Callable[[str], Iterator[Span]]


def _shape(hint: str, pattern: str, is_secret: Test = bool) -> Shape:
    """The group that matched is the secret."""
    matches = re.compile(pattern, re.ASCII).finditer
    return Shape(
        hint, lambda text: (group(m) for m in matches(text) if is_secret(m[m.lastindex or 0]))
    )


def group(match: re.Match[str]) -> Span:
    return match.span(match.lastindex or 0)


_PREFIX = (
    r"(?:(?:gh[pousr]|github_pat|[sr]k_live|[sr]k_test|whsec|shp(?:at|ss|ca))_"
    r"|(?:sk|xox[abeprs]|xapp|glpat|xkeysib)-)"
)
# The start of a path's part that makes a link one to sign in with, such as `/password-reset`.
_PURPOSE = (
    r"/(?:[a-z]{1,12}[_-])?(?i:reset|recover|forgot|(?:set)?password|verif|confirm|activat|invit"
    r"|magic|log-?in|sign-?in|token|unsubscribe|otp|join)"
)
_LINK = re.compile(rf"{_PURPOSE}[\w.-]{{0,24}}+(?=[/?#])([^\s\"'<>()\]\\]++)", re.ASCII)
# An id in a path follows the name of its collection, as in `/v1/orders/…`. A key follows these.
_BEFORE_KEY = r"/(?:v\d\d?|(?i:(?:api[_-]?)?key)|hooks|IncomingWebhook)/"
# Some services call their key an id, or shorten its name.
_KEY_PARAMETER = r"(?i:(?:app|api)_?id|(?:app|ws)key|ak|tk)="
_ENCODED_SEPARATOR = re.compile(r"(?i)%(?:2[36f]|3[df])")
_PURCHASE = re.compile(r"(?i)order|booking|checkout|payment|invoice")
_PART = re.compile(r"(?:[?&;#]([\w-]++)=|[/?#])([^/?&;#\s]++)")
_NO_TOKEN_PARAMETER = re.compile(
    r"(?i)utm_.*|(?:.*_)?(?:u?id|url|uri)|(?-i:.*Id)|next|re(?:dir|turn).*"
)


def _links(text: str) -> Iterator[Span]:
    for link in _LINK.finditer(text):
        start, end = link.span(1)
        # An order is confirmed and a payment verified too, and their links hold only their ids.
        path = text[max(0, link.start() - 16) : start].rpartition(".")[2]
        if not _PURCHASE.search(path):
            yield from link_tokens(text, start, end)


def _encoded_links(text: str) -> Iterator[Span]:
    """A link inside another, as a click tracker or a `?next=` carries it."""
    escapes = [m.start() - 2 * n for n, m in enumerate(_ENCODED_SEPARATOR.finditer(text))]
    for start, end in _links(_ENCODED_SEPARATOR.sub(lambda m: unquote(m[0]), text)):
        yield start + 2 * bisect_left(escapes, start), end + 2 * bisect_left(escapes, end)


def link_tokens(text: str, start: int, end: int) -> Iterator[Span]:
    """The random parts of a link to sign in with, in its path, its query or its fragment."""
    for part in _PART.finditer(text, start, end):
        name, value, at = part[1] or "", part[2].rstrip(".,:!"), part.start(2)
        is_token = is_generated(value) or (name == "code" and is_likely_code(value))
        is_host = text.endswith("//", 0, at)
        if is_token and not is_host and not _NO_TOKEN_PARAMETER.fullmatch(name):
            yield at, at + len(value)


SHAPES = (
    # A URL's password, which people also write with a bare `@`, `/` or `#` in it.
    _shape(
        r"://[^\s\"]*@",
        r"://(?:[^\s/:?#\"<>\[]*+:(?:([^\s/?#\"<>]+)@"
        r"|(?!\d{1,5}(?![\w+=]))((?:(?!://)[^\s@\"<>]){1,256}+)@)|([\w%~+=-]{20,}+):?@)",
    ),
    _shape(
        r"://(?:hooks\.slack|discord|api\.telegram)",
        r"://(?:hooks\.slack\.com/(?:services|workflows|triggers)/\w++/\w++/([\w/]++)"
        r"|discord(?:app)?\.com/api/webhooks/\d++/([\w-]++)"
        r"|api\.telegram\.org/bot\d++:([\w-]++))",
    ),
    _shape(rf"{_BEFORE_KEY}[\w-]{{20}}", rf"{_BEFORE_KEY}([\w-]{{20,}}+)(?!\.\w)", is_key),
    # Up to 24 characters, it is more likely a record's id, as MongoDB makes them.
    _shape(rf"{_KEY_PARAMETER}[\w-]{{25}}", rf"[?&;]{_KEY_PARAMETER}([\w-]{{25,}}+)", is_key),
    # The prefix stays, and tells which kind of token it was. Lower-case words after it are a name.
    _shape(
        rf"(?:^|[^A-Za-z0-9]|\\\w+){_PREFIX}",
        rf"(?<![A-Za-z0-9]){_PREFIX}(?=[\w-]{{16}})(?=[\w-]{{0,64}}?[A-Za-z0-9]{{13}})([\w-]++)",
    ),
    _shape(r"(?:npm|hf)_[A-Za-z0-9]{16}", r"\b(?:npm|hf)_([A-Za-z0-9]{30,}+)"),
    # A key that was cut short has no END line, and is redacted to the end of the text.
    _shape(
        "PRIVATE KEY", r"BEGIN [A-Z0-9 ]{0,16}PRIVATE KEY(?: BLOCK)?-----((?s:.+?))(?:-----END|\Z)"
    ),
    _shape(r"eyJ[\w-]*\.", r"(eyJ(?<![\w-]eyJ)[\w-]{8,}+\.[\w-]*+\.[\w.-]{8,}+)"),
    _shape("AIza", r"AIza([\w-]{35})"),
    _shape(r"SG\.", r"SG\.([\w-]{22}\.[\w-]{43})"),
    _shape(" --?u", r" (?:-u|--user) ['\"]?[^\s:]{1,128}+:(?!\d++(?!\S))([^\s'\"]++)"),
    _shape(" -p", r"(?:mysql|mariadb)[^\n|;&]{0,200}? -p['\"]?([^\s'\"]++)"),
    _shape(
        "(?i:sig(?:nature)?=)", r"[?&;](?i:sig|(?:x-amz-|x-goog-|oauth_)?signature)=([\w%+/=~-]++)"
    ),
    _shape(
        "(?i:bearer[ %])",
        r"(?i:bearer)(?: ++|%20)([\w.~+/=%-]{8,}+)",
        lambda token: not is_word(token.rstrip(".")),
    ),
    _shape(
        r"\d is your ",
        r"(?<![\w.])(\d{4,8}) is your (?:[\w-]{1,20}+ ){0,4}?(?i:(?:pass)?code|otp|pin|password)\b",
    ),
    _shape(
        r"\d{4}[ -]?\d{4}[\d -]{6}",
        r"(?<![\w./-])[2-6]\d{3}[ -]?(?:\d{4}[ -]?\d{4}[ -]?\d{4}|\d{6}[ -]?\d{5})(?![\w/-]|\.\d)",
        is_card,
    ),
    Shape(rf"{_PURPOSE}[\w.-]*[/?#]", _links),
    Shape(rf"%2[Ff]{_PURPOSE[1:]}[\w.-]*[%/?#]", _encoded_links),
)
