"""JSON as nested sections, which open and close without script."""

import json
from collections.abc import Callable
from html import escape
from typing import Any

from markupsafe import Markup

from collector.core.wording import counted
from collector.query import payloads, query_text
from collector.query.payloads import Keys
from collector.redaction.cutting import MARK, TRUE_SIZE, true_size
from collector.redaction.privacy import REDACTED
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.search.search_box import value_link

_MAX_VALUES = 5000
_OPEN_DEPTH = 2
_OPEN_ITEMS = 20


class _Number(str):
    """A number as it was written: a float would round it."""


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

    def leaf(value: Any, keys: Keys) -> str:
        shown = _shown(value)
        if not (root and search and keys) or isinstance(value, dict | list) or value == REDACTED:
            return shown
        wanted = payloads.shortest(value) if isinstance(value, _Number) else value
        return str(value_link(search, query_text.path(root, keys), wanted, Markup(shown)))

    # A lone surrogate is legal in JSON, but not in UTF-8.
    return note + Markup(_node("", value, 0, (), leaf).encode(errors="backslashreplace").decode())


def _without_mark(value: Any) -> Any:
    if isinstance(value, list):
        return value[1:]
    ours = (MARK, TRUE_SIZE if TRUE_SIZE in value else "bytes")  # 0.2.0 stored the latter.
    return {key: item for key, item in value.items() if key not in ours}


def _node(label: str, value: Any, depth: int, keys: Keys, leaf: Callable[[Any, Keys], str]) -> str:
    """`keys` lead to the value. The elements of an array share the array's."""
    if isinstance(value, dict) and value:
        items = [(f"<b>{escape(key)}</b>: ", item, (*keys, key)) for key, item in value.items()]
        brackets, hint = "{}", escape(", ".join(value)[:60])
    elif isinstance(value, list) and value:
        items = [("", item, keys) for item in value]
        brackets, hint = "[]", counted(len(items), "item")
    else:
        return f"<div>{label}{leaf(value, keys)}</div>"
    is_open = depth == 0 or (depth <= _OPEN_DEPTH and len(items) <= _OPEN_ITEMS)
    children = "".join([_node(name, item, depth + 1, inner, leaf) for name, item, inner in items])
    return (
        f"<details{' open' * is_open}><summary>{label}{brackets[0]}<i> {hint} {brackets[1]}</i>"
        f"</summary><div>{children}</div>{brackets[1]}</details>"
    )


def _shown(value: Any) -> str:
    if value == REDACTED:
        return f'<span class="redacted">{REDACTED}</span>'
    text = value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)
    return f'<span class="{"string" if type(value) is str else "literal"}">{escape(text)}</span>'
