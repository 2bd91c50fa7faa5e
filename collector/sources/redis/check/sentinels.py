"""Whether each Sentinel names the master. One is enough to connect, so others can fail unseen."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from collector.core.settings import Settings
from collector.sources.findings import OK, WARN, Finding
from collector.sources.redis.io.client import Redis
from collector.sources.redis.io.wire import RedisDown


def check_sentinels(settings: Settings) -> Iterator[Finding]:
    for sentinel in settings.redis_sentinel_addrs:
        with closing(Redis(replace(settings, redis_sentinel_addrs=(sentinel,)))) as redis:
            try:
                (master,) = redis.primaries()
            except RedisDown as error:
                yield Finding(WARN, f"The Sentinel at {sentinel} would not do alone: {error}")
            else:
                yield Finding(OK, f"The Sentinel at {sentinel} names {master} as the master.")
