"""How long a queue's rows are kept: by the first rule of STORE_RETENTION, or by their state."""

from collections.abc import Sequence

from collector.core.clock import HOUR
from collector.core.settings import Settings, glob_matcher
from collector.model.record import COMPLETED, FAILED

# Deduplication is routine, like a completion. Every other kind of row may need explaining.
_ROUTINE = (COMPLETED, "deduplicated")


def ruled(rules: Sequence[Sequence[str | int]], kind: str, queue: str) -> int | None:
    """The milliseconds that a rule gives, of which 0 is for ever, or None if no rule matches."""
    state = COMPLETED if kind in _ROUTINE else FAILED
    for what, glob, lifetime in rules:
        if what in ("all", state.lower()) and glob_matcher((str(glob),))(queue):
            return int(lifetime)
    return None


def lifetime(settings: Settings, kind: str, queue: str | None = None) -> int:
    """In milliseconds, of which 0 is for ever. Without a queue, that of one with no rule."""
    hours = (
        settings.store_completed_ttl_hours if kind in _ROUTINE else settings.store_failed_ttl_hours
    )
    found = None if queue is None else ruled(settings.store_retention or (), kind, queue)
    return int(hours * HOUR) if found is None else found


def expiry(settings: Settings, now: int, kind: str, queue: str | None = None) -> int:
    """The finish time before which rows expire."""
    kept = lifetime(settings, kind, queue)
    return max(now - kept, 0) if kept else 0
