"""Replaces what varies from job to job in a message, and keeps what names the cause."""

import re
from collections.abc import Callable

VALUE = "<value>"
_PLACEHOLDER = r"<(?:n|id|url|email|time|address|path|value)>"
PLACEHOLDERS = re.compile(rf"{_PLACEHOLDER}(?:[ ,:;./#-]{{0,3}}{_PLACEHOLDER})*+")
_LETTER = re.compile(r"[^\W\d_]")
_BEFORE_A_PART = re.compile(r"(?:[\w<-]|\w\.)\Z")
_AFTER_A_PART = re.compile(r"[\w-]|\.\w")
# These scripts put no space around a number or an id.
_UNSPACED = r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
_SCRIPT_CHANGE = re.compile(rf"(?<={_UNSPACED})(?=[0-9A-Za-z])|(?<=[0-9A-Za-z])(?={_UNSPACED})")

# Text in quotes is a job's data, unless a word beside it says that it is part of the program.
_NAME_BEFORE = re.compile(
    r"(?i)(?:column|relation|table|constraint|index|key|field|property|reading|setting|attribute"
    r"|argument|parameter|module|named|package|function|method|role|type|encoder|decoder|codec"
    r"|filter|option|model|format|update|into|from|join|set|where|and"
    r"|locator|getby\w{1,12})s?[ :(]{1,3}\Z"
)
_NAME_AFTER = re.compile(
    r"\.[\"`]| (?:object|argument|property|codec|is (?:not )?(?:required|defined|allowed)|must)"
)
_IDENTIFIER = re.compile(r"[#.@]?[A-Za-z_$][\w$.\[\]/@-]{0,99}")
# The fields of a printed object that describe the error. All others hold data.
_TELLING = r"(?i:error|err|code|type|status|reason|message|msg|title|detail|description|failed)"
_TELLING_BEFORE = re.compile(rf"{_TELLING}s?[\"']?[ :=\[]{{1,3}}\Z")
_QUOTED = r"""(?<![\w"'])b?(?:"(?:[^"\\]|\\.){0,500}+"|'(?:[^'\\]|\\.|(?<=\w)'(?=\w)){0,500}+')"""

_REASONS = (
    "Bad|Unauthori[sz]ed|Payment|Forbidden|Not|Method|Request|Conflict|Gone|Payload|Unprocessable"
    "|Too|Internal|Service|Gateway|Client|Server|status"
)
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_WEEKDAY = "(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:[a-z]{0,3}day)?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_CLOCK = (
    r"\d\d?:\d\d(?::\d\d(?:[.,]\d++)?(?: ?(?i:[ap]m)\b)?| ?(?i:[ap]m)\b)"
    r"(?:Z| ?(?:GMT|UTC|[A-Z]{1,2}[SDE]T\b))?(?:[+-]\d\d:?\d\d)?"
)
_HTTP_ERROR = r"(?:40[0-9]|41[0-5]|42[2-9]|451|50[0-47]|52[0-9])\b(?![.,:-]?\d)"
_URL = r"\b[a-z][a-z0-9+]{0,20}+://[^\s'\"<>)]*[^\s'\"<>):,.]"
# Not every ending of a host, because `user.email` and `order.id` are none.
_DOMAIN = (
    "com|org|net|io|dev|app|local|internal|edu|gov|biz|xyz|online|site|cloud|tech|club|social|cafe"
    "|(?!id|js|ts|py|to|at|on|is|ms|db|ok|ip|by|of|or|in|fn|go|rb|sh|so|tx|md|gz)[a-z]{2}"
)
_AMOUNT = r"\d++(?:[.,]\d++)*+"
_CURRENCY = "(?i:usd|eur|gbp|jpy|cny|inr|aud|cad|nzd|chf|sek|nok|dkk|pln|czk|brl|mxn|sgd|hkd|krw)"
_PROPER = r"[A-Z][a-zß-ž]{1,20}+\b"
_WORD_PART = re.compile(r"[A-Z]?[a-z]++|[A-Z]{3,}(?=[A-Z][a-z]{3})|[A-Z]++(?![a-z])|[A-Z]")
_TERMS = re.compile(
    r"[A-Z]{1,2}\d{4,5}|ORA-\d{5}|(?i:s3|ec2|ipv[46]|utf-?(?:8|16)|base64|sha-?\d{1,3}|md5|oauth2"
    r"|[hx]26[45]|mp[34]|u?int\d\d?|float\d\d|http2|x509|python3)"
)


def _kept(match: re.Match[str]) -> str:
    return match[0]


