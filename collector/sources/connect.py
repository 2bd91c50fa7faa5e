"""Choosing the source that the settings name."""

from collector.core.settings import Settings
from collector.model.queues import QueueNames
from collector.sources.redis.source import RedisSource
from collector.sources.source import Observer, Source


def connect(settings: Settings, names: QueueNames, observe: Observer = lambda *_: None) -> Source:
    """Its connections open at the first read."""
    return RedisSource(settings, names, observe)
