"""Why routing, parsing and sending are our own: each test shows redis-py's way, and then ours.

If the first half of one fails after an upgrade, the library may be able to take that part over.
"""

import tracemalloc

import pytest
import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from collector.core import redis_url
from collector.core.values import Endpoint
from collector.model.snapshot import Oversize
from collector.sources.redis.io.login import Login
from collector.sources.redis.io.wire import REPLY_BUDGET, RedisDown, Wire
from tests.sources.redis.io.client import client, connect
from tests.support.acl import PASSWORD, USER, denials, documented_extras, least_privilege
from tests.support.replication import Sentinel, assign_every_slot

NO_RETRIES = Retry(NoBackoff(), 0)


def traced(call):
    """A call's result, and the most memory that it held in Python."""
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_redis_py_keeps_a_reply_of_any_size(start_redis):
    server = start_redis(decode_responses=False)
    size = 4 * REPLY_BUDGET
    server.client.setrange("huge", size - 1, "x")
    assert traced(lambda: len(server.client.get("huge")))[1] >= size

    with client(REDIS_URL=server.url) as ours:
        (head, pong), peak = traced(lambda: ours.pipeline("test", [("GET", "huge"), ("PING",)]))
        assert (type(head), head.size, pong) == (Oversize, size, b"PONG")
        assert peak < 2.5 * REPLY_BUDGET
        assert ours.call("test", "STRLEN", "huge") == size


def test_redis_py_reconnects_in_silence_even_without_retries(redis_server):
    theirs = redis.Connection("127.0.0.1", redis_server.port, retry=NO_RETRIES)
    theirs.connect()
    ours = Wire(Endpoint("127.0.0.1", redis_server.port), Login())
    redis_server.client.client_kill_filter(_type="normal", skipme=True)

    def their_ping():
        theirs.send_command("PING")
        return theirs.read_response()

    with pytest.raises(redis.ConnectionError):
        their_ping()
    assert their_ping() == b"PONG"
    theirs.disconnect()
    for _ in range(2):
        with pytest.raises(RedisDown):
            ours.exchange([("PING",)])


def test_redis_py_s_pool_hides_a_lost_connection_altogether(redis_server):
    with redis.Redis("127.0.0.1", redis_server.port, retry=NO_RETRIES) as theirs:
        first = theirs.client_id()
        redis_server.client.client_kill_filter(_id=first)
        assert theirs.client_id() != first


def test_redis_py_s_cluster_client_needs_more_than_the_least_acl(start_redis):
    server = assign_every_slot(start_redis("--cluster-enabled", "yes"))
    settings = least_privilege(server, *documented_extras("A cluster"))
    with client(**settings) as ours:
        assert ours.call("test", "TYPE", b"bull:{a}:events") == b"none"
    assert denials(server) == []

    login = {"username": USER, "password": PASSWORD, "protocol": 2, "driver_info": None}
    with (
        pytest.raises(redis.RedisError, match="command"),
        redis.RedisCluster("127.0.0.1", server.port, **login) as theirs,
    ):
        theirs.xread({"bull:{a}:events": "0"})
    assert denials(server) == [("command", "command")]


def test_redis_py_s_sentinel_client_needs_more_than_the_least_acl(redis_server, cleanup, tmp_path):
    sentinel = cleanup.enter_context(Sentinel(tmp_path, redis_server, password=None))
    rules = ("+ping", "+sentinel|get-master-addr-by-name", "+sentinel|master")
    sentinel.client.execute_command("ACL", "SETUSER", USER, "on", f">{PASSWORD}", *rules)
    found = connect(
        REDIS_SENTINEL_MASTER=sentinel.name,
        REDIS_SENTINEL_ADDRS=sentinel.address,
        REDIS_SENTINEL_USERNAME=USER,
        REDIS_SENTINEL_PASSWORD=PASSWORD,
    )
    assert found == redis_server.address and denials(sentinel) == []

    login = {"username": USER, "password": PASSWORD, "protocol": 2, "driver_info": None}
    theirs = redis.Sentinel([("127.0.0.1", sentinel.port)], sentinel_kwargs=login)
    with pytest.raises(redis.RedisError):
        theirs.discover_master(sentinel.name)
    assert denials(sentinel) == [("command", "sentinel|masters")]


def test_redis_py_garbles_a_password_that_is_not_utf8():
    url = "redis://:caf%E9@host"
    assert parse_url(url)["password"] == "caf\ufffd"
    assert redis_url.parse(url).password.encode(errors="surrogateescape") == b"caf\xe9"
