"""Parsers for where notices and heartbeats go.

A ValueError completes the sentence "NAME takes …". It never quotes a URL, which is a secret.
"""

import re
from typing import NamedTuple

from collector.core import values

_WHATS = ("all", "critical", "warning", *values.INCIDENT_KINDS)
# A URL may hold commas and equals signs, so an item is known by how it starts.
_START = re.compile(
    r"(?:^|[\s,;]+)([\w*-]+) *(?::(?!//) *([^=,;\n]*?))? *= *(?=[a-z0-9]+://)", re.IGNORECASE
)
_UNFINISHED_ITEM = re.compile(rf"\s|[,;](?:{'|'.join(_WHATS)})(?:[:=]|$)", re.IGNORECASE)
_FORM = "items such as all:billing-*=slack://… or critical:*=pagerduty://…"


class Route(NamedTuple):
    what: str  # A kind, a severity or `all`.
    queues: str  # A glob.
    url: str


def parse(text: str) -> tuple[Route, ...]:
    before, *parts = _START.split(text)
    if before:
        raise ValueError(f"{_FORM}. A URL that hears of everything goes in NOTIFY_URLS")
    routes = []
    for place in range(0, len(parts), 3):
        what, queues, urls = parts[place], parts[place + 1], values.urls(parts[place + 2])
        what, item = what.lower().replace("-", "_").replace("*", "all"), f"Item {place // 3 + 1}"
        if what not in _WHATS:
            raise ValueError(f"{_FORM}. {item} must start with one of {', '.join(_WHATS)}")
        if any(map(_UNFINISHED_ITEM.search, urls)):
            raise ValueError(f"{_FORM}. {item} has a space in its URL, or the next has no URL")
        queues = "*" if queues is None else queues
        if not queues or queues != queues.strip(values.QUOTES):
            raise ValueError(f"{_FORM}. {item} needs a queue after its colon, without quotes")
        if what in values.KINDS_WITHOUT_QUEUE and queues != "*":
            raise ValueError(f"{_FORM}. {what} belongs to no queue, so write {what}:*")
        routes += [Route(what, values.queue_glob(queues), url) for url in urls]
    return tuple(routes)


def heartbeat_url(text: str) -> str:
    is_one = len(values.urls(f"http://{text}")) == 1 and text.isascii()
    if not (is_one and re.fullmatch(r"https?://[^\s/?#@]+([/?]\S*)?", text, re.IGNORECASE)):
        raise ValueError("one http(s) URL without a login, such as https://example.com/ping/TOKEN")
    return text
