"""What a connection says when it fails, and the logins and Sentinels that must not fail it."""

import pytest

from tests.sources.redis.io.client import connect, failure
from tests.support import free_port, wait_for
from tests.support.replication import Sentinel
from tests.support.tls import Authority, TlsServer


def test_each_tls_fault_has_its_own_remedy(cleanup, tmp_path):
    server = cleanup.enter_context(TlsServer(tmp_path, Authority(tmp_path)))
    good = server.client_settings()
    cert, key = good["REDIS_TLS_CERT_FILE"], good["REDIS_TLS_KEY_FILE"]
    faults = {
        "private authority in REDIS_TLS_CA_FILE": {"REDIS_TLS_CA_FILE": None},
        "a name that its certificate holds": {"REDIS_URL": f"rediss://localhost:{server.tls_port}"},
        "wants a client certificate": {"REDIS_TLS_CERT_FILE": None, "REDIS_TLS_KEY_FILE": None},
        f"from REDIS_TLS_CA_FILE ({key})": {"REDIS_TLS_CA_FILE": key},
        f"REDIS_TLS_CERT_FILE ({key})": {"REDIS_TLS_CERT_FILE": key, "REDIS_TLS_KEY_FILE": cert},
        "REDIS_TLS_KEY_FILE (not set)": {"REDIS_TLS_KEY_FILE": None},
        "may not speak TLS": {"REDIS_URL": f"rediss://{server.address}"},
    }
    for remedy, change in faults.items():
        message = failure(**good | change)
        assert remedy in message
        assert "_ssl.c" not in message


def test_a_full_server_is_not_blamed_on_the_address(redis_server):
    redis_server.client.config_set("maxclients", 1)
    # Redis hangs up at once, and the reset may overtake its reply.
    wait_for(lambda: "raise its maxclients" in failure(REDIS_URL=redis_server.url))


def test_a_password_that_is_not_utf8(redis_server):
    redis_server.client.execute_command("ACL", "SETUSER", "u", "on", b">caf\xe9", "+@all")
    address = redis_server.address
    assert connect(REDIS_URL=f"redis://u:caf%E9@{address}") == address
    assert connect(REDIS_ADDR=address, REDIS_USERNAME="u", REDIS_PASSWORD="caf\udce9") == address


@pytest.fixture
def start_sentinel(cleanup, tmp_path):
    return lambda master: cleanup.enter_context(Sentinel(tmp_path, master, password="watchword"))


def via(*addresses):
    return {
        "REDIS_SENTINEL_MASTER": Sentinel.name,
        "REDIS_SENTINEL_ADDRS": ",".join(addresses),
        "REDIS_SENTINEL_PASSWORD": "watchword",
    }


def test_each_sentinel_fault_has_its_own_remedy(redis_server, start_sentinel):
    good = via(start_sentinel(redis_server).address, f"127.0.0.1:{free_port()}")
    for password in (None, "wrong"):
        message = failure(**good | {"REDIS_SENTINEL_PASSWORD": password})
        assert "REDIS_SENTINEL_PASSWORD" in message
    assert "no such master" in failure(**good | {"REDIS_SENTINEL_MASTER": "another"})
    plain = via(redis_server.address) | {"REDIS_SENTINEL_PASSWORD": None}
    assert "is no Sentinel. Check REDIS_SENTINEL_ADDRS" in failure(**plain)


def test_a_sentinel_that_missed_the_failover_is_passed_over(start_redis, start_sentinel):
    old, new = start_redis(), start_redis()
    cut_off, informed = start_sentinel(old), start_sentinel(new)
    old.kill()
    cut_off.client.sentinel_set(Sentinel.name, "down-after-milliseconds", 100)
    wait_for(lambda: cut_off.client.sentinel_master(Sentinel.name)["is_sdown"])
    assert connect(**via(cut_off.address, informed.address)) == new.address
    assert old.address in failure(**via(cut_off.address))
