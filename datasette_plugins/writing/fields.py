"""The fields of a write, from JSON or a form, checked and put into the form that is stored."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from collector.core import values
from collector.core.clock import DAY, HOUR, now_ms
from collector.model.record import storable
from collector.query.filters import (
    LONGEST_AGE_MS,
    FilterError,
    parse_age,
    parse_parameter,
    parse_time,
)

MAX_TEXT_CHARACTERS = 4000
_MAX_LINE_CHARACTERS = 200
_LONGEST_MUTE = 366 * DAY


def _line(text: str) -> str:
    if len(text) > _MAX_LINE_CHARACTERS or not text.isprintable():
        raise ValueError(f"one line of up to {_MAX_LINE_CHARACTERS} characters")
    return text


def _text(text: str) -> str:
    if len(text := text.replace("\r\n", "\n")) > MAX_TEXT_CHARACTERS:
        raise ValueError(f"up to {MAX_TEXT_CHARACTERS:,} characters")
    return text


def _url(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s/@]+(/\S{0,2000})?", text, re.I):
        raise ValueError("an http(s) URL without a login")
    return text


def _span(text: str) -> int:
    if not 0 < (span := parse_age(text) or 0) <= _LONGEST_MUTE:
        raise ValueError("a length of time up to a year, such as 30m, 2h or 7d")
    return span


def _time(text: str) -> int:
    try:
        if LONGEST_AGE_MS < (at := parse_time(text)) < now_ms() + HOUR:
            return at
    except ValueError:
        pass
    raise ValueError("a time that has come, in epoch milliseconds or as in 2026-01-31T14:00Z")


_PARSERS: dict[str, Callable[[str], Any]] = {
    "text": _text,
    "reason": _text,
    "url": _url,
    "for": _span,
    "at": _time,
    "queue": lambda text: values.queue_glob(_line(text)),
    "kind": lambda text: values.choice(*values.INCIDENT_KINDS)(text.replace("-", "_")),
}


def parse(given: Mapping[str, object], takes: tuple[str, ...]) -> dict[str, Any]:
    """Those that have a value. An unknown one is refused, since ignoring it could widen a mute."""
    parsed = {}
    for name, value in given.items():
        if name not in takes:
            raise FilterError(f"{name[:80]!r} is no field here. Use {', '.join(takes)}.")
        if isinstance(value, bool | list | dict):
            raise FilterError(f"{name} takes one text.")
        if text := "" if value is None else storable(str(value)).strip():
            parsed[name] = parse_parameter(name, text, _PARSERS.get(name, _line))
    return parsed
