"""Redacts one JSON value: secret keys, lists of headers, and secrets inside its strings."""

import json
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from collector.model.record import storable
from collector.redaction.secret_names import SecretNames, is_word
from collector.redaction.secret_text import REDACTED, Span, replace

MAX_DEPTH = 200
_MAX_SECRETS = 200
_MIN_SECRET_LENGTH = 4

# Objects such as {"name": "Authorization", "value": "…"}: the key of the name, then of the value.
_VALUE_KEYS = {
    "name": ("value", "values"),
    "key": ("value", "values"),
    "header": ("value",),
    "Name": ("Value", "Values"),
    "Key": ("Value", "Values"),
    "ParameterKey": ("ParameterValue",),
}
_NAME = re.compile(r"[\w.-]{1,128}")
_HEADER = re.compile(r"(?i)-|authorization|cookie")


class Redaction:
    """One walk over one value."""

    def __init__(self, names: SecretNames, find: Callable[[str], list[Span]]) -> None:
        self._names = names
        self._find = find
        self.secrets: dict[str, None] = {}
        self.changed = 0

    def parse(self, text: str) -> Any:
        return json.loads(text, parse_constant=_refuse, object_pairs_hook=self._object)

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        # A repeated key hides its first value from the walk, so the raw text must not be kept.
        value = dict(pairs)
        self.changed += len(value) != len(pairs)
        return value

    def clean(self, value: Any, depth: int = 0, key: str | None = "") -> Any:
        """The value without its secrets. `key` is the one it stands under, or None in a list."""
        if depth > MAX_DEPTH:
            raise RecursionError
        if isinstance(value, str):
            return self._clean_string(value, depth)
        if isinstance(value, dict):
            return self._clean_object(value, depth)
        if isinstance(value, list):
            return [
                self._hide(item)
                if index and self._follows_secret_name(value, index, key)
                else self.clean(item, depth + 1, None)
                for index, item in enumerate(value)
            ]
        return value

    def _clean_object(self, value: dict[str, Any], depth: int) -> dict[str, Any]:
        named = [
            value_key
            for name_key in _VALUE_KEYS.keys() & value.keys()
            if self._is_secret_name(value[name_key])
            for value_key in _VALUE_KEYS[name_key]
        ]
        cleaned: dict[str, Any] = {}
        for key, item in value.items():
            secret = key in named or self._names.hides(key, item)
            safe_key = self._clean_text(key)
            if safe_key in cleaned:  # Two keys differed only in their secrets.
                safe_key += f" ({len(cleaned)})"
            cleaned[safe_key] = self._hide(item) if secret else self.clean(item, depth + 1, key)
        return cleaned

    def _follows_secret_name(self, items: list[Any], index: int, key: str | None) -> bool:
        """Whether an item is the value of a header pair, of raw headers or of a command's flag."""
        name, item = items[index - 1], items[index]
        if not self._is_secret_name(name):
            return False
        if name.startswith("-"):
            return not (isinstance(item, str) and item.startswith("--"))
        if len(items) % 2 or not index % 2:
            return False
        if (key is None and len(items) == 2) or "header" in (key or "").lower():
            return True
        # A list of field names, such as ["password", "email"], has the same form.
        return isinstance(item, str) and (not is_word(item) or _HEADER.search(name) is not None)

    def _is_secret_name(self, name: Any) -> bool:
        return isinstance(name, str) and bool(_NAME.fullmatch(name)) and self._names.is_secret(name)

    def _clean_string(self, text: str, depth: int) -> str:
        """Webhook bodies and the like are JSON inside a string."""
        if '"' in text and text.lstrip()[0] in "{[":
            before = self.changed
            try:
                cleaned = self.clean(self.parse(text), depth + 1)
                return dump(cleaned) if self.changed > before else text
            except ValueError:
                pass
        return self._clean_text(text)

    def _clean_text(self, text: str) -> str:
        spans = self._find(text)
        for start, end in spans:
            self._hide(text[start:end])
            self._remember(unquote(text[start:end]))
        return replace(text, spans)

    def _hide(self, value: Any) -> str:
        self.changed += 1
        self._remember(value)
        return REDACTED

    def _remember(self, value: Any) -> None:
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                self._remember(item)
        elif type(value) in (str, int, float) and len(self.secrets) < _MAX_SECRETS:
            text = storable(str(value))
            # An error may quote the value as JSON, or a credential without its scheme.
            text = re.sub(r"(?i)^(bearer|basic|token) ", "", text)
            for form in (text, json.dumps(text)[1:-1], dump(text)[1:-1]):
                if len(form) >= _MIN_SECRET_LENGTH:
                    self.secrets[form] = None


def _refuse(constant: str) -> None:
    raise ValueError(constant)


def dump(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return text.encode(errors="backslashreplace").decode()  # Lone surrogates stay escaped.
