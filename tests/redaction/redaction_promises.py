"""What redaction promises for any bytes at all. The fuzzer and the tests both check it."""

import json
from contextlib import suppress

from collector.core.settings import load
from collector.redaction.privacy import Privacy
from collector.redaction.secret_names import SecretNames
from collector.redaction.secret_text import SecretFinder

LIMIT = 1024
SETTINGS = load({"STORE_MAX_FIELD_BYTES": str(LIMIT), "STORE_TRACE_KEYS": "a"})
CANARY = "Kx93canary41Vb"


class WithoutShortcuts(Privacy):
    def _is_plain(self, raw):
        return False

    def __init__(self, settings):
        super().__init__(settings)
        self._finder = SecretFinder(SecretNames(settings.store_redact_keys))
        self._finder.find = self._finder.search


GUARD, THOROUGH = Privacy(SETTINGS), WithoutShortcuts(SETTINGS)


def check(raw):
    text = raw.decode(errors="replace")
    cleaned = GUARD.json(raw)
    if raw:
        json.loads(cleaned.text)
    for stored in (cleaned.text, GUARD.error(raw, cleaned.secrets)):
        assert "\0" not in stored
        assert len(stored.encode()) <= LIMIT
    GUARD.trace_id("q", raw)
    GUARD.stacks(raw, cleaned.secrets)

    # The quick tests never change the result.
    as_php_has_it = json.dumps([text]).replace("/", r"\/").encode()
    for value in (raw, as_php_has_it, json.dumps(text, ensure_ascii=False).encode()):
        assert meaning(GUARD.json(value)) == meaning(THOROUGH.json(value))
    assert GUARD.error(raw) == THOROUGH.error(raw)

    # No text before or after a secret hides it.
    for secret in (f"https://ann:{CANARY}@host", f"?token={CANARY}", f"Bearer {CANARY}"):
        assert CANARY not in GUARD.error(f"{text}\n{secret} {text}".encode()) or CANARY in text


def meaning(cleaned):
    """A value with a repeated key is written anew on the slow path, so the text may differ."""
    return parsed(cleaned.text) if cleaned.text and cleaned.status == "full" else cleaned.status


def parsed(value):
    """With the JSON that a string holds, whose repeated keys fare the same."""
    if isinstance(value, list):
        return [parsed(item) for item in value]
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"'):
        with suppress(ValueError, RecursionError):
            return parsed(json.loads(value, parse_constant=str))
    return value
