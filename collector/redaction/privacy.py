"""The one path from a job's raw text to what may be stored or shown: redact, then cut."""

import functools
import json
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import orjson

from collector.core.limits import MAX_READ_BYTES
from collector.core.settings import Settings, glob_matcher
from collector.model.record import Payload, storable
from collector.redaction.secret_json import MAX_DEPTH, Redaction, dump
from collector.redaction.secret_names import SecretNames
from collector.redaction.secret_text import REDACTED, SecretFinder, Span, replace

__all__ = [
    "MARK",
    "MAX_ERROR_BYTES",
    "MAX_LABEL_BYTES",
    "REDACTED",
    "Cleaned",
    "Privacy",
    "Raw",
    "label",
]

MARK = "_hoofprint"
MAX_ERROR_BYTES = 4096
MAX_LABEL_BYTES = 1024
_MAX_STACKS = 100
_OMISSION = "\n…\n"  # Stands for the middle of an error that was cut.

# A value as Redis holds it, or only its size when it is too large to fetch.
Raw = bytes | int | None


class Cleaned(NamedTuple):
    """JSON that is safe to keep, and the values that were taken out of it."""

    text: str
    status: Payload
    secrets: tuple[str, ...] = ()


_MISSED = Cleaned("", "missed")
# Escapes behind which a name or a URL may hide, and quotes, as in a string that holds JSON.
_BACKSLASH = ord("\\")  # One byte is found far faster than a pattern.
_ESCAPE = re.compile(rb'\\(?:["/]|u00[2-7])')


def label(raw: bytes | None) -> str:
    """A name or id as storable text of bounded length."""
    return _decode(raw[:MAX_LABEL_BYTES]) if raw else ""


def _decode(raw: bytes) -> str:
    return raw.decode("utf-8", "replace").replace("\0", "\ufffd")


