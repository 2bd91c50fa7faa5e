"""Opening connections, with backoff for the servers that have failed."""

import threading
import time
from concurrent.futures import Future, wait
from dataclasses import dataclass

from collector.core.values import Endpoint
from collector.sources.redis.io.login import Login
from collector.sources.redis.io.wire import RedisDown, Wire

_FIRST_DELAY_SECONDS = 0.1
_MAX_DELAY_SECONDS = 5
_NONBLOCKING_WAIT_SECONDS = 0.05


@dataclass
class _Outage:
    cause: str = ""
    delay: float = _FIRST_DELAY_SECONDS
    retry_at: float = 0
    attempt: Future[Wire] | None = None


class Dialer:
    def __init__(self) -> None:
        self._outages: dict[Endpoint, _Outage] = {}

    def dial(self, address: Endpoint, login: Login, *, nonblocking: bool) -> Wire:
        """Connect, or raise RedisDown.

        `nonblocking` is for a caller with other servers to read. If this server has failed before,
        the attempt runs in the background, and a later call picks up its result.
        """
        outage = self._outages.get(address)
        if outage and time.monotonic() < outage.retry_at:
            raise RedisDown(outage.cause)
        attempt = None
        if outage and nonblocking:
            attempt = outage.attempt = outage.attempt or _attempt(address, login)
            if not attempt.done():
                raise RedisDown(outage.cause)
            outage.attempt = None
        try:
            wire = attempt.result() if attempt else Wire(address, login)
        except RedisDown as error:
            self.note_failure(address, error)
            raise
        self._outages.pop(address, None)
        return wire

    def note_failure(self, address: Endpoint, error: RedisDown) -> None:
        outage = self._outages.setdefault(address, _Outage())
        if time.monotonic() >= outage.retry_at:  # Connections that fail together count once.
            outage.cause, outage.retry_at = str(error), time.monotonic() + outage.delay
            outage.delay = min(2 * outage.delay, _MAX_DELAY_SECONDS)

    def has_failed(self, address: Endpoint) -> bool:
        return address in self._outages


def _attempt(address: Endpoint, login: Login) -> Future[Wire]:
    attempt: Future[Wire] = Future()

    def connect() -> None:
        try:
            attempt.set_result(Wire(address, login))
        except Exception as error:
            attempt.set_exception(error)

    # A daemon thread, because an executor's thread would delay the process's exit.
    threading.Thread(target=connect, name="dial", daemon=True).start()
    wait([attempt], _NONBLOCKING_WAIT_SECONDS)
    return attempt
