"""What hosted servers do, each shown on a local Redis. Their certificates are in test_tls.py."""

import tempfile

import pytest

from collector.sources.redis.io.wire import RedisDown
from tests.sources.redis.io.client import client, connect, failure
from tests.support import free_port, wait_for
from tests.support.acl import PASSWORD, denials, least_privilege
from tests.support.checks import assert_recorded, calls, gaps, wait_for_redis
from tests.support.hosted import break_snapshots, hide_cluster, misannounced_node
from tests.support.proxy import Proxy
from tests.support.replication import assign_every_slot


@pytest.fixture
def shard(start_redis):
    return assign_every_slot(start_redis("--cluster-enabled", "yes"))


def test_a_sharding_proxy_is_read_by_slot_without_polling(
    shard, cleanup, start_bullmq, start_hoofprint
):
    bullmq = start_bullmq(shard)
    queues = ("{a}", "{a}-too", "{b}", "{c}")
    for queue in queues:
        bullmq.run(queue)
    proxy = cleanup.enter_context(hide_cluster(shard))
    hoofprint = start_hoofprint("collect", **least_privilege(shard) | {"REDIS_ADDR": proxy.address})
    assert_recorded(hoofprint, bullmq.finishes())
    for queue in queues:
        bullmq.run(queue, count=3)
    assert_recorded(hoofprint, bullmq.finishes())
    assert shard.client.info("errorstats")["errorstat_CROSSSLOT"] == {"count": 1}  # The probe.
    assert "WARNING" not in hoofprint.log and denials(shard) == []


def test_a_plain_server_keeps_its_streams_together_after_a_few_probes(redis_server):
    with client(REDIS_URL=redis_server.url) as redis:
        assert len({redis.slot(b"bull:{%d}:events" % n) for n in range(200)}) == 1
        assert not redis.is_sharding_proxy
    assert calls(redis_server)["xread"] == 16


def test_a_proxy_that_is_sharded_later_is_reported_and_still_recorded(
    shard, cleanup, start_bullmq, start_hoofprint
):
    bullmq = start_bullmq(shard)
    bullmq.run("{a}")
    bullmq.run("{b}")
    # The probe's refusal becomes an empty reply, as from a proxy that has only one shard yet.
    refusal = b"-CROSSSLOT Keys in request don't hash to the same slot\r\n"
    inner = cleanup.enter_context(Proxy(shard, rewrite=(refusal, b"*-1\r\n")))
    proxy = cleanup.enter_context(hide_cluster(inner))
    hoofprint = start_hoofprint("collect", REDIS_ADDR=proxy.address)
    wait_for(
        lambda: shard.client.info("errorstats").get("errorstat_CROSSSLOT", {}).get("count", 0) > 1
    )
    inner.rewrite = (b"", b"")
    hoofprint.wait_until(lambda: "Restart the collector to group them by slot" in hoofprint.log)
    assert_recorded(hoofprint, bullmq.finishes())


def test_one_node_that_announces_a_dead_address_is_read_where_it_was_found(
    start_redis, start_bullmq, start_hoofprint
):
    node = misannounced_node(start_redis, free_port())
    hoofprint = start_hoofprint("collect", REDIS_URL=node.url)
    assert_recorded(hoofprint, start_bullmq(node).run("{orders}", count=3))
    wait_for_redis(hoofprint)
    assert "WARNING" not in hoofprint.log and gaps(hoofprint) == []


def test_an_announced_address_that_leads_to_another_server_is_not_used(start_redis, shard):
    for other in (start_redis(), shard):
        node = misannounced_node(start_redis, other.port)
        assert connect(REDIS_URL=node.url) == node.address


def test_an_announced_address_that_works_is_preferred(shard, cleanup):
    """A configuration endpoint, as on ElastiCache, may lead to a replica the next time."""
    endpoint = cleanup.enter_context(Proxy(shard))
    assert connect(REDIS_ADDR=endpoint.address) == shard.address


def test_a_node_that_cannot_be_reached_is_said_to_be_announced(shard, cleanup):
    endpoint = cleanup.enter_context(Proxy(shard))
    with client(REDIS_ADDR=endpoint.address) as redis:
        (announced,) = redis.primaries()
        shard.kill()
        with pytest.raises(RedisDown, match="The cluster announces that address"):
            redis.connect(announced)


