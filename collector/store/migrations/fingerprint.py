"""The error groups of format 1, whose ids go on selecting rows. These rules must never change."""

import functools
import hashlib
import re

ID_LENGTH = 12
_PATTERN_LENGTH = 200
_REASONS = (
    "Bad|Unauthori[sz]ed|Payment|Forbidden|Not|Method|Request|Conflict|Gone|Payload|Unprocessable"
    "|Too|Internal|Service|Gateway|Client|Server|status"
)
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_CLOCK = r"\d\d?:\d\d:\d\d(?:[.,]\d+)?(?: ?[AP]M)?(?:Z| ?(?:GMT|UTC))?(?:[+-]\d\d:?\d\d)?"

# The first rule that matches at a position wins. A rule without a placeholder keeps its text.
_RULES: tuple[tuple[str, str | None], ...] = (
    (
        r"(?i:\b(?:https?(?:/[\d.]+)?|smtp|status(?: ?code)?|error(?: code)?|exit(?:ed with)? code"
        r"|errno|sqlstate|signal|returned|responded(?: with)?|(?:failed|rejected) with(?: code)?)"
        r")[\"']?[ :=(\[]{1,3}\d{1,5}\b(?![.:-]?\d| ?(?:ms|rows|bytes|items|results)\b)",
        None,
    ),
    (r"(?i:\bcode)[\"']?[ :=]{1,3}\d{1,3}\b", None),
    (rf"\b[1-5]\d\d(?= (?:{_REASONS})\b)|^[45]\d\d\b(?![.,]\d)|\([45]\d\d\)", None),
    (r"\b(?:[EPT]\d{4,5}|ORA-\d{5}|S3|EC2|IPv[46]|(?i:utf-?8|base64|sha-?256|oauth2))\b", None),
    (r"\b[a-z][a-z0-9+]*://[^\s'\"<>)]+", "<url>"),
    (r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+", "<email>"),
    (rf"\b\d{{4}}-\d\d-\d\d(?:[T ]{_CLOCK})?", "<time>"),
    (
        rf"\b(?:[A-Z][a-z]{{2}},? )?(?:{_MONTH} \d\d?,?|\d\d? {_MONTH}) \d{{4}}(?:,? {_CLOCK})?",
        "<time>",
    ),
    (rf"\b{_CLOCK}", "<time>"),
    (r"\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?\b", "<address>"),
    (r"(?<![\w:])\[?[0-9a-f]{0,4}(?::[0-9a-f]{0,4}){2,7}\]?(?::\d+)?(?![\w:])", "<address>"),
    (r"\b[a-z][\w-]*(?:\.[\w-]+)+:\d{2,5}\b|\blocalhost:\d+", "<address>"),
    (r"(?<=ENOTFOUND )\S+|(?<=EAI_AGAIN )\S+", "<address>"),
    (r"(?<![\w.])(?:/[\w.@+-]+){2,}", "<path>"),
    (r"(?<!\w)-?\d+(?:[.,]\d+)*(?=(?:ms|s|m|h|[kKMG]i?B)?(?![\w-]))", "<n>"),
    (r"\b[a-z]{2,5}_(?=[a-z]*[A-Z])[A-Za-z]{12,}\b|\b[a-f]{8,}\b(?!-)", "<id>"),
    (r"(?<![\w-])(?=[\w-]*\d)\w[\w-]*", "<id>"),
)
_VARYING = re.compile("|".join(f"({rule})" for rule, _ in _RULES))


@functools.lru_cache(maxsize=256)
def fingerprint(error: str) -> tuple[str, str]:
    """The id and the pattern of the group that an error belongs to."""
    # Some libraries put the cause on a later line, so lines are joined, up to the stack frames.
    message = re.split(r"\n\s+at ", error[:600], maxsplit=1)[0]
    pattern = _VARYING.sub(_placeholder, " ".join(message.split()))
    # A bare number and an id often stand in the same place, as do lists of different lengths.
    pattern = re.sub(r"(<\w+>)(?:, ?\1)+", r"\1", pattern)[:_PATTERN_LENGTH]
    digest = hashlib.blake2b(pattern.replace("<id>", "<n>").encode(), digest_size=ID_LENGTH // 2)
    return digest.hexdigest(), pattern


def _placeholder(match: re.Match[str]) -> str:
    return _RULES[(match.lastindex or 1) - 1][1] or match[0]
