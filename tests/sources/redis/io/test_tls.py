"""Certificates as hosts issue them. Every test here should also pass on the image's Python."""

import asyncio
import shutil
import ssl
from urllib.parse import urlencode

import bullmq
import pytest

from collector.core.values import Endpoint
from collector.model.queues import Queue
from collector.sources.redis.replay import bullmq_options
from tests.sources.redis.io.client import client, connect, failure
from tests.support.checks import wait_for_redis
from tests.support.replication import assign_every_slot
from tests.support.tls import Authority, TlsServer

NO_CLIENT_CERTIFICATE = ("--tls-auth-clients", "no")
CLUSTER = ("--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-announce-ip", "127.0.0.1")


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def start_tls(cleanup, tmp_path, authority):
    def start(*config, **options):
        return cleanup.enter_context(TlsServer(tmp_path, authority, *config, **options))

    return start


def replay_adds_a_job(redis, server):
    async def add(options):
        queue = bullmq.Queue("mail", options)
        await queue.add("send", {})
        await queue.close()

    server.client.xadd("{bull}:mail:events", {"event": "drained"})
    asyncio.run(add(bullmq_options(redis, Queue("{bull}", "mail", "mail"))))
    return server.client.llen("{bull}:mail:wait") == 1


def test_an_authority_from_plain_openssl_passes_python_3_13(start_tls, monkeypatch):
    def strict_by_default(make=ssl.create_default_context):
        context = make()
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict_by_default)
    server = start_tls()
    assert connect(**server.client_settings()) == f"127.0.0.1:{server.tls_port}"


@pytest.mark.parametrize("host", ["DNS:localhost", "IP:127.0.0.1"])
def test_a_cluster_that_announces_ips_may_hold_either_name(start_tls, host):
    """The first is Azure's way. The second needs no DNS name once the nodes are known."""
    server = assign_every_slot(start_tls(*CLUSTER, host=host))
    name = host.partition(":")[2]
    settings = server.client_settings() | {"REDIS_URL": f"rediss://{name}:{server.tls_port}"}
    assert connect(**settings) == f"127.0.0.1:{server.tls_port}"
    with client(**settings) as redis:
        assert replay_adds_a_job(redis, server)


def test_a_node_s_own_certificate_is_accepted_when_the_cluster_was_reached_by_name(start_tls):
    node = start_tls()
    settings = node.client_settings() | {"REDIS_URL": f"rediss://localhost:{node.tls_port}"}
    with client(**settings) as redis:
        announced = Endpoint("127.0.0.1", node.tls_port)
        assert redis.call_on(announced, "test", "PING") == b"PONG"
        redis.owner, redis.ask = lambda _: announced, lambda *_: [(None, None), 1]
        assert replay_adds_a_job(redis, node)


def test_the_server_name_stands_in_for_the_address(start_tls):
    server = start_tls(host="DNS:cache.example.com")
    settings = server.client_settings()
    assert "REDIS_TLS_SERVER_NAME" in failure(**settings)
    assert "not valid for 'other.example.com'" in failure(
        **settings, REDIS_TLS_SERVER_NAME="other.example.com"
    )
    assert connect(**settings, REDIS_TLS_SERVER_NAME="cache.example.com")
    unchecked = f"{settings['REDIS_URL']}?ssl_check_hostname=false"
    assert connect(**settings | {"REDIS_URL": unchecked})
    untrusted = {"REDIS_URL": unchecked, "REDIS_TLS_CA_FILE": None}
    assert "verify failed" in failure(**settings | untrusted)


def test_a_self_signed_chain_needs_an_opt_out_and_gets_one_warning(start_tls, start_hoofprint):
    url = f"rediss://127.0.0.1:{start_tls(*NO_CLIENT_CERTIFICATE, host='DNS:other').tls_port}"
    assert "REDIS_TLS_VERIFY=false" in failure(REDIS_URL=url)
    assert connect(REDIS_URL=f"{url}?ssl_cert_reqs=none")
    hoofprint = start_hoofprint("collect", REDIS_URL=url, REDIS_TLS_VERIFY="false")
    wait_for_redis(hoofprint)
    assert hoofprint.log.count("WARNING Redis's certificate is not verified") == 1


def test_the_files_may_be_named_in_the_url(start_tls):
    url, *files = start_tls().client_settings().values()
    options = zip(("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"), files, strict=True)
    assert connect(REDIS_URL=f"{url}?{urlencode(dict(options))}")


def test_a_file_that_is_renewed_in_place_counts_from_the_next_connection(
    start_tls, authority, tmp_path
):
    trusted = shutil.copy(authority.cert, tmp_path / "trusted.crt")
    settings = start_tls().client_settings() | {"REDIS_TLS_CA_FILE": trusted}
    with client(**settings) as redis:
        redis.now_ms()  # An open connection keeps the old context in redis-py's cache.
        shutil.copy(Authority(tmp_path, "another").cert, trusted)
        assert "verify failed" in failure(**settings)
