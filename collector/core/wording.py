"""Numbers, sizes, times and names in words, for the commands and the console."""

from collections.abc import Iterable
from datetime import UTC, datetime

from collector.core.clock import DAY, HOUR, MINUTE, SECOND

_NAMES_SHOWN = 10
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
    for noun, unit in (("day", DAY), ("hour", HOUR), ("minute", MINUTE)):
        if ms >= 2 * unit:
            return counted(round(ms / unit), noun)
    return counted(round(ms / SECOND), "second")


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
