"""The filters that the API, the console and the command line share, parsed from text."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from collector.core import values
from collector.core.clock import DAY, SECOND, UNITS, now_ms
from collector.core.errors import UsageError
from collector.model.keys import LAST_MS
from collector.model.record import ENDED_STATUSES, OPEN_STATUSES, STATES, storable

MAX_QUERY_LENGTH = 2000
MAX_NAMES = 2000
LONGEST_AGE_MS = 10**11  # Up to this, `since_ms` is an age. Above it, it is a time.
STATUSES = OPEN_STATUSES + ENDED_STATUSES
# An id or a worker's name may begin or end with a space, so these are taken as they are.
_VERBATIM = ("id", "worker", "scheduler_id")
_TEN_YEARS = 3653 * DAY
_EVERYTHING = (".*", "All", "$__all")
_AMOUNT = (
    r"([0-9]{1,9}(?:\.[0-9]+)?) *"
    r"(seconds?|secs?|minutes?|mins?|hours?|hrs?|days?|weeks?|[smhdw]) *"
)


class FilterError(UsageError):
    """A malformed parameter."""


@dataclass(frozen=True)
class Filters:
    """Each field is named like its URL parameter, and is None where nothing is filtered."""

    q: str | None = None
    queue: tuple[str, ...] | None = None
    name: tuple[str, ...] | None = None
    state: str | None = None
    errored: bool | None = None
    stalled: bool | None = None
    error_group: str | None = None
    trace_id: str | None = None
    min_duration_ms: int | None = None
    since_ms: int | None = None
    until_ms: int | None = None
    id: str | None = None
    worker: str | None = None
    scheduler_id: str | None = None
    query: str | None = None
    # Which collectors of a fleet are asked. A single file ignores it.
    instance: tuple[str, ...] | None = None

    def is_empty(self) -> bool:
        """Choosing instances is not yet a search."""
        return self == Filters(instance=self.instance)


PARAMETERS = tuple(item.name for item in fields(Filters))


def exact(name: str) -> str:
    """A queue or job name as a filter that means only that name, even `All` or `{a,b}`."""
    return name if parse_filters({"name": name}).name == (name,) else json.dumps([name])


def parse_filters(parameters: Mapping[str, str | Sequence[str] | None]) -> Filters:
    """Read the parameters that are filters, each a text or its repeats, and ignore the others."""
    parsed: dict[str, Any] = {}
    for name in PARAMETERS:
        given = parameters.get(name) or ()
        texts = [storable(text) for text in ([given] if isinstance(given, str) else given)]
        texts = list(dict.fromkeys(t for t in texts if (t if name in _VERBATIM else t.strip())))
        if not texts:
            continue
        if name in ("queue", "name", "instance"):
            parsed[name] = _names(name, texts)
        elif len(texts) > 1:
            raise FilterError(f"{name} is given more than once. Give it one value.")
        elif name in _VERBATIM:
            parsed[name] = texts[0]
        else:
            parsed[name] = parse_parameter(name, texts[0], _PARSERS[name])
    return Filters(**parsed)


def parse_statuses(texts: Sequence[str]) -> tuple[str, ...] | None:
    """The statuses of unfinished jobs, repeated or listed in any of the ways that `queue` takes."""
    if any(text in _EVERYTHING for text in texts):
        return None
    words = (word for text in texts for word in re.findall(r'[^\s,"{}\[\]]+', text))
    statuses = []
    for word in words:
        if word.capitalize() in STATES:
            raise FilterError(f"status is for unfinished jobs. Did you mean state={word}?")
        statuses.append(parse_parameter("status", word.replace("_", "-"), values.choice(*STATUSES)))
    return tuple(dict.fromkeys(statuses)) or None


def parse_parameter(name: str, text: str, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(text.strip())
    except ValueError as error:
        raise FilterError(f"{name} takes {error}, not {text[:80]!r}.") from None


def _names(parameter: str, texts: list[str]) -> tuple[str, ...] | None:
    if any(text in _EVERYTHING for text in texts):
        return None
    names = tuple(dict.fromkeys(name for text in texts for name in _split_names(text)))
    if parameter == "instance":  # In a link, Grafana writes braces around a single choice too.
        names += tuple(text[1:-1] for text in texts if re.fullmatch(r"\{.+\}", text))
    if len(names) > MAX_NAMES:
        raise FilterError(f"{parameter} takes up to {MAX_NAMES} names. Leave it out for all.")
    return names or None


def _split_names(text: str) -> list[str]:
    if text.startswith("["):
        try:
            array = json.loads(text)
        except (ValueError, RecursionError):
            return [text]
        if all(isinstance(item, str) for item in array):
            return [storable(item) for item in array]
    # Grafana's {a,b}. With no comma, the braces are a cluster hash tag and part of the name.
    if re.fullmatch(r"\{.*,.*\}", text, re.DOTALL):
        return [*text[1:-1].split(","), text]
    return [text]


def _query(text: str) -> str:
    if len(text) > MAX_QUERY_LENGTH:
        raise ValueError(f"up to {MAX_QUERY_LENGTH} characters")
    return text


def _state(text: str) -> str | None:
    listed = [] if text in _EVERYTHING else _split_names(text)
    if text.startswith("{"):
        listed = listed[:-1] or listed
    states = set(map(values.choice(*STATES), listed))
    return states.pop() if len(states) == 1 else None


def until_ms(text: str) -> int:
    expected = "a time in epoch milliseconds, such as 1767225600000"
    amount = _amount(text, expected)
    if 10**9 <= amount <= LONGEST_AGE_MS:  # Seconds, which would silently match nothing.
        raise ValueError(expected)
    return amount


def since_ms(text: str) -> int:
    """A time, or a number of milliseconds before now."""
    expected = "a time in epoch milliseconds, or an age such as 3600000 for an hour"
    amount = _amount(text, expected)
    # In epoch seconds, a time of these years would be an age of about three weeks.
    if -_TEN_YEARS < amount * SECOND - now_ms() < _TEN_YEARS and amount % DAY:
        raise ValueError(f"{expected}. For epoch seconds, give {amount}000")
    return now_ms() - amount if 1000 <= amount <= LONGEST_AGE_MS else amount


def parse_age(text: str) -> int | None:
    """Milliseconds, if it is a length of time such as 2h."""
    # Lower case only for `m`, since Grafana's `M` is a month.
    age = re.sub(r"M\b", "?", text).lower()
    if not re.fullmatch(f"(?:{_AMOUNT})+", age):
        return None
    return int(sum(float(n) * UNITS[unit[0]] for n, unit in re.findall(_AMOUNT, age)))


def parse_time(text: str) -> int:
    """An age, an ISO 8601 time (local unless it has a zone), or epoch seconds or milliseconds."""
    text = text.strip()
    if (age := parse_age(re.sub("(?i)ago$", "", text))) is not None:
        return max(0, now_ms() - age)
    if re.fullmatch(r"[0-9]{10}|[0-9]{13}", text):
        return int(text.ljust(13, "0"))
    if re.match(r"[0-9]{4}-", text):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(re.sub(r" ?UTC$", "Z", text.upper()))
            return max(0, min(round(moment.timestamp() * 1000), LAST_MS))
    raise ValueError(
        f"{text!r} is no time. Give an age such as 30m, 2h or 7d, "
        "or a time such as 2026-01-31 or 2026-01-31T14:00Z."
    )


def _amount(text: str, expected: str) -> int:
    try:
        return values.integer(0)(text)
    except ValueError:
        raise ValueError(expected) from None


_PARSERS: dict[str, Callable[[str], Any]] = {
    "q": _query,
    "query": str,
    "state": _state,
    "errored": values.boolean,
    "stalled": values.boolean,
    "error_group": str,
    "trace_id": str,
    "min_duration_ms": values.integer(0),
    "since_ms": since_ms,
    "until_ms": until_ms,
}
