"""Numbers, sizes, times and names in words, for the commands and the console."""

from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import pairwise

from collector.core.clock import DAY, HOUR, MINUTE, SECOND

_NAMES_SHOWN = 10
_UNITS = ((DAY, "d"), (HOUR, "h"), (MINUTE, "min"), (SECOND, "s"))
_YEAR_9000_MS = 7030 * 365 * DAY


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def iso(time_ms: float) -> str:
    moment = datetime.fromtimestamp(max(0, min(time_ms, _YEAR_9000_MS)) / SECOND, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def show_time(time_ms: int) -> str:
    """Local time with its offset, in a form that --since and --until take."""
    return datetime.fromtimestamp(time_ms // 1000).astimezone().isoformat()


def show_duration(ms: float) -> str:
    """As people say it: 340 ms, 1.5 s, 42 s, 5 min 51 s, 2 h or 3 d 4 h."""
    if ms < 0:
        return f"-{show_duration(-ms)}"
    if round(ms) < SECOND:
        return f"{ms:.0f} ms"
    if ms < 10 * SECOND:
        return f"{round(ms / SECOND, 1):g} s"
    for (large, large_name), (small, small_name) in pairwise(_UNITS):
        # Rounded first, so that 59 min 59.9 s becomes 1 h.
        finer = SECOND if small <= MINUTE else MINUTE
        if round(ms / finer) * finer >= large:
            whole, rest = divmod(round(ms / small), large // small)
            return f"{whole:,} {large_name}" + f" {rest} {small_name}" * bool(rest)
    return f"{round(ms / SECOND)} s"


def show_size(amount: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if amount < 999.5:  # Beyond it, three digits would read 1e+03.
            return f"{amount:.3g} {unit}"
        amount /= 1024
    return f"{amount:.3g} TiB"


def some_of(names: Iterable[str]) -> str:
    listed = list(names)
    rest = len(listed) - _NAMES_SHOWN
    return ", ".join(listed[:_NAMES_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")
