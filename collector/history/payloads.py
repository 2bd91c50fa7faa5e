"""The paths and values of a payload, as `query` sees them.

An array stands for its elements, and a value is its text, so that 42 and "42" are one value.
"""

import json
from collections.abc import Iterator
from typing import Any

from collector.store.search.row_tests import shortest

Keys = tuple[str, ...]

MAX_VALUE_LENGTH = 200  # Of a value that is suggested or suspected.
_CONSTANTS = {True: "true", False: "false", None: "null"}


_DECODER = json.JSONDecoder(parse_int=str, parse_float=shortest, parse_constant=str, strict=False)


def decode(text: str) -> Any:
    """Numbers stay text, so that no digit of a long id is lost. What is not JSON has no paths."""
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError):
        return {}


def entries(document: Any) -> Iterator[tuple[Keys, str | None]]:
    """Every path with its value, shallow ones first. An object or an array has the value None."""
    pending: list[tuple[Keys, Any]] = [((), document)]
    for keys, value in pending:
        if type(value) is dict:
            pending += [((*keys, key), inner) for key, inner in value.items()]
        elif type(value) is list:
            pending += [(keys, element) for element in value]
        if keys:
            yield keys, _text(value)


def values_at(document: Any, keys: Keys) -> set[str]:
    """The different values at one path. A key of digits picks one element of an array."""
    found = set()
    pending = [(document, 0)]
    for value, depth in pending:
        key = keys[depth] if depth < len(keys) else None
        if type(value) is list:
            if key and key.isascii() and key.isdigit() and len(key) < 10:
                pending += [(element, depth + 1) for element in value[int(key) : int(key) + 1]]
            else:
                pending += [(element, depth) for element in value]
        elif type(value) is dict:
            if key in value:
                pending.append((value[key], depth + 1))
        elif key is None:
            found.add(_CONSTANTS.get(value, value))
    return found


def _text(value: Any) -> str | None:
    return None if type(value) in (dict, list) else _CONSTANTS.get(value, value)