class Privacy:
    def __init__(self, settings: Settings) -> None:
        self._redacts = bool(settings.store_redact_keys)
        self._names = SecretNames(settings.store_redact_keys)
        self._finder = SecretFinder(self._names)
        # Options and results repeat from job to job.
        self._short_json = functools.lru_cache(maxsize=256)(self._json)
        self._max_bytes = settings.store_max_field_bytes
        self._trace_keys = settings.store_trace_keys
        self.traces = bool(self._trace_keys)
        self.skips = functools.lru_cache(1024)(glob_matcher(settings.store_skip_payload_queues))

    def payload(self, queue: str, raw: Raw) -> Cleaned:
        """A job's payload or result. A skipped one still yields its secrets, to mask errors."""
        cleaned = self.json(raw)
        return Cleaned("", "skipped", cleaned.secrets) if self.skips(queue) else cleaned

    def json(self, raw: Raw) -> Cleaned:
        """Any JSON value of a job. The text is always valid JSON, or empty if there was none."""
        return self._short_json(raw) if type(raw) is bytes and len(raw) < 100 else self._json(raw)

    def _json(self, raw: Raw) -> Cleaned:
        redacted = self._redact(raw)
        # Four bytes a character at most: most values pass without being encoded to be measured.
        if len(redacted.text) * 4 <= self._max_bytes or redacted.status != "full":
            return redacted
        encoded = redacted.text.encode()
        if len(encoded) <= self._max_bytes:
            return redacted
        assert isinstance(raw, bytes)
        return Cleaned(self._cut_json(encoded, len(raw)), "cut", redacted.secrets)

    def error(self, raw: bytes | None, secrets: Sequence[str] = ()) -> str:
        """An error or a log line, without these secrets and those that its own text shows."""
        if not raw:
            return ""
        head, size = raw[:MAX_READ_BYTES], getattr(raw, "size", len(raw))
        limit = min(MAX_ERROR_BYTES, self._max_bytes)
        if size <= len(head):
            return _cut_text(self._mask(_decode(head), secrets), limit, size)
        # Only the head of a huge error is here, and it may end inside a secret. The `@` completes
        # a URL's password, so that it is found, and the lower limit drops the start of any other.
        text = self._mask(_decode(head) + "@", secrets)
        unsafe = 1 + max((len(secret.encode()) for secret in secrets), default=0)
        return _cut_text(text, min(limit, len(text.encode()) - unsafe), size, keeps_end=False)

    def stacks(self, raw: Raw, secrets: Iterable[str] = ()) -> list[str]:
        """The newest stack traces, which share the field's size limit."""
        if isinstance(raw, int):
            return [f"[withheld: {raw} bytes of stack traces]"]
        try:
            parsed = json.loads(_decode(raw), strict=False) if raw and raw != b"[]" else []
        except (ValueError, RecursionError):
            return ["[withheld: stack traces that are not valid JSON]"]
        listed = parsed if isinstance(parsed, list) else [parsed]
        stacks = [storable(stack) for stack in listed if isinstance(stack, str)][-_MAX_STACKS:]
        masked = [self._mask(stack, secrets) for stack in stacks]
        fits = sum(len(stack.encode()) for stack in masked) <= self._max_bytes
        share = self._max_bytes if fits else self._max_bytes // len(masked)
        return [
            _cut_text(text, share, len(stack.encode()))
            for text, stack in zip(masked, stacks, strict=True)
        ]

    def trace_id(self, queue: str, raw: Raw) -> str:
        """The value of the first trace key in a payload, after redaction."""
        if not self._trace_keys or self.skips(queue) or not (text := self._redact(raw).text):
            return ""
        payload = json.loads(text)
        for key in self._trace_keys:
            value = payload
            whole = isinstance(payload, dict) and key in payload
            for step in [key] if whole else key.split("."):
                value = value.get(step) if isinstance(value, dict) else None
            if type(value) in (str, int) and value not in ("", REDACTED):
                return label(storable(str(value)).encode())
        return ""

    def _redact(self, raw: Raw) -> Cleaned:
        if not raw:
            return _MISSED
        size = raw if isinstance(raw, int) else len(raw)
        if isinstance(raw, int) or size > MAX_READ_BYTES:
            return _withheld(size, "too large")
        if self._is_plain(raw):
            return Cleaned(raw.decode(), "full")
        text = _decode(raw)
        walk = Redaction(self._names, self._find)
        try:
            value = walk.clean(walk.parse(text))
            if walk.changed:
                text = dump(value)
        except RecursionError:
            return _withheld(size, "nested too deeply")
        except ValueError:
            return _withheld(size, "not valid JSON")
        return Cleaned(text, "full", tuple(walk.secrets))

    def _is_plain(self, raw: bytes) -> bool:
        """Whether this is valid, shallow JSON in which nothing can need redacting."""
        if len(raw) > 2 * MAX_DEPTH and _brackets(raw) > MAX_DEPTH:
            return False
        if self._redacts and (
            (_BACKSLASH in raw and _ESCAPE.search(raw)) or self._finder.suspects(raw)
        ):
            return False
        try:
            orjson.loads(raw)
        except orjson.JSONDecodeError:
            return False
        return True

    def _find(self, text: str) -> list[Span]:
        return self._finder.find(text) if self._redacts else []

    def _mask(self, text: str, secrets: Iterable[str]) -> str:
        # Secrets may overlap, so each is first overwritten with NUL, which the text cannot hold.
        spans = self._find(text)
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "\0" * len(secret))
        text = replace(text, spans, "\0")
        return re.sub("\0+", REDACTED, text) if "\0" in text else text

    def _cut_json(self, encoded: bytes, true_size: int) -> str:
        length = self._max_bytes
        while True:
            head = encoded[:length].decode(errors="ignore")
            wrapped = orjson.dumps({MARK: "cut", "bytes": true_size, "head": head})
            if len(wrapped) <= self._max_bytes:
                return wrapped.decode()
            length = length * self._max_bytes // len(wrapped) - 8


def _brackets(raw: bytes) -> int:
    return len(raw) - len(raw.translate(None, b"{["))


def _withheld(size: int, reason: str) -> Cleaned:
    return Cleaned(dump({MARK: "withheld", "bytes": size, "reason": reason}), "cut")


def _cut_text(text: str, limit: int, true_size: int, *, keeps_end: bool = True) -> str:
    """A third of the room goes to the text's end, where a cause or a stack's frames may stand."""
    encoded = text.encode()
    if len(encoded) <= limit:
        return text
    mark = f" [cut from {true_size} bytes]"
    room = max(0, limit - len(mark))
    end = room // 3 - len(_OMISSION.encode()) if keeps_end else 0
    if end <= 0:
        return encoded[:room].decode(errors="ignore") + mark
    head, tail = encoded[: room - room // 3], encoded[-end:]
    return head.decode(errors="ignore") + _OMISSION + tail.decode(errors="ignore") + mark
