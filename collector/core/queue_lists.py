"""Parsers for the settings whose items start with `what:queue`, where the queue is a glob.

A ValueError completes the sentence "NAME takes …". It never quotes a URL, which is a secret.
"""

import re
from typing import NamedTuple

from collector.core import values
from collector.core.clock import MINUTE, UNITS
from collector.core.values import INCIDENT_KINDS, KINDS_WITHOUT_QUEUE, items, queue_glob

QueueTime = tuple[str, str, int]  # What it is for, a glob of queues, and milliseconds.

_TIME_ITEM = r"([\w-]+) *: *(.+?) *= *(?:0|([0-9]{1,6}(?:\.[0-9]+)?) *(ms|min|[sSmhHdDwW]))"
_HEARD = ("all", "critical", "warning", *INCIDENT_KINDS)
# A URL may hold commas and equals signs, so a route is known by how it starts.
_ROUTE_START = r"(?i)(?:^|[\s,;]+)([\w*-]+) *(?::(?!//) *([^=,;\n]*?))? *= *(?=[a-z0-9]+://)"
_UNFINISHED_ROUTE = re.compile(rf"\s|[,;](?:{'|'.join(_HEARD)})(?:[:=]|$)", re.IGNORECASE)


class Route(NamedTuple):
    what: str  # A kind, a severity or `all`.
    queues: str
    url: str


def _what(text: str) -> str:
    return "all" if text == "*" else text.lower().replace("-", "_")


def silences(text: str) -> tuple[tuple[str, str], ...]:
    """Pairs of an incident's kind, or `all`, and a glob of queues."""
    pairs = []
    for item in items(text):
        kind, colon, queue = map(str.strip, item.partition(":"))
        if (kind := _what(kind)) not in (*INCIDENT_KINDS, "all") or (colon and not queue):
            raise ValueError(
                "items such as new_error, queue_stuck:dead-letters or all:test-*, where a kind is "
                f"{', '.join(INCIDENT_KINDS)} or all"
            )
        if kind in KINDS_WITHOUT_QUEUE and queue.strip("*"):
            raise ValueError(f"{kind} without a queue, since it is about none")
        pairs.append((kind, queue_glob(queue) or "*"))
    return tuple(pairs)


def routes(text: str) -> tuple[Route, ...]:
    form = "items such as all:billing-*=slack://… or critical:*=pagerduty://…"
    before, *parts = re.split(_ROUTE_START, text)
    if before:
        raise ValueError(f"{form}. A URL that hears of everything goes in NOTIFY_URLS")
    found = []
    for place in range(0, len(parts), 3):
        what, queues, urls = _what(parts[place]), parts[place + 1], values.urls(parts[place + 2])
        item, queues = f"Item {place // 3 + 1}", "*" if queues is None else queues
        if what not in _HEARD:
            raise ValueError(f"{form}. {item} must start with one of {', '.join(_HEARD)}")
        if any(map(_UNFINISHED_ROUTE.search, urls)):
            raise ValueError(f"{form}. {item} has a space in its URL, or the next has no URL")
        if not queues or queues != queues.strip(values.QUOTES):
            raise ValueError(f"{form}. {item} needs a queue after its colon, without quotes")
        if what in KINDS_WITHOUT_QUEUE and queues != "*":
            raise ValueError(f"{form}. {what} belongs to no queue, so write {what}:*")
        found += [Route(what, queue_glob(queues), url) for url in urls]
    return tuple(found)


def retention(text: str) -> tuple[QueueTime, ...]:
    """A time of 0 is for ever."""
    form = (
        "items such as all:billing=90d or completed:chatty-*=1h: all, completed or failed, "
        "then a queue, then a time in m, h, d or w, or 0 for ever"
    )
    rules = _times(text, {"all", "completed", "failed"}, form)
    if any(0 < lifetime < 5 * MINUTE for *_, lifetime in rules):
        raise ValueError("times of 5m or more, since incidents are found in the latest rows")
    return rules


def targets(text: str) -> tuple[QueueTime, ...]:
    form = (
        "items such as backlog:emails=30s or slowdown:pdf-*=5s: backlog, slowdown or "
        "traffic_stopped, then a queue, then a time above 0 in ms, s, m, h or d"
    )
    rules = _times(text, {"backlog", "slowdown", "traffic_stopped"}, form)
    if not all(limit for *_, limit in rules):
        raise ValueError(form)
    return rules


def _times(text: str, whats: set[str], form: str) -> tuple[QueueTime, ...]:
    """Items of the form what:queue=time, of which the first match wins."""
    rules: list[QueueTime] = []
    for item in items(text):
        if not (match := re.fullmatch(_TIME_ITEM, item)) or (what := _what(match[1])) not in whats:
            raise ValueError(form)
        # A star in the later glob is hidden only by a star, so a ? must not match it.
        hiding = {
            earlier
            for earlier, glob, _ in rules
            if re.fullmatch(re.escape(glob).replace(r"\*", ".*").replace(r"\?", "[^*]"), match[2])
        }
        if hiding & {"all", what} or hiding == whats - {"all"}:
            raise ValueError(f"narrow items first: the first match wins, so {item} never would")
        time_ms = int(float(match[3]) * UNITS[match[4].lower()]) if match[3] else 0
        rules.append((what, match[2], time_ms))
    return tuple(rules)
