"""For a search that found nothing: the search that was probably meant, and why."""

import re
from difflib import get_close_matches
from typing import NamedTuple

from collector.history.schema import STATES
from datasette_plugins.console.address import Address
from datasette_plugins.console.display import exact
from datasette_plugins.site import Site

_WORDS = re.compile(r'(?:"[^"]*"|\S)+')
_AS_FILTER = re.compile(r"(queue|name|id|state|status)[:=](.+)", re.IGNORECASE)
_ERROR_CLASS = re.compile(r"[\w.]*(Error|Exception):")
_OPERATOR = re.compile(r"AND|OR|NOT|-[^\W\d].*")


class SecondTry(NamedTuple):
    reasons: list[str]
    address: Address | None


class _Reading(NamedTuple):
    """Why a word cannot match, and the filters that take its place. None: nothing does."""

    reason: str
    filters: dict[str, str] | None


async def second_try(site: Site, here: Address) -> SecondTry:
    queues = [name for (name,) in await site.history.execute("select distinct queue from streams")]
    words = _WORDS.findall(here.get("q"))
    read = {word: reading for word in words if (reading := _read(site, word, queues))}
    readings = [*read.values(), *filter(None, [_respell(here.filters().queue or (), queues)])]
    changes = {"q": " ".join(word for word in words if word not in read)}
    for reading in readings:
        changes |= reading.filters or {}
    can_be_put = readings and all(reading.filters is not None for reading in readings)
    reasons = list(dict.fromkeys(reading.reason for reading in readings))
    return SecondTry(reasons, here.but(**changes) if can_be_put else None)


def _read(site: Site, word: str, queues: list[str]) -> _Reading | None:
    if typed := _AS_FILTER.fullmatch(word):
        name, value = typed[1].lower().replace("status", "state"), typed[2].strip('"')
        if name == "state" and value.capitalize() not in STATES:
            return None  # More likely a field of the payload.
        return _Reading(f"{word} was taken as text, not as a filter.", {name: value})
    if word in queues:
        return _Reading("Queue names are not searched as text.", {"queue": exact(word)})
    if word.capitalize() in STATES:
        return _Reading("States are not searched as text.", {"state": word.capitalize()})
    queue_key, _, id = word.rpartition(":")
    if (queue := site.queue_names.from_key(queue_key)) and queue.label in queues:
        return _Reading("Redis keys are not searched.", {"queue": exact(queue.label), "id": id})
    if _ERROR_CLASS.fullmatch(word):
        return _Reading("An error's class is in its stack trace, which is not searched.", {})
    if _OPERATOR.fullmatch(word):
        reason = "AND, OR, NOT and - are no operators: every word must match."
        return _Reading(reason, {} if word == "AND" else None)
    return None


def _respell(asked: tuple[str, ...], queues: list[str]) -> _Reading | None:
    if len(asked) != 1 or asked[0] in queues:
        return None
    by_lower_case = {name.lower(): name for name in queues}
    for close in get_close_matches(asked[0][:200].lower(), by_lower_case, n=1):
        name = by_lower_case[close]
        return _Reading(f"The nearest queue name is {name}.", {"queue": exact(name)})
    return None
