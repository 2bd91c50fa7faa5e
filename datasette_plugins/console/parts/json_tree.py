"""JSON as nested sections, which open and close without script."""

import json
from html import escape
from typing import Any, NamedTuple

from markupsafe import Markup

from collector.core.wording import counted
from collector.query import payloads, query_text
from collector.redaction.cutting import MARK, TRUE_SIZE, true_size
from collector.redaction.privacy import REDACTED
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.search.search_box import value_link

_MAX_VALUES = 5000
_OPEN_DEPTH = 2
_OPEN_ITEMS = 20


class _Number(str):
    """A number as it was written: a float would round it."""


class _Place(NamedTuple):
    """Where a value stands. The elements of an array share the array's place."""

    search: PageUrl
    root: str
    keys: tuple[str, ...] = ()


def json_tree(text: str, root: str | None = None, search: PageUrl | None = None) -> Markup:
    """With a `root`, such as `data`, each value is a link that narrows `search` to it."""
    try:
        value = json.loads(text, parse_int=_Number, parse_float=_Number)
    except (ValueError, RecursionError):
        return Markup("<pre>%s</pre>") % text
    note = Markup()
    if (size := true_size(value)) is not None:
        if isinstance(value, dict) and value[MARK] == "withheld":
            return Markup("<i>Withheld: %s bytes, %s.</i>") % (size, value.get("reason"))
        note = Markup("<i>Cut from %s bytes by STORE_MAX_FIELD_BYTES.</i>") % size
        value = _without_mark(value)
    if text.count(",") > _MAX_VALUES:
        return note + Markup("<pre>%s</pre>") % text
    # A lone surrogate is legal in JSON, but not in UTF-8.
    place = _Place(search, root) if root and search else None
    return note + Markup(_node("", value, 0, place).encode(errors="backslashreplace").decode())


def _without_mark(value: Any) -> Any:
    if isinstance(value, list):
        return value[1:]
    return {key: item for key, item in value.items() if key not in (MARK, TRUE_SIZE)}


def _node(label: str, value: Any, depth: int, place: _Place | None) -> str:
    if isinstance(value, dict) and value:
        brackets = "{}"
        items = [
            (f"<b>{escape(key)}</b>: ", item, place and place._replace(keys=(*place.keys, key)))
            for key, item in value.items()
        ]
        hint = escape(", ".join(value)[:60])
    elif isinstance(value, list) and value:
        brackets = "[]"
        items = [("", item, place) for item in value]
        hint = counted(len(items), "item")
    else:
        return f"<div>{label}{_leaf(value, place)}</div>"
    is_open = depth == 0 or (depth <= _OPEN_DEPTH and len(items) <= _OPEN_ITEMS)
    children = "".join([_node(name, item, depth + 1, inner) for name, item, inner in items])
    return (
        f"<details{' open' * is_open}><summary>{label}{brackets[0]}<i> {hint} {brackets[1]}</i>"
        f"</summary><div>{children}</div>{brackets[1]}</details>"
    )


def _leaf(value: Any, place: _Place | None) -> str:
    if value == REDACTED:
        return f'<span class="redacted">{REDACTED}</span>'
    text = value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)
    shown = f'<span class="{"string" if type(value) is str else "literal"}">{escape(text)}</span>'
    if not place or not place.keys or isinstance(value, dict | list):
        return shown
    field = query_text.path(place.root, place.keys)
    wanted = payloads.shortest(value) if isinstance(value, _Number) else value
    return str(value_link(place.search, field, wanted, Markup(shown)))
