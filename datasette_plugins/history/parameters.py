"""Parsing the parameters of a request into the values that `History` takes."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from collector.core import values
from collector.history import error_lives, schedulers, suspects
from collector.model.keys import LAST_MS, first_seq
from collector.model.record import storable
from collector.query import filters
from collector.query.filters import FilterError, parse_filters, parse_parameter

# Each parameter's text, or its texts if it was repeated.
Given = Mapping[str, str | Sequence[str]]

_LARGEST_IN_FILE = first_seq(LAST_MS)
# A fleet raises it for each request. SQLite could not bind a key of that size.
LARGEST_KEY = ContextVar("largest_key", default=_LARGEST_IN_FILE)


def is_key(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 30 and int(text) <= LARGEST_KEY.get()


def _record(text: str) -> int:
    if not is_key(text):
        raise ValueError("the `record` or `key` of a row")
    return int(text)


def _incident_id(text: str) -> int:
    if not re.fullmatch(r"#?[0-9]{1,28}", text.strip()):
        raise ValueError("the incident_id of a row of /v1/incidents")
    return int(text.strip(" #\t\n"))


# Any other parameter is a filter, or else plain text.
_PARSERS: dict[str, Callable[[str], Any]] = {
    "limit": values.integer(0),
    "offset": values.integer(0),
    "step_ms": values.integer(0),
    "before": _record,
    "record": _record,
    "key": _record,
    "incident_id": _incident_id,
    "_next": _record,
    "new_since_ms": filters.since_ms,
    "new_in_any_queue": values.boolean,
    "sort": values.choice("newest", "slowest"),
    "of": values.choice("finishes", "unfinished"),
    "open": values.boolean,
    "selection": values.choice(*suspects.SELECTIONS),
}
# Lists of known words, each with its name in a URL.
_CHOICES = {
    "kind": ("kind", values.INCIDENT_KINDS),
    "error_status": ("status", error_lives.STATUSES),
    "scheduler_status": ("status", schedulers.STATUSES),
}


def parse(name: str, given: Given) -> Any:
    """One parameter's value, or None if it is absent or empty."""
    if name in filters.PARAMETERS:
        return getattr(parse_filters({name: given.get(name)}), name)
    repeats = given.get(name, ())
    texts = {storable(text) for text in ([repeats] if isinstance(repeats, str) else repeats)} - {""}
    if name == "status":
        return filters.parse_statuses(sorted(texts))
    if name in _CHOICES:
        return _choices(*_CHOICES[name], sorted(texts))
    if len(texts) > 1:
        raise FilterError(f"{name} is given more than once. Give it one value.")
    text = "".join(texts)
    if name in _PARSERS:
        return parse_parameter(name, text, _PARSERS[name]) if text.strip() else None
    return text or None


def is_given(texts: str | Sequence[str]) -> bool:
    """Dashboards send a blank, or a word for all, where nothing is chosen."""
    return parse_filters({"name": texts}).name is not None


def _choices(name: str, known: Sequence[str], texts: list[str]) -> tuple[str, ...] | None:
    """Known words, repeated or listed in any of the ways that `queue` takes."""
    listed = parse_filters({"queue": texts}).queue or ()
    words = re.findall(r"[^\s,{}]+", ",".join(listed))
    return tuple({parse_parameter(name, w, values.choice(*known)): 0 for w in words}) or None


def pinned(**times: int | None) -> dict[str, str]:
    """Times as parameters that mean the same later, so that "the last hour" does not move."""
    # A time this close to the epoch would be read as an age again. It is before any job anyway.
    return {
        name: str(ms if ms > filters.LONGEST_AGE_MS else 0)
        for name, ms in times.items()
        if ms is not None
    }
