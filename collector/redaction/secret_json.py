"""Redacts one JSON value: secret keys, lists of headers, and secrets inside its strings."""

import json
import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote

from collector.model.record import storable
from collector.redaction.exact_json import dump, parse
from collector.redaction.secret_names import GENERAL, HARMLESS, KEY, LIKELY_CODE, LINK, LISTED, Rule
from collector.redaction.secret_shapes import Span, link_tokens
from collector.redaction.secret_text import (
    REDACTED,
    UNMISTAKABLE_LENGTH,
    SecretFinder,
    merged,
    quoted,
    replace,
)
from collector.redaction.secret_values import Test, is_word

MAX_DEPTH = 200
_MAX_SECRETS = 200
_MIN_SECRET_LENGTH = 4

# Objects such as {"name": "Authorization", "value": "…"}: by the value's key, those of the name.
_NAME_KEYS = {
    "value": ("name", "key", "header", "field", "selector"),
    "values": ("name", "key"),
    "Value": ("Name", "Key"),
    "Values": ("Name", "Key"),
    "ParameterValue": ("ParameterKey",),
}
_IN_A_LIST = "[]"  # Stands for the key of a list that has none.
_NAME = re.compile(r"[#\w.-]{1,128}")
_HEADER = re.compile(r"(?i)-|\A(?:authorization|cookie)\Z")
_SCHEME = re.compile(r"(?i)^(bearer|basic|token) ")
# A bare `code` is a one-time code in a job about a person, but not beside an error or a product.
_ABOUT_A_PERSON = re.compile(
    r'(?i)mail|phone|"to"|user|verif|otp|login|redirect|\A\{"code":[^,]*\Z'
)
_NOT_ABOUT_A_SECRET = re.compile(r"(?i)error|status|sku|price|quantity|product|bucket")


