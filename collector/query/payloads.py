"""The paths and values of a payload or a result.

An array stands for its elements, and a string that holds JSON for that JSON. A value is its text,
so that 42 and "42" are one value.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

Keys = tuple[str, ...]

MAX_VALUE_LENGTH = 200  # Of a value that is suggested or suspected.
NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,4})?")
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+")
_INDEX = re.compile(r"[0-9]{1,9}")
_CONSTANTS = {True: "true", False: "false", None: "null"}


class Number(str):
    """A JSON number in its shortest form. It stays text, so that no digit of a long id is lost."""


def shortest(number: str) -> str:
    """42.0 is 42, and 1.50 is 1.5. Any other text stays as it is."""
    return number.rstrip("0").rstrip(".") if _DECIMAL.fullmatch(number) else number


_DECODER = json.JSONDecoder(
    parse_int=Number,
    parse_float=lambda text: Number(shortest(text)),
    parse_constant=str,
    strict=False,
)


def decode(text: str) -> Any:
    """What is not JSON has no paths."""
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError):
        return {}


def text_of(value: Any) -> str | None:
    """None for an object or an array."""
    return None if type(value) in (dict, list) else _CONSTANTS.get(value, value)


def at(document: Any, keys: Keys) -> Iterator[Any]:
    """Everything at one path. A key of digits picks one element of an array."""
    pending = [(document, 0)]
    for value, depth in pending:
        if depth == len(keys):
            yield value
            if type(value) is list:
                pending += [(element, depth) for element in value]
            continue
        key, value = keys[depth], _opened(value)
        if type(value) is dict and key in value:
            pending.append((value[key], depth + 1))
        elif type(value) is list and _INDEX.fullmatch(key):
            pending += [(element, depth + 1) for element in value[int(key) : int(key) + 1]]
        elif type(value) is list:
            pending += [(element, depth) for element in value]


def values_at(document: Any, keys: Keys) -> set[str]:
    """The different values at one path."""
    return {text for text in map(text_of, at(document, keys)) if text is not None}


def entries(document: Any) -> Iterator[tuple[Keys, str | None]]:
    """Every path with its text, shallow ones first."""
    pending: list[tuple[Keys, Any]] = [((), document)]
    for keys, value in pending:
        if keys:
            yield keys, text_of(value)
        inner = _opened(value)
        if type(inner) is dict:
            pending += [((*keys, key), item) for key, item in inner.items()]
        elif type(inner) is list:
            # At its own path a string is only text, so its elements count for their keys alone.
            pending += [(keys, item) for item in inner if inner is value or type(item) is dict]


def _opened(value: Any) -> Any:
    return decode(value) if type(value) is str and value.startswith(("{", "[")) else value
