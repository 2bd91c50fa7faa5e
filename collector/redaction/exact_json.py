"""JSON that is read and written again without changing a digit of its numbers."""

import json
from collections.abc import Callable
from typing import Any

import orjson


def _refuse(constant: str) -> None:
    raise ValueError(constant)


def parse(text: str, make_object: Callable[[list[tuple[str, Any]]], Any] | None = None) -> Any:
    """A fraction stays the text that it was, since a float would round it."""
    return json.loads(
        text, parse_float=orjson.Fragment, parse_constant=_refuse, object_pairs_hook=make_object
    )


def dump(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:  # Somewhere in it is a lone surrogate or a huge integer.
        if isinstance(value, dict):
            return b"{%s}" % b",".join(dump(k) + b":" + dump(item) for k, item in value.items())
        if isinstance(value, list | tuple):
            return b"[%s]" % b",".join(map(dump, value))
        return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")