class Redaction:
    """One walk over one value."""

    def __init__(self, finder: SecretFinder, text: str) -> None:
        self._rule = finder.names.rule
        self._find = finder.find
        self._text = text
        self.secrets: dict[str, None] = {}
        self.changed = 0

    def parse(self, text: str) -> Any:
        return parse(text, self._object)

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        # A repeated key hides its first value from the walk, so the raw text must not be kept.
        value = dict(pairs)
        self.changed += len(value) != len(pairs)
        return value

    def clean(self, value: Any, depth: int = 0, key: str = "", rule: Rule | None = None) -> Any:
        """The value without its secrets. `rule` is that of the key under which it stands."""
        if depth > MAX_DEPTH:
            raise RecursionError
        if rule is LISTED:
            return self._hide(value)
        kind = type(value)
        if kind is dict:
            return self._clean_object(value, depth + 1, key, rule and rule.inside)
        if kind is list:
            return self._clean_list(value, depth + 1, key, rule)
        if kind is str:
            return self._clean_string(value, depth, rule)
        if rule and value is not None and kind is not bool and not rule.is_plural:
            return self._hide(value) if rule.hides(dump(value).decode()) else value
        return value

    def _clean_object(
        self, value: dict[str, Any], depth: int, parent: str, inside: Test | None
    ) -> dict[str, Any]:
        # A number in an object is a count or a time, unless its own name says otherwise.
        inherited = inside and Rule(inside, inside, is_plural=True)
        cleaned: dict[str, Any] = {}
        for key, item in value.items():
            rule = self._rule(key, parent)
            if key in _NAME_KEYS:
                names = (*(value.get(name) for name in _NAME_KEYS[key]), parent)
                rule = next(filter(None, map(self._rule_of_item, names)), rule)
            elif rule is KEY or rule is LIKELY_CODE:
                rule = None if inside else self._if_likely(rule, key, parent, value)
            safe_key = key if len(key) < 16 and key.isidentifier() else self._clean_text(key)
            if safe_key in cleaned:  # Two keys differed only in their secrets.
                safe_key += f" ({len(cleaned)})"
            cleaned[safe_key] = self.clean(item, depth, key, rule or inherited)
        return cleaned

    def _if_likely(self, rule: Rule, key: str, parent: str, siblings: Iterable[str]) -> Rule | None:
        """A bare `key` or `code` is judged by its company."""
        if key.lower() in GENERAL and _NOT_ABOUT_A_SECRET.search(" ".join((parent, *siblings))):
            return None
        return rule if rule is KEY or self._is_about_a_person else None

    @cached_property
    def _is_about_a_person(self) -> bool:
        return _ABOUT_A_PERSON.search(self._text) is not None

    def _clean_list(self, items: list[Any], depth: int, key: str, rule: Rule | None) -> list[Any]:
        if rule and rule.inside:
            rule = Rule(rule.inside, rule.inside)
        cleaned = []
        for index, item in enumerate(items):
            follows_text = index and type(items[index - 1]) is str
            named = self._rule_after_name(items, index, key) if follows_text else None
            place = _IN_A_LIST if type(item) is list else key
            cleaned.append(self.clean(item, depth, place, named or rule))
        return cleaned

    def _rule_after_name(self, items: list[Any], index: int, key: str) -> Rule | None:
        """For the value of a header pair, of raw headers or of a command's flag."""
        name, item = items[index - 1], items[index]
        if not (rule := self._rule_of_item(name)):
            return None
        if name.startswith("-"):
            return None if isinstance(item, str) and item.startswith("--") else rule
        if len(items) % 2 or not index % 2:
            return None
        if (key == _IN_A_LIST and len(items) == 2) or "header" in key.lower():
            return rule
        # A list of field names, such as ["password", "email"], has the same form.
        is_value = isinstance(item, str) and (not is_word(item) or _HEADER.search(name))
        return rule if is_value else None

    def _rule_of_item(self, name: Any) -> Rule | None:
        rule = self._rule(name) if type(name) is str and _NAME.fullmatch(name) else None
        return None if rule is HARMLESS or rule is LIKELY_CODE else rule

    def _clean_string(self, text: str, depth: int, rule: Rule | None) -> str:
        if rule and rule.hides(text):
            # The secrets inside it are noted too, since an error may quote only one of them.
            self._clean_string(text, depth, None)
            return self._hide(text)
        if '"' in text and text.lstrip()[0] in "{[":  # Webhook bodies are JSON inside a string.
            before = self.changed
            try:
                cleaned = self.clean(self.parse(text), depth + 1)
                return dump(cleaned).decode() if self.changed > before else text
            except ValueError:
                pass
        if text.isdecimal() and rule is HARMLESS:
            return text  # One long number in fifty would pass for a card's.
        return self._clean_text(text, link_tokens(text, 0, len(text)) if rule is LINK else None)

    def _clean_text(self, text: str, more: Iterable[Span] | None = None) -> str:
        spans = merged(text, [*self._find(text), *more]) if more else self._find(text)
        if not spans:
            return text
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
        elif value is not None and type(value) is not bool and len(self.secrets) < _MAX_SECRETS:
            text = value if isinstance(value, str) else dump(value).decode()
            forms = [text]
            if not (text.isascii() and text.isalnum()):
                # An error may quote it as JSON, in a URL, or without the scheme of its header.
                text = _SCHEME.sub("", storable(text))
                forms = [text, json.dumps(text)[1:-1], dump(text).decode()[1:-1], quote(text, "")]
            for form in forms:
                if len(form) >= _MIN_SECRET_LENGTH and text != REDACTED:
                    self.secrets[form] = None


def masked(value: Any, secrets: Iterable[str]) -> Any:
    """The value, where it repeats a secret that is known from elsewhere in the job."""
    if isinstance(value, dict):
        # A weak password must not take a field's name away.
        long = [secret for secret in secrets if len(secret) > 2 * UNMISTAKABLE_LENGTH]
        return {masked(key, long): masked(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [masked(item, secrets) for item in value]
    if isinstance(value, str) and value != REDACTED:
        return replace(value, merged(value, quoted(value, secrets)))
    return REDACTED if type(value) is int and str(value) in secrets else value
