"""/console/hints: the fields, payload paths and values that could complete what is being typed."""

import re
from collections.abc import Sequence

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


def hints(site: Site, history: History, here: PageUrl) -> Response:
    """`typed` is the text before the caret. Each option takes the place of its end, `replaces`."""
    typed, filters = storable(here.get("typed")[-MAX_QUERY_LENGTH:]), here.filters()
    last = next((m[0] for m in _TERM.finditer(typed) if m.end() == len(typed)), "")
    last = last.removeprefix("-")
    known = FLEET_FIELDS if site.is_fleet else FIELDS
    notes = _options(history, filters, last, known)
    options = [{"text": text, "note": note} for text, note in notes.items() if text != last]
    return Response.json({"replaces": last, "options": options})


def _options(history: History, filters: Filters, last: str, known: Sequence[str]) -> dict[str, str]:
    """Each with its note. One that ends in a colon still needs its value."""
    if parts := _FIELD_AND_VALUE.fullmatch(last):
        field, start = parts.groups()
        return {term(field, value): "" for value in _values(history, filters, field, start)}
    names = [field for field in known if field.startswith(last.lower())]
    names += [path.text for path in history.facets.paths(filters, last, _SHOWN)]
    return {f"{name}:": _MEANINGS.get(name, "") for name in names}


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
