"""Choosing the source that the settings name."""

from collector.core import extras
from collector.core.settings import Settings
from collector.model.queues import QueueNames
from collector.sources.source import Observer, Source


def connect(settings: Settings, names: QueueNames, observe: Observer = lambda *_: None) -> Source:
    """Its connections open at the first read. A process loads only the driver that it uses."""
    if not settings.postgres_url:
        from collector.sources.redis.source import RedisSource

        return RedisSource(settings, names, observe)
    extras.require("POSTGRES_URL", "postgres")
    from collector.sources.postgres.source import PostgresSource

    return PostgresSource(settings, names, observe)
