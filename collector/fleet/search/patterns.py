"""Regular expressions for ClickHouse's `match`, which has no look-around. Job text is escaped."""

import re
from collections.abc import Iterable

from collector.query.matching import standing_alone
from collector.query.text import fold
from collector.query.tree import Phrase, WholeValue

_TOKEN = r"0-9a-z\x{80}-\x{10ffff}"
_INVISIBLE = r"(?:\p{Cf}|\\+u(?:00ad|20[026].|feff))*"
_GLOB_PART = re.compile(r"\[(\^?)(.[^\]]*)\]|.", re.DOTALL)


def phrases(wanted: Iterable[Phrase]) -> str:
    """One of these, in folded text in lower case. A token has no character that needs escaping."""
    gap = f"[^{_TOKEN}]"
    each = (
        f"{gap}+".join(one.tokens) + ("" if one.is_prefix else f"(?:$|{gap})") for one in wanted
    )
    return f"(?:^|{gap})(?:{'|'.join(each)})"


def whole_value(wanted: WholeValue) -> str:
    """For folded text in lower case."""
    folded = fold(wanted.value).encode().lower().decode()
    return standing_alone(wanted, _escaped(folded), _TOKEN)


def as_written(value: str) -> str:
    """For text as it is stored: the value in any case, with or without JSON's escapes."""

    def spellings(character: str) -> str:
        if character.isascii() and character.isalnum():
            return character
        cases = (case.encode("utf-16-be").hex(" ", 2) for case in (character, character.upper()))
        escapes = (r"\\+u" + units.replace(" ", r"\\+u") for units in dict.fromkeys(cases))
        return f"(?:{'|'.join([_escaped(character), *escapes])})"

    return "(?i)" + _INVISIBLE.join(map(spellings, value))


def glob(pattern: str) -> str:
    """What SQLite's `glob` means by this pattern."""

    def translated(part: re.Match[str]) -> str:
        if part[2] is None:
            return {"*": ".*", "?": ".", "[": "$."}.get(part[0]) or _escaped(part[0])
        ranges = re.findall("(.)(?:-(.))?", part[2], re.DOTALL)
        members = (f"{_escaped(first)}-{_escaped(max(first, last))}" for first, last in ranges)
        return f"[{part[1]}{''.join(members)}]"

    return f"(?s)^(?:{_GLOB_PART.sub(translated, pattern)})$"


def _escaped(text: str) -> str:
    return re.sub(r"[^0-9A-Za-z\x80-\U0010ffff]", lambda sign: rf"\x{{{ord(sign[0]):x}}}", text)