def _quoted(match: re.Match[str]) -> str:
    text, start, end = match.string, *match.span()
    quote, inner = match[0][-1], match[0].removeprefix("b")[1:-1]
    before = text[max(0, start - 24) : start]
    if before.lower().endswith(("constraint ", "column ", '".')):
        return match[0]  # Here even a hash is a name, as in TypeORM's "UQ_97672ac8…".
    if text.startswith(":", end) and before.rstrip().endswith(("{", ",")):
        return quote + without_values(inner) + quote  # The key of a printed object.
    named = (
        _NAME_BEFORE.search(before)
        or _NAME_AFTER.match(text, end)
        or match[0] == text
        or "]." in inner
    )
    if (named and _IDENTIFIER.fullmatch(inner)) or _TELLING_BEFORE.search(before):
        kept = without_values(inner.replace("\\" + quote, quote))
        return kept if PLACEHOLDERS.fullmatch(kept) else quote + kept + quote
    return VALUE


def _backticked(match: re.Match[str]) -> str:
    inner = match[0][1:-1]
    is_name = re.fullmatch(r"[A-Za-z_.]++\d?(?:[_.][A-Za-z_.]++)?", inner) and not _is_random(inner)
    return match[0] if is_name else f"`{without_values(inner)}`"


def _assignment(match: re.Match[str]) -> str:
    name, _, value = match[0].partition("=")
    if not _TELLING_BEFORE.search(f"{name}="):
        return f"{name}=<value>"
    return match[0] if len(value) <= 3 else f"{name}={without_values(value)}"  # As `status=404`.


def _address(match: re.Match[str]) -> str:
    """A service's port tells PostgreSQL from Redis. The system hands out higher ones at random."""
    port = re.search(r"(?<!:):(\d{2,5})\Z", match[0])
    return f"<address>:{port[1]}" if port and int(port[1]) < 32768 else "<address>"


def _url(match: re.Match[str]) -> str:
    """The number after a URL is the status that it answered with."""
    return re.sub(_URL, "<url>", match[0])


def _word(match: re.Match[str]) -> str:
    word = match[0]
    if _TERMS.fullmatch(word):
        return word
    return "<id>" if re.search(r"\d", word) or _is_random(word) else word


def _is_random(word: str) -> bool:
    """Whether letters without a digit are an id: their case changes too often for words."""
    if len(word) < 7:
        return False
    if re.fullmatch(r"[a-f]{7,}|[a-z]{2,6}[_-](?=[a-z]*+[A-Z])[A-Za-z]{12,}", word):
        return True
    parts = _WORD_PART.findall(word)
    mixed = not (word.islower() or word.isupper())
    return mixed and len(word) >= 14 and sum(len(part) <= 2 for part in parts) >= 3


