"""NOTIFY_HEARTBEAT_URL: a sign of life for an outside service, which pages when it stops."""

import logging
import math
import threading
import time
from http.client import HTTPException
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from collector.incidents.limits import Limits

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10


def fetch(url: str) -> str | None:
    """Why the service did not take it, or None if it did. The URL is a secret."""
    try:
        # Some services turn away Python's own User-Agent.
        urlopen(Request(url, headers={"User-Agent": "Hoofprint"}), timeout=_TIMEOUT_SECONDS).close()
    except HTTPError as error:
        error.close()
        return f"It answered with status {error.code}."
    except URLError as error:
        return f"It cannot be reached: {error.reason}."
    except (OSError, HTTPException, ValueError):
        return "It gave no usable answer."
    return None


class Heartbeat:
    """It fetches in a thread of its own, so that a slow service delays no look."""

    def __init__(self, url: str | None, limits: Limits) -> None:
        # With the wait for the next look, that makes a minute.
        self._url, self._pause_seconds = url, 11 * limits.look_every / 1000
        self._due_at = 0.0

    def note_look(self) -> None:
        if self._url and time.monotonic() >= self._due_at:
            self._due_at = math.inf  # Until this fetch has ended.
            threading.Thread(target=self._beat, args=[self._url], name="beat", daemon=True).start()

    def _beat(self, url: str) -> None:
        if reason := fetch(url):
            log.warning("Cannot fetch NOTIFY_HEARTBEAT_URL. %s", reason)
        self._due_at = time.monotonic() + self._pause_seconds
