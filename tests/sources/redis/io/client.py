"""Hoofprint's Redis client in the test's own process, made from settings."""

from contextlib import closing

import pytest

from collector.core.settings import load
from collector.sources.redis.io.client import Redis
from collector.sources.redis.io.wire import RedisDown


def client(**settings):
    """To be used in a `with` statement. A setting of None is left out."""
    given = {name: str(value) for name, value in settings.items() if value is not None}
    return closing(Redis(load(given)))


def connect(**settings):
    """The primary, once it has answered."""
    with client(**settings) as redis:
        redis.now_ms()
        return str(redis.primaries()[0])


def failure(**settings):
    with pytest.raises(RedisDown) as caught:
        connect(**settings)
    return str(caught.value)