def test_a_new_collector_records_while_redis_cannot_save(redis_server, bullmq, start_hoofprint):
    finishes = bullmq.run("orders", count=3)
    bullmq.close()
    break_snapshots(redis_server)
    hoofprint = start_hoofprint("collect", **least_privilege(redis_server))
    assert_recorded(hoofprint, finishes)
    wait_for_redis(hoofprint)


def test_a_host_that_removes_administrative_commands(start_redis, start_bullmq, start_hoofprint):
    names = ("CONFIG", "HELLO", "COMMAND", "CLUSTER", "TIME", "SELECT")
    server = start_redis(*(w for name in names for w in ("--rename-command", name, "")), protocol=2)
    hoofprint = start_hoofprint("collect", REDIS_URL=f"valkey://{server.address}/0?family=0")
    assert_recorded(hoofprint, start_bullmq(server).run("orders", count=3))


def test_a_connection_that_the_host_closed_as_idle_is_no_outage(redis_server):
    with client(REDIS_URL=redis_server.url) as redis:
        redis.now_ms()
        redis_server.client.config_set("timeout", 1)
        wait_for(lambda: redis_server.client.info("clients")["connected_clients"] == 1)
        assert redis.call("test", "TYPE", b"key") == b"none"


def test_the_ip_version_of_the_url_is_kept_to(redis_server):
    assert connect(REDIS_URL=f"{redis_server.url}?family=4")
    assert "Cannot use Redis" in failure(REDIS_URL=f"{redis_server.url}?family=6")


def test_a_unix_socket(cleanup, start_redis, start_bullmq, start_hoofprint):
    # pytest's own folders are too long for a socket's path.
    path = f"{cleanup.enter_context(tempfile.TemporaryDirectory())}/redis.sock"
    assert f"at {path}: [Errno 2]" in failure(REDIS_URL=path)
    server = start_redis("--unixsocket", path, password=PASSWORD)
    hoofprint = start_hoofprint("collect", REDIS_URL=f"unix://:{PASSWORD}@{path}")
    assert_recorded(hoofprint, start_bullmq(server).run("orders", count=3))


def test_a_password_that_rotates(redis_server, bullmq, start_hoofprint, tmp_path):
    file = tmp_path / "password"
    file.write_text(f"{PASSWORD}\n")
    login = least_privilege(redis_server) | {"REDIS_PASSWORD": None, "REDIS_PASSWORD_FILE": file}
    hoofprint = start_hoofprint("collect", **login)
    assert_recorded(hoofprint, bullmq.run("orders"))

    least_privilege(redis_server, "resetpass", ">second-secret")
    redis_server.client.client_kill_filter(user=login["REDIS_USERNAME"])
    bullmq.run("orders", count=3)
    wait_for(lambda: redis_server.client.acl_log())  # The old password has been refused.
    file.write_text("second-secret")
    assert_recorded(hoofprint, bullmq.finishes())
    assert gaps(hoofprint) == []
    assert PASSWORD not in hoofprint.log and "second-secret" not in hoofprint.log


def test_a_password_file_as_people_save_it(start_redis, tmp_path):
    server, file = start_redis(password="café au lait"), tmp_path / "password"
    settings = {"REDIS_ADDR": server.address, "REDIS_PASSWORD_FILE": file}
    for text in ("café au lait", "café au lait\n", "\ufeffcafé au lait\r\n"):
        file.write_bytes(text.encode())
        assert connect(**settings)
    for text, cause in [("\n", "is empty"), ("a\nb", "several lines"), ("old", "is current")]:
        file.write_text(text)
        assert cause in failure(**settings)
    with client(**settings) as redis, pytest.raises(RedisDown, match="cannot be read"):
        file.unlink()
        redis.now_ms()


def test_a_connection_whose_login_has_lapsed_fails(start_redis):
    """Some hosts answer NOAUTH when a token expires, and keep the connection open."""
    with client(REDIS_URL=start_redis(password=PASSWORD).url) as redis:
        wire = redis.connect(redis.primaries()[0])
        wire.exchange([("RESET",)])
        wire.send([("XREAD", "STREAMS", "key", "$")])
        with pytest.raises(RedisDown, match="NOAUTH"):
            wire.receive(1)
