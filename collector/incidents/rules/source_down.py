"""source_down: Redis or PostgreSQL cannot be read."""

from collections.abc import Iterator

from collector.incidents.facts.own import Own
from collector.incidents.observation import Symptom


def source_down(own: Own) -> Iterator[Symptom]:
    """A restart or a failover is over sooner than this opens."""
    since = own.down_since
    if since and (own.is_open("source_down") or own.now - since >= own.limits.source_down):
        text = f"{own.source} cannot be read, so no job is recorded and no queue is watched"
        yield Symptom("source_down", "", "source", text, since, 0, is_critical=True)
