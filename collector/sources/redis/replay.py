"""What the bullmq package needs to write to a queue in Redis. Only `hoofprint replay` asks."""

import re
from typing import Any

from collector.core.errors import Refused
from collector.model.queues import Queue
from collector.sources.redis import keys
from collector.sources.redis.io.client import Redis
from collector.sources.redis.io.connection import TIMEOUT_SECONDS, tls_options

_VERSION = re.compile(r"bullmq:([456])\..*")


def bullmq_options(redis: Redis, queue: Queue) -> dict[str, Any]:
    meta, events = keys.of(queue, keys.META), keys.events(queue)
    (version, paused), events_length = redis.ask(
        "replay", queue, ("HMGET", meta, "version", keys.META_PAUSED), ("XLEN", events)
    )
    if not events_length:
        raise Refused("This Redis has no such queue. Check REDIS_URL and QUEUE_PREFIX.")
    # BullMQ 4, early releases of 5 and Python's bullmq name no version.
    known = _VERSION.fullmatch(version := (version or b"").decode(errors="replace"))
    if version and not known:
        raise Refused(f"Its queue is run by {version[:40]}, and replay writes for BullMQ 4 to 6.")
    # Those rename the list of paused jobs on resuming, over whatever was added in the new way.
    if paused and not (known and known[1] == "6"):
        raise Refused("Its queue is paused, and BullMQ before 6 would lose it. Resume the queue.")
    return {"prefix": queue.prefix, "connection": _client(redis, meta)}


def _client(redis: Redis, key: bytes) -> Any:
    """It goes straight to the server that has the queue, behind Sentinel and in a cluster too."""
    from redis import asyncio  # The collector has no need to load it.

    address, login = redis.owner(key), redis.login
    options: dict[str, Any] = address._asdict()
    if address.is_unix_socket:
        options = {"connection_class": asyncio.UnixDomainSocketConnection, "path": address.host}
    elif tls := login.tls:
        name = redis.certified_name(address)

        class Named(asyncio.SSLConnection):
            def _connection_arguments(self) -> dict[str, Any]:
                return {**super()._connection_arguments(), "server_hostname": name}

        options |= {"connection_class": Named, **tls_options(tls)}
    pool = asyncio.ConnectionPool(
        username=login.username or None,
        password=login.current_password() or None,
        db=login.db,
        socket_timeout=TIMEOUT_SECONDS,
        decode_responses=True,
        encoding_errors="replace",
        protocol=2,
        driver_info=None,
        **options,
    )
    return asyncio.Redis.from_pool(pool)
