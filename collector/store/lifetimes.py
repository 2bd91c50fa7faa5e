"""How long a queue's rows are kept: by the first rule of STORE_RETENTION, or by their state."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from collector.core.clock import HOUR
from collector.core.settings import Settings, glob_matcher
from collector.model.record import COMPLETED, FAILED
from collector.store.swept import ATTEMPTS

_STATE_OF = {COMPLETED: COMPLETED, FAILED: FAILED, ATTEMPTS: FAILED}


def ruled(rules: Sequence[Sequence[str | int]], kind: str, queue: str) -> int | None:
    """The milliseconds that a rule gives, of which 0 is for ever, or None if no rule matches."""
    for what, glob, lifetime in rules:
        if what in ("all", _STATE_OF[kind].lower()) and glob_matcher((str(glob),))(queue):
            return int(lifetime)
    return None


def lifetime(settings: Settings, kind: str, queue: str | None = None) -> int:
    """In milliseconds, of which 0 is for ever. Without a queue, that of one with no rule."""
    hours = {COMPLETED: settings.store_completed_ttl_hours, FAILED: settings.store_failed_ttl_hours}
    found = None if queue is None else ruled(settings.store_retention or (), kind, queue)
    return int(hours[_STATE_OF[kind]] * HOUR) if found is None else found


def expiry(settings: Settings, now: int, kind: str, queue: str | None = None) -> int:
    """The finish time before which rows expire."""
    kept = lifetime(settings, kind, queue)
    return max(now - kept, 0) if kept else 0


def by_expiry(
    settings: Settings, now: int, kind: str, queues: Iterable[str]
) -> dict[int, list[str]]:
    groups = defaultdict(list)
    for queue in queues:
        groups[expiry(settings, now, kind, queue)].append(queue)
    return groups