# The first rule that matches at a position wins. Each starts only where a word starts.
_RULES: tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...] = (
    (rf"{_PLACEHOLDER}", _kept),
    (r"\[redacted\]", VALUE),
    (_QUOTED, _quoted),
    (r"「[^」]{0,200}+」|『[^』]{0,200}+』|«[^»]{0,200}+»|„[^“”]{0,200}+[“”]", VALUE),
    (r"(?:\+\d{1,3} ?)?\(\d{2,4}\) ?\d{3}[\d -]{2,12}\d|\+\d[\d ()-]{5,16}\d\b", "<n>"),  # A phone.
    (r"`[^`]{1,200}+`", _backticked),
    (
        r"(?i:\b(?:https?(?:/[\d.]{1,3})?|smtp|status(?: ?code)?|error(?: code)?|code|errno"
        r"|sqlstate|signal|returned|answered|(?:responded|replied|failed|rejected)(?: with)?)"
        r")[ :=(\[]{1,3}\d{1,5}\b(?![.:-]?\d| ?(?:ms|rows|bytes|items|results|times)\b)",
        _kept,
    ),
    (r"(?:(?<=[cC]ode\":)|(?<=status\":)|(?<=[cC]ode[\"']: )|(?<=status[\"']: ))\d{1,5}\b", _kept),
    (rf"\b[1-5]\d\d(?= (?:{_REASONS})\b)|^[45]\d\d\b(?![.,]\d)|\([45]\d\d\)", _kept),
    (r"(?:\b[45]\d\d[ -]|(?<=\b[45]\d\d[ -]))[45]\.\d{1,3}\.\d{1,3}\b", _kept),  # An SMTP reply.
    (r"(?<!\*)\*{3,}+\w*+", "<id>"),  # A key that its service has masked.
    (rf"(?:(?<=\bfor )|(?<=[Uu]ser )|(?<=ustomer )){_PROPER} {_PROPER}(?! [A-Z])", VALUE),
    (rf"(?>{_URL})(?:(?: [a-z]{{1,12}})?[ :=>(-]{{1,4}}{_HTTP_ERROR})?", _url),
    (r"(?<=\bbranch )[\w.]++[/-][\w./-]++", VALUE),
    (r"\barn:aws[^\s'\"]++", "<id>"),
    (r"(?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)++", "<email>"),
    (rf"\b\d{{4}}-\d\d-\d\d(?:[T ]{_CLOCK})?(?![\w-])", "<time>"),
    (
        rf"\b(?:{_WEEKDAY},? )?(?:{_MONTH} {_DAY}|{_DAY}[ -]{_MONTH}|{_MONTH}(?= \d{{4}}))\b"
        rf"(?:,? \d{{4}}\b|-\d{{2,4}}\b)?(?:,? {_CLOCK}(?: \([A-Za-z ]{{1,40}}\))?)?",
        "<time>",
    ),
    (rf"\b{_CLOCK}", "<time>"),
    (r"\b\d{1,3}(?:\.\d{1,3}){3}(?::\d++)?\b", _address),
    (r"\b[0-9A-F]{2,}+(?::[0-9A-F]{2,}+){3,}+\b", "<id>"),  # A fingerprint, or a request's id.
    (r"(?<![\w:])\[?[0-9a-f]{0,4}(?::[0-9a-f]{0,4}){2,7}\]?(?::\d++)?(?![\w:])", _address),
    (r"(?<=ENOTFOUND )\S++|(?<=EAI_AGAIN )\S++|\blocalhost:\d++", _address),
    (
        rf"(?<![\w.-])(?:[a-z0-9_*-]++\.){{1,8}}(?:(?:{_DOMAIN})\b"
        r"(?![.(]\w)(?::\d++)?|[a-z]++:\d{2,5}\b)(?:/[^\s'\"<>)]*+)?",
        _address,
    ),
    (
        r"(?<![\w.@~/<-])(?:[A-Z]:\\[^\s'\"]++|[\w.@~-]*+(?:/[\w.@+%~-]++){2,}+/?(?:\?[^\s'\"]++)?)",
        "<path>",
    ),
    (
        r"(?<![\w./-])(?!page\.pdf:)[\w./-]{1,200}\.(?i:jpe?g|png|gif|webp|heic|svg|pdf|csv|xlsx?|docx?|zip|gz"
        r"|mp[34]|mov|wav|webm|txt|md|xml|html)\b(?!\()",
        "<path>",
    ),
    (r"\b[A-Za-z_]\w{0,40}+=[^\s'\",;()\[\]{}<=]++", _assignment),
    (r"(?<![\w-])(?:\d++(?:\.\d++)?(?:ms|[smhd])){1,4}+(?![\w-])", "<time>"),
    (rf"(?<![\w-])-?[€£¥₹]?{_AMOUNT}(?: ?[kKMGT]i?B\b| ?€| {_CURRENCY})?(?![\w-])", "<n>"),
    (rf"-?\${_AMOUNT}(?: {_CURRENCY}\b)?", "<n>"),
    (r"\b(?:repeat|bull):[\w:.-]*\w", "<id>"),
    (r"[\w-]++", _word),
)
_VARYING = re.compile("|".join(f"({rule})" for rule, _ in _RULES))


def without_values(text: str) -> str:
    if not text.isascii():
        text = _SCRIPT_CHANGE.sub(" ", re.sub("[‘’]", "'", re.sub("“([^“”]*+)”", r'"\1"', text)))
    pattern = _VARYING.sub(_replace, text)
    # Lists differ in length, also where each item has a label, as in `DNS:a.com, DNS:b.com`.
    return re.sub(rf"((?:\b\w{{1,20}}+:)?{_PLACEHOLDER})(?:, ?\1)++", r"\1", pattern)


def has_words(pattern: str) -> bool:
    return bool(_LETTER.search(PLACEHOLDERS.sub("", pattern)))


def replace_word(pattern: str, word: str) -> str:
    """Make a value of the word wherever it stands by itself."""
    result, *pieces = pattern.split(word)
    for piece in pieces:
        is_part = _BEFORE_A_PART.search(result[-2:]) or _AFTER_A_PART.match(piece)
        result += (word if is_part else VALUE) + piece
    return re.sub(f"([\"'`]){VALUE}\\1", VALUE, result)


def _replace(match: re.Match[str]) -> str:
    replacement = _RULES[(match.lastindex or 1) - 1][1]
    return replacement if isinstance(replacement, str) else replacement(match)
