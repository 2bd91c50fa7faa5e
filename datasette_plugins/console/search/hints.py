"""/console/hints: the fields, payload paths and values that could complete what is being typed."""

import re
from typing import TypedDict

from datasette import Response

from collector.history import History
from collector.history.facets import parse_field
from collector.model.record import STATES, storable
from collector.query.filters import MAX_QUERY_LENGTH, STATUSES, FilterError, Filters
from collector.query.parser import EXACT_FIELDS, FIELDS, FLEET_FIELDS, PROPERTIES
from collector.query.query_text import term
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.site import Site

_SHOWN = 10
# A quotation may still be open, since its end has not been typed yet.
_TERM = re.compile(r'(?:"(?:[^"\\]|\\.)*"?|[^\s()"])+')
_FIELD_AND_VALUE = re.compile(r'((?:"(?:[^"\\]|\\.)*"|[^:"])+):"?(.*)')
_CHOICES = {
    "is": tuple(PROPERTIES),
    "state": tuple(state.lower() for state in (*STATES, *STATUSES)),
}
_MEANINGS = {
    **dict.fromkeys((*EXACT_FIELDS, "instance"), "exact value"),
    **dict.fromkeys(("error", "stack", "log", "result"), "words"),
    **{"duration": "as in >5s", "wait": "as in >1m", "attempts": "as in >2"},
}


class Option(TypedDict):
    text: str  # One that ends in a colon still needs its value.
    note: str


def hints(site: Site, history: History, here: PageUrl) -> Response:
    """`typed` is the text before the caret. Each option takes the place of its end, `replaces`."""
    typed, filters = storable(here.get("typed")[-MAX_QUERY_LENGTH:]), here.filters()
    last = next((m[0] for m in _TERM.finditer(typed) if m.end() == len(typed)), "")
    last = last.removeprefix("-")
    known = FLEET_FIELDS if site.is_fleet else FIELDS
    options = [
        option for option in _options(history, filters, last, known) if option["text"] != last
    ]
    return Response.json({"replaces": last, "options": options})


def _options(history: History, filters: Filters, last: str, known: tuple[str, ...]) -> list[Option]:
    if parts := _FIELD_AND_VALUE.fullmatch(last):
        field, start = parts.groups()
        values = _values(history, filters, field, start)
        return [Option(text=term(field, value), note="") for value in values]
    fields = [field for field in known if field.startswith(last.lower())]
    paths = history.facets.paths(filters, last, _SHOWN)
    return [
        *(Option(text=f"{field}:", note=_MEANINGS.get(field, "")) for field in fields),
        *(Option(text=f"{path.text}:", note="") for path in paths),
    ]


def _values(history: History, filters: Filters, field: str, start: str) -> list[str]:
    if field in _CHOICES:
        return [choice for choice in _CHOICES[field] if choice.startswith(start.lower())]
    if field == "instance":
        names = [row["instance"] for row in history.coverage.instances()]
        return [name for name in names if name.startswith(start)][:_SHOWN]
    try:
        if field not in EXACT_FIELDS and not parse_field(field).keys:
            return []
    except FilterError:  # It is text with a colon in it, such as a URL.
        return []
    return [hint.text for hint in history.facets.values(filters, field, start, _SHOWN)]
