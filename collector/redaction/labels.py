"""Names and ids as rows hold them."""

import hashlib

from collector.redaction.secret_text import REDACTED, replace, secret_finder

MAX_LABEL_BYTES = 1024
_MAX_URL_BYTES = 4096
_MOST_ORIGINALS = 10_000
_SLASH, _QUESTION_MARK, _J = b"/?J"  # One byte is found far faster than three.
_originals: dict[str, bytes] = {}


def label(raw: bytes | None) -> str:
    """A name or id as storable text of bounded length. A URL or a JWT in it is redacted."""
    if not raw:
        return ""
    if _QUESTION_MARK in raw or (_SLASH in raw and b"://" in raw) or (_J in raw and b"eyJ" in raw):
        return _redacted_label(raw)
    return decode(raw[:MAX_LABEL_BYTES])


def original(id: str) -> bytes:
    """The id as the queue has it. A redacted one is known if this process has lately met it."""
    return _originals.get(id) or id.encode()


def is_redacted(id: str) -> bool:
    return REDACTED in id


def decode(raw: bytes) -> str:
    return raw.decode("utf-8", "replace").replace("\0", "\ufffd")


def _redacted_label(raw: bytes) -> str:
    """No setting changes this, since every process must give a job the same id."""
    text = decode(raw[:_MAX_URL_BYTES])
    if is_redacted(text) or not (spans := secret_finder(()).find(text)):
        return decode(raw[:MAX_LABEL_BYTES])
    # Jobs whose ids differ only in their secrets must not become one.
    digest = f"~{hashlib.sha256(raw).hexdigest()[:12]}"
    head = replace(text, spans).encode()[: MAX_LABEL_BYTES - len(digest)]
    safe = head.decode(errors="ignore") + digest
    if len(_originals) >= _MOST_ORIGINALS:
        _originals.clear()
    _originals[safe] = raw[:_MAX_URL_BYTES]
    return safe
