"""`hoofprint check` on real servers: what it says, its exit code, and that it only reads."""

import os
import re

import pytest

from collector.sources.redis.io import acl
from tests.support import BullMQ, RedisServer, free_port
from tests.support.bulk import keep_events
from tests.support.checks import calls
from tests.support.history import finish, seed
from tests.support.hosted import break_snapshots, hide_cluster, misannounced_node
from tests.support.replication import Sentinel, assign_every_slot
from tests.support.tls import Authority, TlsServer

VITAL = {"scan", "xread", "xrange", "xinfo|stream", "hmget", "hstrlen", "zrange"}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server, BullMQ(server) as bullmq:
        bullmq.run("emails", data={"to": "user{n}@example.com"}, count=3, removeOnComplete=2)
        bullmq.run("fleeting", count=40, removeOnComplete=True)
        keep_events(bullmq, server.client, "fleeting", 100)
        yield server


def login(server, *rules, commands=acl.ALWAYS):
    grants = acl.grants(commands).split()
    server.client.execute_command("ACL", "SETUSER", "u", "reset", "on", ">oats-71", *grants, *rules)
    return {"REDIS_URL": f"redis://u:oats-71@{server.address}"}


def said(result, level):
    return "\n".join(re.findall(rf"^  {level} +(.*)", result.stdout, re.MULTILINE))


def test_a_working_set_up_under_the_least_acl(cli, shop, tmp_path):
    settings = login(shop, "~bull:*")
    shop.client.acl_log_reset()
    changes = shop.client.info("persistence")["rdb_changes_since_last_save"]
    result = cli("check", **settings)
    assert "Sees 2 queues: emails, fleeting." in said(result, "ok")
    assert "obliterated sooner than that may be missed" in said(result, "ok")
    assert "can be created" in said(result, "ok") and "levels off at about" in result.stdout
    assert "Jobs are removed as they finish in fleeting." in said(result, "warn")
    assert re.search(r"fleeting: its stream of 100 events .* maxLen: \d+ ", said(result, "warn"))
    assert "emails: its stream of 10,000 events absorbs" in result.stdout
    assert result.stdout.endswith("Recording would work.\n") and "oats-71" not in result.output
    assert shop.client.acl_log() == [] and list(tmp_path.iterdir()) == []
    assert shop.client.info("persistence")["rdb_changes_since_last_save"] == changes


def test_a_stream_that_keeps_no_events_is_named(cli, redis_server, bullmq):
    keep_events(bullmq, redis_server.client, "mute", 0)
    bullmq.run("mute")
    result = cli("check", REDIS_URL=redis_server.url)
    assert "mute: BullMQ deletes its events as it writes them" in said(result, "warn")
    assert "absorbs" not in result.stdout


@pytest.mark.parametrize("command", acl.ALWAYS)
def test_each_command_that_the_acl_lacks_is_named(cli, shop, command):
    settings = login(shop, "~bull:*", commands=tuple(set(acl.ALWAYS) - {command}))
    result = cli("check", exit_code=int(command in VITAL), **settings)
    named = re.findall(r"\+([a-z|]+)", said(result, "FAIL" if command in VITAL else "warn"))
    assert set(named) == {command}


@pytest.mark.parametrize("binary", ["redis-6.2", "redis-8", "valkey"])
def test_other_servers_word_their_refusals_differently(cli, start_redis, binary):
    server = start_redis(binary=binary)
    server.client.xadd("bull:emails:events", {"event": "drained"})
    settings = login(server, "~other:*", commands=tuple(set(acl.ALWAYS) - {"xinfo|stream"}))
    failures = said(cli("check", exit_code=1, **settings), "FAIL")
    assert "recording needs: xinfo|stream." in failures
    assert "denies keys of emails. Allow them with: ACL SETUSER <user> ~bull:*" in failures


def test_a_cluster_needs_two_more_commands(cli, start_redis):
    server = assign_every_slot(start_redis("--cluster-enabled", "yes"))
    server.client.xadd("bull:{emails}:events", {"event": "drained"})
    assert "+cluster|slots" in said(cli("check", exit_code=1, **login(server, "~bull:*")), "FAIL")
    settings = login(server, "~bull:*", "+cluster|slots")
    assert "needs: asking." in said(cli("check", exit_code=1, **settings), "FAIL")
    found = said(cli("check", **login(server, "~bull:*", "+cluster|slots", "+asking")), "ok")
    assert "a cluster" in found and "Sees 1 queue: {emails}." in found


