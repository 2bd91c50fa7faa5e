"""The one path from a job's raw text to what may be stored or shown: redact, then cut."""

import functools
import json
import re
import sys
from collections.abc import Iterable, Sequence

import msgspec
import orjson

from collector.core.limits import MAX_READ_BYTES
from collector.core.settings import Settings, glob_matcher
from collector.model.record import Payload, storable
from collector.model.snapshot import Raw
from collector.model.snapshot import raw as whole_or_size
from collector.redaction.cutting import MARK, cut_json, cut_text
from collector.redaction.exact_json import dump, parse
from collector.redaction.labels import MAX_LABEL_BYTES, decode, label
from collector.redaction.secret_json import MAX_DEPTH, Redaction, masked
from collector.redaction.secret_text import REDACTED, merged, quoted, replace, secret_finder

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

MAX_ERROR_BYTES = 4096
_MAX_STACKS = 100


class Cleaned(msgspec.Struct, frozen=True, gc=False):
    """JSON that is safe to keep, and the values that were taken out of it."""

    text: str
    status: Payload
    secrets: tuple[str, ...] = ()


_MISSED = Cleaned("", "missed")
_BACKSLASH = ord("\\")  # One byte is found far faster than a pattern.
# Escapes behind which a name or a URL may hide. The quick test is given simple ones decoded.
_ESCAPE = re.compile(rb'\\(?:["/]|u00[2-7])')
_DEEP_ESCAPE = re.compile(rb"\\(?:\\|u00[0-7])")
_SIMPLE_ESCAPES = {rb"\"": b'"', rb"\/": b"/", rb"\n": b"\n", rb"\r": b"\r", rb"\t": b"\t"}
_validate = msgspec.json.Decoder(msgspec.Raw).decode  # It builds no objects.


