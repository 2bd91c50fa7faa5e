"""source_down: Redis or PostgreSQL cannot be read."""

from collector.incidents.limits import Limits
from collector.incidents.observation import Symptom


def source_down(
    name: str, down_since: int | None, now: int, limits: Limits, is_open: bool
) -> Symptom | None:
    """A restart or a failover is over sooner than this opens."""
    if down_since is None or not (is_open or now - down_since >= limits.source_down):
        return None
    text = f"{name} cannot be read, so no job is recorded and no queue is watched"
    return Symptom("source_down", "", "source", text, down_since, 0)
