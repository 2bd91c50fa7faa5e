"""Each kind of lone server and each way to log in, under the least ACL of docs/redis.md."""

from urllib.parse import quote

import pytest

from collector.sources.redis.io import acl
from tests.support.acl import (
    PASSWORD,
    USER,
    denials,
    documented_extras,
    documented_rules,
    least_privilege,
)
from tests.support.bulk import keep_events
from tests.support.checks import assert_recorded, gaps, wait_for_redis, wait_until_read
from tests.support.tls import Authority, TlsServer


def test_the_documented_acl_is_the_one_that_check_asks_for():
    commands = [rule for rule in documented_rules() if rule.startswith("+")]
    assert " ".join(commands) == acl.grants(acl.ALWAYS)
    assert " ".join(documented_extras("A cluster")) == acl.grants(acl.FOR_CLUSTER)


@pytest.mark.parametrize("binary", ["redis-6.2", "redis-7", "redis-8", "valkey"])
def test_each_server_is_recorded_polled_and_repaired(
    start_redis, start_bullmq, start_hoofprint, binary
):
    server = start_redis(binary=binary)
    bullmq = start_bullmq(server)
    optional = (f"-{command}" for command in (*acl.FOR_LIMITS, *acl.FOR_CHILDREN))
    hoofprint = start_hoofprint("collect", **least_privilege(server, *optional))
    bullmq.run("orders", data={"n": "{n}"}, count=5)
    bullmq.run("orders", data={"fail": "no stock"}, attempts=2)
    bullmq.add("unworked", count=2)
    bullmq.add("unworked", priority=3)
    hoofprint.wait_until(lambda: hoofprint.metric("bullmq_queue_prioritized") == 1)
    assert hoofprint.metric("bullmq_queue_waiting", queue="unworked") == 2
    wait_until_read(hoofprint, server.client, "orders")
    assert gaps(hoofprint) == []

    hoofprint.stop()
    keep_events(bullmq, server.client, "orders", 1)
    bullmq.run("orders", data={"n": "{n}"}, count=80)
    hoofprint.start()
    assert_recorded(hoofprint, bullmq.finishes())
    (gap,) = gaps(hoofprint)
    assert (gap["events_lost"] is None) == (binary == "redis-6.2")
    # Only the count of a gap's jobs wants more than the released ACL, and it says what.
    assert set(denials(server)) == {("command", "get")}
    assert "Allow +get" in hoofprint.log


def test_a_password_with_special_characters(start_redis, start_bullmq, start_hoofprint):
    password = "p@ss/w:rd#%é"
    server = start_redis(password=password)
    url = f"redis://:{quote(password, safe='')}@{server.address}"
    hoofprint = start_hoofprint("collect", REDIS_URL=url)
    assert_recorded(hoofprint, start_bullmq(server).run("orders", count=3))


def test_a_database_number(redis_server, bullmq, start_bullmq, start_hoofprint):
    least_privilege(redis_server, *documented_extras("A database"))
    bullmq.run("orders", "in database 0")
    third = start_bullmq({"host": "127.0.0.1", "port": redis_server.port, "db": 3})
    url = f"redis://{USER}:{PASSWORD}@{redis_server.address}/3"
    hoofprint = start_hoofprint("collect", REDIS_URL=url)
    assert_recorded(hoofprint, third.run("orders", count=3))
    assert denials(redis_server) == []


def test_a_wrong_password_is_named_and_retried(redis_server, bullmq, start_hoofprint):
    login = least_privilege(redis_server, "resetpass", ">another")
    hoofprint = start_hoofprint("collect", **login)
    hoofprint.wait_until(lambda: "Check the user name and password" in hoofprint.log)
    least_privilege(redis_server)
    assert_recorded(hoofprint, bullmq.run("orders"))
    assert PASSWORD not in hoofprint.log


def test_a_server_that_echoes_the_password_does_not_get_it_logged(start_redis, start_hoofprint):
    server = start_redis("--rename-command", "AUTH", "")
    hoofprint = start_hoofprint("collect", REDIS_ADDR=server.address, REDIS_PASSWORD=PASSWORD)
    hoofprint.wait_until(lambda: "unknown command" in hoofprint.log)
    assert PASSWORD not in hoofprint.log


def test_a_queue_that_the_acl_hides_stops_no_other(redis_server, bullmq, start_hoofprint):
    bullmq.run("hidden")
    login = least_privilege(redis_server, prefixes=["bull:orders"])
    hoofprint = start_hoofprint("collect", **login)
    hoofprint.wait_until(lambda: "Cannot read the events of 'hidden'" in hoofprint.log)
    assert_recorded(hoofprint, bullmq.run("orders", count=3))


@pytest.fixture
def tls(cleanup, tmp_path):
    """A server, and the settings that reach it."""
    server = cleanup.enter_context(TlsServer(tmp_path, Authority(tmp_path)))
    return server, least_privilege(server) | server.client_settings()


def test_tls_with_a_private_authority_and_a_client_certificate(tls, start_bullmq, start_hoofprint):
    server, settings = tls
    hoofprint = start_hoofprint("collect", **settings)
    # Replies of many TLS records, which a selector does not announce one by one.
    finishes = start_bullmq(server).run("orders", data={"result": "x" * 50_000}, count=20)
    assert_recorded(hoofprint, finishes)
    wait_for_redis(hoofprint)
    assert "WARNING" not in hoofprint.log


def test_tls_that_does_not_verify_is_refused_and_explained(tls, start_hoofprint):
    _, settings = tls
    hoofprint = start_hoofprint("collect", **settings | {"REDIS_TLS_CA_FILE": None})
    hoofprint.wait_until(lambda: "REDIS_TLS_CA_FILE" in hoofprint.log)
    assert hoofprint.metric("hoofprint_redis_up") == 0