class Privacy:
    def __init__(self, settings: Settings) -> None:
        self._finder = secret_finder(settings.store_redact_keys)
        # Options and results repeat from job to job.
        self._short_json = functools.lru_cache(maxsize=256)(self._json)
        self._max_bytes = settings.store_max_field_bytes
        self._trace_keys = settings.store_trace_keys
        self._whose_logs = settings.store_logs if settings.store_enabled else "none"
        self.traces = bool(self._trace_keys)
        self.skips = functools.lru_cache(1024)(glob_matcher(settings.store_skip_payload_queues))

    def keeps_logs(self, queue: str, is_errored: bool) -> bool:
        """STORE_LOGS, which also decides on a job's last progress."""
        is_wanted = self._whose_logs == "all" or (self._whose_logs == "errored" and is_errored)
        return is_wanted and not self.skips(queue)  # Logs often quote the payload.

    def payload(self, queue: str, raw: Raw, secrets: Sequence[str] = ()) -> Cleaned:
        """A job's payload or result. A skipped one still yields its secrets, to mask errors."""
        cleaned = self.json(raw, secrets)
        return Cleaned("", "skipped", cleaned.secrets) if self.skips(queue) else cleaned

    def json(self, raw: Raw, secrets: Sequence[str] = ()) -> Cleaned:
        """Any JSON value of a job, without these secrets and its own.

        The text is always valid JSON, or empty if there was none.
        """
        is_short = type(raw) is bytes and len(raw) < 100
        return self._short_json(raw) if is_short and not secrets else self._json(raw, secrets)

    def _json(self, raw: Raw, secrets: Sequence[str] = ()) -> Cleaned:
        redacted = self._redact(raw, secrets)
        text = redacted.text
        # Four bytes a character at most: most values pass without being encoded to be measured.
        if len(text) * 4 <= self._max_bytes or len(text.encode()) <= self._max_bytes:
            return redacted
        assert isinstance(raw, bytes)
        return Cleaned(cut_json(parse(text), self._max_bytes, len(raw)), "cut", redacted.secrets)

    def error(self, raw: bytes | None, secrets: Sequence[str] = ()) -> str:
        """An error or a log line, without these secrets and those that its own text shows."""
        if not raw:
            return ""
        head, size = raw[:MAX_READ_BYTES], getattr(raw, "size", len(raw))
        limit = min(MAX_ERROR_BYTES, self._max_bytes)
        if size <= len(head):
            return cut_text(self._mask(decode(head), secrets), limit, size)
        # Only the head of a huge error is here, and it may end inside a secret. The `@` completes
        # a URL's password, so that it is found, and the lower limit drops the start of any other.
        text = self._mask(decode(head) + "@", secrets)
        unsafe = 1 + max((len(secret.encode()) for secret in secrets), default=0)
        return cut_text(text, min(limit, len(text.encode()) - unsafe), size, keeps_end=False)

    def note(self, text: str) -> str:
        """What a person wrote, which is never cut."""
        return self._mask(text, ())

    def stacks(self, raw: Raw, secrets: Iterable[str] = ()) -> list[str]:
        """The newest stack traces, which share the field's size limit."""
        if isinstance(raw := whole_or_size(raw), int):
            return [f"[withheld: {raw} bytes of stack traces]"]
        try:
            parsed = json.loads(decode(raw), strict=False) if raw and raw != b"[]" else []
        except (ValueError, RecursionError):
            return ["[withheld: stack traces that are not valid JSON]"]
        listed = parsed if isinstance(parsed, list) else [parsed]
        stacks = [storable(stack) for stack in listed[-_MAX_STACKS:] if isinstance(stack, str)]
        masked = [self._mask(stack, secrets) for stack in stacks]
        fits = sum(len(stack.encode()) for stack in masked) <= self._max_bytes
        share = self._max_bytes if fits else self._max_bytes // len(masked)
        return [
            cut_text(text, share, len(stack.encode()))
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

    def _redact(self, raw: Raw, known: Sequence[str] = ()) -> Cleaned:
        if not raw:
            return _MISSED
        if type(raw) is not bytes or len(raw) > MAX_READ_BYTES:
            size = raw if isinstance(raw, int) else getattr(raw, "size", len(raw))
            return _withheld(size, "too large")
        try:
            if not known and self._is_plain(raw):
                return Cleaned(raw.decode("utf-8", "replace"), "full")
            return self._walk(raw, known)
        except RecursionError:
            return _withheld(len(raw), "nested too deeply")
        except ValueError:
            return _withheld(len(raw), "not valid JSON")

    def _walk(self, raw: bytes, known: Sequence[str]) -> Cleaned:
        text = decode(raw)
        walk = Redaction(self._finder, text)
        if not (known and self._is_plain(raw)):
            value = walk.clean(walk.parse(text))
            text = dump(value).decode() if walk.changed else text
        secrets = (*known, *walk.secrets)
        # An escape may spell a secret in another way than the text does.
        if secrets and ("\\" in text or any(secret in text for secret in secrets)):
            value = parse(text)
            if (safe := masked(value, secrets)) != value:
                text = dump(safe).decode()
        return Cleaned(text, "full", tuple(walk.secrets))

    def _is_plain(self, raw: bytes) -> bool:
        """Whether this is valid, shallow JSON in which nothing can need redacting."""
        if len(raw) > 2 * MAX_DEPTH and len(raw) - len(raw.translate(None, b"{[")) > MAX_DEPTH:
            return False
        seen = raw
        if _BACKSLASH in raw and _ESCAPE.search(raw):
            if _DEEP_ESCAPE.search(raw):
                return False
            for escape, meaning in _SIMPLE_ESCAPES.items():
                seen = seen.replace(escape, meaning)
        if self._finder.suspects(seen):
            return False
        try:  # Only orjson refuses a number of more digits than Python reads.
            (_validate if len(raw) <= sys.int_info.default_max_str_digits else orjson.loads)(raw)
        except (msgspec.DecodeError, orjson.JSONDecodeError):
            return False
        return True

    def _mask(self, text: str, secrets: Iterable[str]) -> str:
        spans = self._finder.find(text)
        return replace(text, merged(text, [*spans, *quoted(text, secrets)]) if secrets else spans)


def _withheld(size: int, reason: str) -> Cleaned:
    return Cleaned(dump({MARK: "withheld", "bytes": size, "reason": reason}).decode(), "cut")
