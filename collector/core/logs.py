"""Logging: one line per message, as text or JSON, with repeats held back."""

import json
import logging
import re
import threading
import time
from datetime import UTC, datetime

from collector.core.settings import Settings

_REPEAT_SECONDS = 60
_MAX_SUBJECTS = 20
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def printable(text: str) -> str:
    """Escape control characters, so that job text cannot forge a line or drive a terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = record.getMessage()[:1000]
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            entry = {"time": moment, "level": record.levelname.lower(), "message": message}
            return json.dumps(entry | ({"trace": trace} if trace else {}))
        return f"{moment} {record.levelname:7} {printable(message)}\n{trace}".rstrip()


class _Repeats(logging.Filter):
    """Pass each kind of warning once a minute: an outage should not fill the log.

    Warnings from one line that name different things, such as queues, are different kinds.
    """

    def __init__(self) -> None:
        super().__init__()
        self._quiet_until: dict[tuple[str, int], dict[object, float]] = {}
        self._lock = threading.Lock()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        subject = tuple(value for value in record.args or () if isinstance(value, str))
        now = time.monotonic()
        with self._lock:
            line = (record.pathname, record.lineno)
            quiet = {s: end for s, end in self._quiet_until.get(line, {}).items() if end > now}
            if subject in quiet or len(quiet) >= _MAX_SUBJECTS:
                return False
            self._quiet_until[line] = quiet | {subject: now + _REPEAT_SECONDS}
        return True


def configure(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=settings.log_format == "json"))
    if settings.log_level != "debug":
        handler.addFilter(_Repeats())
    logging.basicConfig(level=settings.log_level.upper(), handlers=[handler], force=True)
