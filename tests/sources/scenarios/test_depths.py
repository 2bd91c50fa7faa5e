"""What a poll of a queue's depths learns of its stream, and what that costs."""

from contextlib import closing

import pytest

from collector.core.settings import load
from collector.model.queues import Queue
from collector.sources.redis.depths import read_depths
from collector.sources.redis.io.client import Redis

QUEUE, EVENTS = Queue("bull", "q", "q"), "bull:q:events"


def depths_of(server):
    with closing(Redis(load({"REDIS_URL": server.url}))) as redis:
        return read_depths(redis, [QUEUE])[QUEUE]


@pytest.mark.parametrize("binary", ["redis-6.2", "redis-7", "redis-8", "valkey"])
def test_a_poll_does_not_fetch_the_last_event(start_redis, binary):
    server = start_redis(binary=binary)
    client = server.client
    client.xadd(EVENTS, {"event": "added"}, id="1-0")
    client.xadd(EVENTS, {"event": "completed", "returnvalue": "x" * 10**6}, id="2-0")
    sent = client.info("stats")["total_net_output_bytes"]
    assert depths_of(server).stream == (2, 1, b"2-0")
    assert client.info("stats")["total_net_output_bytes"] - sent < 10**5

    client.xtrim(EVENTS, 0, approximate=False)
    assert depths_of(server).stream == (0, None, b"2-0")


def test_a_stream_that_keeps_no_events_absorbs_no_outage(redis_server):
    redis_server.client.xadd(EVENTS, {"event": "drained"}, id="1000-0")
    assert depths_of(redis_server).window_seconds(now=2000) == 10_000
    redis_server.client.hset("bull:q:meta", "opts.maxLenEvents", 0)
    assert depths_of(redis_server).window_seconds(now=2000) == 0
