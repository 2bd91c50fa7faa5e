"""For a search that found nothing: the search that was probably meant, and why."""

import re
from difflib import get_close_matches
from typing import NamedTuple

from collector.model.record import STATES
from collector.query.filters import exact
from collector.query.parser import FIELDS
from collector.query.query_text import term
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.site import Site

_WORDS = re.compile(r'(?:"[^"]*"|\S)+')
_AS_FILTER = re.compile(r"(queue|name|id|state|status)[:=](.+)", re.IGNORECASE)
_OPERATOR = re.compile(r"AND|OR|NOT|-[^\W\d].*")
_NEAREST = "The nearest queue name is %s."
_SYNTAX = re.compile(rf"-|NOT$|(?:{'|'.join(FIELDS)}):.|(?:data|result)\.")


class Suggestion(NamedTuple):
    reasons: list[str]
    url: PageUrl | None


class _Correction(NamedTuple):
    """Why a word cannot match, and the filters to use instead, or None if there are none."""

    reason: str
    filters: dict[str, str] | None


def suggest(site: Site, here: PageUrl, queues: list[str]) -> Suggestion:
    box = "query" if here.get("query") else "q"
    words = _WORDS.findall(here.get(box))
    suspect = words if box == "q" else _plain(words)
    wrong = {word: correction for word in suspect if (correction := _correct(site, word, queues))}
    kept = [word for word in words if word not in wrong]
    corrections = list(wrong.values())
    if nearest := _nearest(here.filters().queue or (), queues):
        corrections.append(_Correction(_NEAREST % nearest, {"queue": exact(nearest)}))
    for place, word in enumerate(kept):
        name = word.removeprefix("queue:")
        if name != word and (nearest := _nearest((name.strip('"'),), queues)):
            kept[place] = term("queue", nearest)
            corrections.append(_Correction(_NEAREST % nearest, {}))
    changes = {box: " ".join(kept)}
    for correction in corrections:
        changes |= correction.filters or {}
    can_be_corrected = corrections and all(
        correction.filters is not None for correction in corrections
    )
    reasons = list(dict.fromkeys(correction.reason for correction in corrections))
    return Suggestion(reasons, here.replace(**changes) if can_be_corrected else None)


def _plain(words: list[str]) -> list[str]:
    """The words of a query that are text. With alternatives, none can simply be taken out."""
    if any(word in ("OR", "AND") or word[0] == "(" for word in words):
        return []
    return [word for word in words if not _SYNTAX.match(word)]


def _correct(site: Site, word: str, queues: list[str]) -> _Correction | None:
    if typed := _AS_FILTER.fullmatch(word):
        name, value = typed[1].lower().replace("status", "state"), typed[2].strip('"')
        if name == "state" and value.capitalize() not in STATES:
            return None  # More likely a field of the payload.
        return _Correction(f"{word} was taken as text, not as a filter.", {name: value})
    if word in queues:
        return _Correction("Queue names are not searched as text.", {"queue": exact(word)})
    if word.capitalize() in STATES:
        return _Correction("States are not searched as text.", {"state": word.capitalize()})
    queue_key, _, id = word.rpartition(":")
    if (queue := site.queue_names.from_key(queue_key)) and queue.label in queues:
        return _Correction("Redis keys are not searched.", {"queue": exact(queue.label), "id": id})
    if _OPERATOR.fullmatch(word):
        reason = "AND, OR, NOT and - are no operators: every word must match."
        return _Correction(reason, {} if word == "AND" else None)
    return None


def _nearest(asked: tuple[str, ...], queues: list[str]) -> str | None:
    if len(asked) != 1 or asked[0] in queues or asked[0].endswith("*"):
        return None
    by_lower_case = {name.lower(): name for name in queues}
    close = get_close_matches(asked[0][:200].lower(), by_lower_case, n=1)
    return by_lower_case[close[0]] if close else None
