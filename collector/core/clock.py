"""Time, in the epoch milliseconds that BullMQ and the history both use."""

import time
from collections.abc import Callable

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
# As people write them after a number, in a setting, a query or an age.
UNITS = {"ms": 1, "s": SECOND, "m": MINUTE, "min": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}

_JUMP_MS = 10 * MINUTE
_TRUST_A_JUMP_AFTER_SECONDS = 3600


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class SteadyClock:
    """Follows a clock that may jump ahead by mistake. Such a jump is believed once it lasts."""

    def __init__(self, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._monotonic = monotonic
        self._offset_ms: float | None = None
        self._jumped_at: float | None = None

    @property
    def is_set(self) -> bool:
        return self._offset_ms is not None

    def observe(self, time_ms: int) -> None:
        now = self._monotonic()
        offset = time_ms - now * SECOND
        if self._offset_ms is not None and offset > self._offset_ms + _JUMP_MS:
            self._jumped_at = self._jumped_at or now
            if now - self._jumped_at < _TRUST_A_JUMP_AFTER_SECONDS:
                return
        self._offset_ms, self._jumped_at = offset, None

    def now_ms(self) -> int:
        """This machine's time, until a first one has been observed."""
        offset = self._offset_ms
        return now_ms() if offset is None else int(offset + self._monotonic() * SECOND)
