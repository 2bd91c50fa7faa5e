"""How a server that has failed is tried again."""

import time

import pytest

from collector.core.values import Endpoint
from collector.sources.redis.io.dialer import Dialer
from collector.sources.redis.io.login import Login
from collector.sources.redis.io.wire import RedisDown
from tests.support import wait_for
from tests.support.proxy import Proxy


@pytest.fixture
def proxy(cleanup, redis_server):
    return cleanup.enter_context(Proxy(redis_server))


def dial(dialer, proxy, nonblocking=False):
    return dialer.dial(Endpoint("127.0.0.1", proxy.port), Login(), nonblocking=nonblocking)


@pytest.mark.parametrize("nonblocking", [False, True])
def test_attempts_back_off_until_one_succeeds(redis_server, proxy, nonblocking):
    redis_server.kill()
    dialer, started = Dialer(), time.monotonic()
    while proxy.connections < 4:
        with pytest.raises(RedisDown, match=proxy.address):
            dial(dialer, proxy, nonblocking)
        time.sleep(0.001)
    assert time.monotonic() - started >= 0.1 + 0.2 + 0.4
    redis_server.start()
    wire = wait_for(lambda: dial(dialer, proxy, nonblocking), ignoring=RedisDown)
    assert wire.exchange([("PING",)]) == [b"PONG"]
    wire.close()


def test_a_nonblocking_caller_does_not_wait_for_a_silent_server(proxy):
    """Had it waited, it would have been told of a time-out."""
    proxy.swallowing = True
    dialer = Dialer()
    dialer.note_failure(Endpoint("127.0.0.1", proxy.port), RedisDown("as before"))
    while not proxy.connections:
        with pytest.raises(RedisDown, match="as before"):
            dial(dialer, proxy, nonblocking=True)
        time.sleep(0.001)
