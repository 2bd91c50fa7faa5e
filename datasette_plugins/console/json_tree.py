"""JSON as nested folds, which open and close without script."""

import json
from html import escape
from typing import Any

from markupsafe import Markup

from collector.history.privacy import MARK, REDACTED
from collector.wording import counted

_MAX_VALUES = 5000
_OPEN_DEPTH = 2
_OPEN_ITEMS = 20


class _Number(str):
    """A number as it was written: a float would round it."""


def json_tree(text: str) -> Markup:
    try:
        value = json.loads(text, parse_int=_Number, parse_float=_Number)
    except (ValueError, RecursionError):
        return Markup("<pre>%s</pre>") % text
    if isinstance(value, dict) and value.get(MARK) in ("cut", "withheld"):
        return _shortened(value)
    if text.count(",") > _MAX_VALUES:
        return Markup("<pre>%s</pre>") % text
    # A lone surrogate is legal in JSON, but not in UTF-8.
    return Markup(_node("", value, 0).encode(errors="backslashreplace").decode())


def _shortened(value: dict[str, Any]) -> Markup:
    if value[MARK] == "withheld":
        return Markup("<i>Withheld: %s bytes, %s.</i>") % (value.get("bytes"), value.get("reason"))
    note = Markup("<i>Cut from %s bytes by STORE_MAX_FIELD_BYTES. It began:</i><pre>%s</pre>")
    return note % (value.get("bytes"), value.get("head", ""))


def _node(label: str, value: Any, depth: int) -> str:
    if isinstance(value, dict) and value:
        brackets = "{}"
        items = [(f"<b>{escape(key)}</b>: ", item) for key, item in value.items()]
        hint = escape(", ".join(value)[:60])
    elif isinstance(value, list) and value:
        brackets = "[]"
        items = [("", item) for item in value]
        hint = counted(len(items), "item")
    else:
        return f"<div>{label}{_leaf(value)}</div>"
    is_open = depth == 0 or (depth <= _OPEN_DEPTH and len(items) <= _OPEN_ITEMS)
    children = "".join([_node(name, item, depth + 1) for name, item in items])
    return (
        f"<details{' open' * is_open}><summary>{label}{brackets[0]}<i> {hint} {brackets[1]}</i>"
        f"</summary><div>{children}</div>{brackets[1]}</details>"
    )


def _leaf(value: Any) -> str:
    if value == REDACTED:
        return f'<span class="redacted">{REDACTED}</span>'
    text = value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)
    return f'<span class="{"string" if type(value) is str else "literal"}">{escape(text)}</span>'
