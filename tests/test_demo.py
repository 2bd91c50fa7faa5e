"""`hoofprint demo`: a shop worth looking at, on a Redis of its own, that leaves nothing behind."""

import json
import os
import re
import signal
import socket
import sys

import pytest

from tests.support import Hoofprint, Process, RedisServer, free_port, wait_for


@pytest.fixture(scope="module")
def production(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("production")) as server:
        yield server


@pytest.fixture(scope="module")
def demo(tmp_path_factory, production):
    """Started from a shell that is set up for real use."""
    settings = {"REDIS_URL": production.url, "QUEUE_PREFIX": "acme", "QUEUE_INCLUDE": "billing"}
    with Hoofprint(tmp_path_factory.mktemp("demo"), "demo", **settings) as hoofprint:
        yield hoofprint


def find(demo, **filters):
    return wait_for(lambda: demo.json("/v1/search", **filters))


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def test_every_search_that_it_suggests_finds_jobs(demo):
    suggestions = wait_for(lambda: re.search(r"Try a search for (.*)\.", demo.log))[1]
    for words in re.split(", | or ", suggestions):
        assert find(demo, q=words)


def test_it_leaves_the_users_redis_and_file_alone(demo, production):
    find(demo, state="Completed")
    assert production.client.info()["total_connections_received"] == 1  # Ours.
    assert not demo.db_path.exists()


def test_it_has_over_100_job_names(demo):
    def names():
        return {row["name"] for row in demo.json("/v1/stats/job-names", limit=1000)}

    wait_for(lambda: len(names()) > 100)


def test_jobs_fail_for_several_reasons_and_some_recover(demo):
    for cause in ("Card declined", "HTTP 404", "SMTP 550"):
        # Quoted, since a bare 404 also finds the ids that start so.
        assert all(cause in row["last_error"] for row in find(demo, q=f'"{cause}"', state="Failed"))
    assert find(demo, q="ETIMEDOUT", state="Completed")[0]["attempts"] > 1


def test_an_order_is_a_flow_across_queues(demo):
    order = find(demo, name="fulfil-order", state="Completed")[-1]

    def steps():
        return {(row["queue"], row["execution_depth"]) for row in find(demo, trace_id=order["id"])}

    wait_for(lambda: steps() >= {("orders", 0), ("shipping", 1), ("payments", 2), ("warehouse", 3)})


def test_auto_removed_emails_keep_their_payload_without_its_secret(demo):
    row = find(demo, name="send-password-reset", state="Completed", q="resetToken")[0]
    data = json.loads(demo.json(f"/v1/jobs/{row['id']}", record=row["record"])["data"])
    assert "@example." in data["to"]
    assert "rst_" not in data["resetToken"]


def test_a_scheduler_keeps_firing(demo):
    wait_for(lambda: len(find(demo, name="refresh-bestsellers")) > 1)


def test_there_is_a_backlog_a_paused_queue_and_delayed_jobs(demo):
    wait_for(lambda: (demo.metric("bullmq_queue_waiting", queue="images") or 0) > 20)
    wait_for(lambda: demo.metric("bullmq_queue_is_paused", queue="newsletter"))
    wait_for(lambda: demo.metric("bullmq_queue_delayed", queue="emails"))


def test_a_new_error_appears_after_a_while(demo):
    invoices = find(demo, name="render-invoice", q='"FR"', limit=1000)
    first = wait_for(lambda: demo.json("/v1/search", q='"No VAT rate"'), timeout=180)[-1]
    assert invoices[-1]["state"] == "Completed"
    assert (first["name"], first["state"]) == ("render-invoice", "Failed")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_it_prints_its_url_and_cleans_up(make_hoofprint, tmp_path, ending):
    port = free_port()
    demo = make_hoofprint("demo", "--host", "localhost", "--port", port).start(wait=False)
    demo.wait_until(lambda: f"http://localhost:{port}/" in demo.log)
    children = demo.children()
    assert len(children) == 4
    assert list(tmp_path.glob("hoofprint-demo-*"))

    demo.signal(ending)

    assert demo.wait() == 0
    assert not any(map(is_alive, children))
    assert not list(tmp_path.glob("hoofprint-demo-*"))
    assert "Traceback" not in demo.log


def test_on_a_taken_port_it_says_so_and_cleans_up(make_hoofprint, tmp_path):
    with socket.create_server(("127.0.0.1", free_port())) as taken:
        result = make_hoofprint().call("demo", "--port", taken.getsockname()[1])
    assert (result.returncode, result.stdout) == (1, "")
    assert "--port" in result.stderr
    assert not list(tmp_path.glob("hoofprint-demo-*"))


def test_without_redis_server_it_says_how_to_get_it(make_hoofprint, tmp_path):
    result = make_hoofprint().call("demo", PATH=tmp_path)
    assert result.returncode == 1
    assert "needs redis-server on PATH" in result.stderr
    assert "Traceback" not in result.stderr


def test_the_shop_runs_on_a_given_redis(redis_server, tmp_path):
    with Process([sys.executable, "-m", "collector.demo", redis_server.url], tmp_path) as shop:
        shop.wait_until(lambda: redis_server.client.zcard("bull:orders:completed"))