def test_one_node_without_asking_that_announces_a_dead_address(cli, start_redis):
    server = misannounced_node(start_redis, free_port())
    server.client.xadd("bull:{emails}:events", {"event": "drained"})
    found = said(cli("check", REDIS_URL=server.url), "ok")
    assert f"at {server.address}." in found and "Sees 1 queue" in found and "no ASKING" in found


def test_a_command_that_the_host_removed_is_not_blamed_on_the_acl(cli, start_redis):
    removed = [
        word for name in ("INFO", "TIME", "HMGET") for word in ("--rename-command", name, "")
    ]
    result = cli("check", exit_code=1, REDIS_URL=start_redis(*removed).url)
    assert "does not offer HMGET, which recording needs" in said(result, "FAIL")
    assert "does not offer TIME, so this machine's clock" in said(result, "warn")
    assert "ACL" not in result.stdout


def test_a_sharding_proxy_is_named(cli, start_redis, cleanup):
    server = assign_every_slot(start_redis("--cluster-enabled", "yes"))
    for queue in ("{a}", "{a}2", "{b}"):
        server.client.xadd(f"bull:{queue}:events", {"event": "drained"})
    proxy = cleanup.enter_context(hide_cluster(server))
    assert "read in 2 groups by hash slot" in said(cli("check", REDIS_ADDR=proxy.address), "ok")


def test_a_redis_that_cannot_save_is_named(cli, redis_server):
    break_snapshots(redis_server)
    assert "(MISCONF)" in said(cli("check", REDIS_URL=redis_server.url), "warn")


def test_queues_under_a_second_prefix_are_named(cli, redis_server, bullmq, start_bullmq):
    bullmq.add("orders")
    start_bullmq(redis_server, prefix="RedisEventBusService").add("events-queue")
    redis_server.client.xadd("other:program:events", {"a": "b"})
    warnings = said(cli("check", REDIS_URL=redis_server.url), "warn")
    assert "not recorded: RedisEventBusService (1 queue). " in warnings
    both = re.search(r"QUEUE_PREFIX=(\S+)\.", warnings)[1]
    result = cli("check", REDIS_URL=redis_server.url, QUEUE_PREFIX=both)
    assert "Sees 2 queues" in said(result, "ok") and "not recorded" not in result.stdout


def test_a_producer_and_a_worker_on_different_prefixes(cli, redis_server, bullmq, start_bullmq):
    start_bullmq(redis_server, prefix="env:prod").add("orders")
    bullmq.run("emails")
    bullmq.work("orders")
    redis_server.wait_until(lambda: redis_server.client.exists("bull:orders:stalled-check"))
    settings = login(redis_server, "~bull:*", "~env:prod:*")
    for prefix in ("bull", "env:prod"):
        warnings = said(cli("check", QUEUE_PREFIX=prefix, **settings), "warn")
        assert re.search("orders has had jobs under the prefix env:prod, .* prefix bull", warnings)
        assert "emails has had" not in warnings
    assert "has had jobs" not in cli("check", QUEUE_EXCLUDE="orders", **settings).stdout


def test_listed_queues_need_no_search(cli, shop):
    settings = login(shop, "~bull:emails:*", "~bull:later:*", "-scan")
    before = calls(shop)
    result = cli("check", QUEUE_INCLUDE="emails,later", **settings)
    assert "has had no job yet: later." in said(result, "warn")
    assert "scan" not in calls(shop) - before


def test_seeing_no_queue_it_says_where_they_are(cli, shop):
    def check(**settings):
        return cli("check", REDIS_ADDR=shop.address, **settings).stdout

    assert "holds some: bull (2 queues)." in check(QUEUE_PREFIX="shop", exit_code=1)
    assert "leave out every queue: emails, fleeting." in check(QUEUE_INCLUDE="x*", exit_code=1)
    assert "Databases with keys: db0; REDIS_DB picks one." in check(REDIS_DB=3)


def test_legacy_bull_is_named(cli, redis_server):
    redis_server.client.set("bull:video:id", 1)
    redis_server.client.lpush("bull:video:wait", 1)
    redis_server.client.set("user:7:id", 1)
    failure = said(cli("check", REDIS_URL=redis_server.url, exit_code=1), "FAIL")
    assert re.fullmatch(r"Legacy Bull .* is not supported.* for video\.", failure)
    redis_server.client.xadd("bull:emails:events", {"event": "drained"})
    assert "for video." in said(cli("check", REDIS_URL=redis_server.url), "warn")


