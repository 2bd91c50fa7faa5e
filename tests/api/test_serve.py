"""`hoofprint serve` as a process: starting, stopping, its limits and its metrics."""

import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from datasette_plugins.web.rate_limit import Buckets
from tests.support import wait_for
from tests.support.history import finish, seed

PROBES = ("/health", "/healthz", "/ready", "/readyz", "/metrics")


@pytest.fixture
def process(make_hoofprint, history):
    return lambda **own: make_hoofprint("serve", **{"STORE_DB_PATH": history.path} | own).start()


def test_it_waits_for_the_file_follows_a_new_one_and_stops_cleanly(process, tmp_path):
    path = tmp_path / "odd#1? name" / "later.sqlite"
    api = process(STORE_DB_PATH=path)
    for page in ("/v1/queues", "/history/search.json"):
        reply = api.get(page)
        assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
        assert "hoofprint collect" in reply.json()["error"]
    assert all(api.get(probe).is_success for probe in PROBES)

    for id in ("first", "second"):
        for file in path.parent.glob("*"):
            file.unlink()
        seed(path, [finish(id)])
        assert [row["id"] for row in api.json("/v1/search", since_ms=1)] == [id]
    assert psutil.Process(api.pid).environ()["MALLOC_ARENA_MAX"] == "1"
    assert api.stop() == 0
    assert "Traceback" not in api.log


def test_without_a_store_the_api_is_503(serve, tmp_path):
    api = serve(STORE_ENABLED="false", STORE_DB_PATH=tmp_path / "none.db")
    reply = api.get("/v1/search", q="x")
    assert reply.status_code == 503
    assert "STORE_ENABLED" in reply.json()["error"]
    assert not list(tmp_path.glob("none.db*"))


@pytest.mark.parametrize(
    ("statement", "cause"),
    [("pragma application_id = 5", "another program"), ("pragma user_version = 99", "Upgrade")],
)
def test_a_foreign_or_newer_file_is_refused_untouched(make_hoofprint, statement, cause):
    hoofprint = make_hoofprint()
    seed(hoofprint.db_path)
    with closing(sqlite3.connect(hoofprint.db_path)) as db:
        db.execute(statement)
    before = hoofprint.db_path.read_bytes()
    result = hoofprint.call("serve")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr
    assert hoofprint.db_path.read_bytes() == before


def test_a_port_in_use_is_one_message(make_hoofprint):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = make_hoofprint().call("serve", SERVER_PORT=taken.getsockname()[1])
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "already in use" in result.stderr
    assert "SERVER_PORT" in result.stderr


def test_beyond_the_concurrency_limit_is_503(process, tmp_path):
    path = tmp_path / "locked.db"
    seed(path)
    with closing(sqlite3.connect(path, isolation_level=None)) as db, ThreadPoolExecutor() as pool:
        db.execute("pragma journal_mode = delete")  # So that a writer can hold readers up.
        api = process(STORE_DB_PATH=path, STORE_READ_CONCURRENCY=1)
        api.json("/v1/queues")
        db.execute("begin exclusive")
        calls = [pool.submit(api.get, "/v1/queues") for _ in range(2)]
        refused = wait_for(lambda: [call.result() for call in calls if call.done()])[0]
        assert api.get("/health").is_success
        db.rollback()
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert "STORE_READ_CONCURRENCY" in refused.json()["error"]
    assert api.metric("hoofprint_requests_rejected_total", reason="concurrency") == 1
    assert api.json("/v1/queues") == []


@pytest.mark.parametrize(("proxies", "other_client"), [(None, 429), ("127.0.0.0/8", 200)])
def test_the_rate_limit_is_per_client_as_trusted_proxies_name_it(serve, proxies, other_client):
    api = serve(RATE_LIMIT_PER_SECOND=0.001, TRUSTED_PROXIES=proxies)

    def get(client):
        return api.http.get("/v1/queues", headers={"x-forwarded-for": client})

    assert get("192.0.2.1").status_code == 200
    refused = get("192.0.2.9, 192.0.2.1")
    assert refused.status_code == 429
    assert int(refused.headers["retry-after"]) > 1
    assert "RATE_LIMIT_PER_SECOND" in refused.json()["error"]
    assert get("192.0.2.2").status_code == other_client
    assert all(api.get(probe).is_success for probe in PROBES)


def test_a_bucket_allows_its_burst_and_then_its_rate():
    buckets = Buckets(per_second=0.5, burst=2)
    assert [buckets.take("a", now) for now in (0, 0, 0, 1, 2, 2)] == [0, 0, 2, 1, 0, 2]
    assert [buckets.take("a", 1000) for _ in range(3)] == [0, 0, 2]


def test_metrics_name_operations_and_routes_but_no_raw_path(process):
    api = process()
    for path in ("/v1/search?q=x", "/v1/jobs/unlisted", "/v1/stats/job-names", "/unlisted"):
        api.get(path)
    for operation in ("search", "get", "stats_job_names"):
        assert api.metric("bullderdash_store_query_duration_seconds_count", operation=operation)
    labels = {"method": "GET", "path": "/v1/jobs/{id}", "status": "404"}
    assert api.metric("http_request_duration_seconds_count", **labels)
    assert "unlisted" not in api.get("/metrics").text