def test_a_redis_that_cannot_be_used(cli, shop, cleanup, tmp_path_factory):
    sentinel = cleanup.enter_context(Sentinel(tmp_path_factory.mktemp("sentinel"), shop, None))
    url = login(shop, "~bull:*")["REDIS_URL"]
    for settings, remedy in [
        ({}, "Check the address"),
        ({"REDIS_URL": url.replace("oats", "wrong")}, "Check the user name and password"),
        ({"REDIS_URL": f"{url}/2"}, "+select"),
        ({"REDIS_URL": sentinel.url}, "REDIS_SENTINEL_ADDRS"),
    ]:
        result = cli("check", exit_code=1, **settings)
        assert remedy in said(result, "FAIL") and "can be created" in said(result, "ok")
        assert (
            "Recording would not work: 1 problem." in result.stderr and "-71" not in result.output
        )


def test_over_tls(cli, cleanup, tmp_path):
    server = cleanup.enter_context(TlsServer(tmp_path, Authority(tmp_path)))
    server.client.xadd("bull:emails:events", {"event": "drained"})
    settings = server.client_settings()
    found = said(cli("check", **settings), "ok")
    assert f"127.0.0.1:{server.tls_port} over TLS." in found and "Sees 1 queue: emails." in found
    for change, words in [
        ({"REDIS_TLS_CA_FILE": ""}, "a private authority in REDIS_TLS_CA_FILE"),
        ({"REDIS_URL": f"rediss://localhost:{server.tls_port}"}, "not valid for 'localhost'"),
        ({"REDIS_TLS_CERT_FILE": "", "REDIS_TLS_KEY_FILE": ""}, "wants a client certificate"),
        ({"REDIS_TLS_KEY_FILE": ""}, "REDIS_TLS_KEY_FILE (not set)"),
    ]:
        assert words in said(cli("check", exit_code=1, **settings | change), "FAIL")
    unverified = settings | {"REDIS_TLS_CA_FILE": "", "REDIS_TLS_VERIFY": "false"}
    assert "certificate is not verified" in said(cli("check", **unverified), "warn")
    assert "not verified" not in cli("check", **settings).stdout
    plain = cli("check", exit_code=1, REDIS_ADDR=f"127.0.0.1:{server.tls_port}")
    assert "needs TLS" in said(plain, "FAIL")


def test_through_sentinel(cli, shop, cleanup, tmp_path):
    sentinel = cleanup.enter_context(Sentinel(tmp_path, shop, "watchword"))
    dead = f"127.0.0.1:{free_port()}"
    settings = {
        "REDIS_SENTINEL_MASTER": sentinel.name,
        "REDIS_SENTINEL_ADDRS": f"{sentinel.address},{dead}",
        "REDIS_SENTINEL_PASSWORD": "watchword",
    }
    result = cli("check", **settings)
    assert f"{sentinel.address} names {shop.address} as the master." in said(result, "ok")
    assert "Sees 2 queues" in said(result, "ok")
    assert f"The Sentinel at {dead} would not do alone" in said(result, "warn")
    for change, words in [
        ({"REDIS_SENTINEL_MASTER": "mymaster"}, "REDIS_SENTINEL_MASTER"),
        ({"REDIS_SENTINEL_PASSWORD": "wrong-word"}, "REDIS_SENTINEL_PASSWORD"),
        ({"REDIS_SENTINEL_ADDRS": shop.address, "REDIS_SENTINEL_PASSWORD": ""}, "is no Sentinel"),
    ]:
        result = cli("check", exit_code=1, **settings | change)
        assert words in said(result, "FAIL")
        assert "watchword" not in result.output and "wrong-word" not in result.output


def test_the_file_is_judged_and_its_size_foreseen(cli, shop, tmp_path, monkeypatch):
    def check(**settings):
        return cli("check", REDIS_URL=shop.url, **settings)

    seed(cli.db_path, [finish("1"), finish("2", payload="missed", data="")])
    result = check(STORE_MAX_BYTES="1MiB")
    assert "holds 2 jobs" in result.stdout and "levels off at about 1 MiB." in result.stdout
    assert "lack their payload: emails (1 of 2)." in said(result, "warn")
    assert "a day without end" in said(check(STORE_COMPLETED_TTL_HOURS=0), "warn")
    assert "no history is kept" in said(check(STORE_ENABLED="false"), "warn")
    assert "is a folder" in said(check(STORE_DB_PATH=tmp_path, exit_code=1), "FAIL")
    assert "not a folder" in said(check(STORE_DB_PATH=cli.db_path / "x.db", exit_code=1), "FAIL")
    cli.db_path.chmod(0o444)
    if os.getuid() == 0:  # No permission binds root, so read the bits as they bind an owner.
        monkeypatch.setattr(os, "access", lambda path, _: bool(path.stat().st_mode & 0o200))
    assert f"cannot write {cli.db_path}" in said(check(exit_code=1), "FAIL")
