"""`hoofprint demo`: a shop worth looking at, on a Redis of its own, that leaves nothing behind."""

import json
import os
import re
import signal
import socket
import sys

import pytest
import redis

from collector.incidents.limits import SPEED_VARIABLE
from tests.support import Hoofprint, Process, RedisServer, free_port, wait_for
from tests.support.assistant import connect


@pytest.fixture(scope="module")
def production(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("production")) as server:
        yield server


@pytest.fixture(scope="module")
def demo(tmp_path_factory, production):
    """Started from a shell that is set up for real use. Its story runs ten times faster."""
    settings = {"REDIS_URL": production.url, "QUEUE_PREFIX": "acme", "QUEUE_INCLUDE": "billing"}
    settings["NOTIFY_URLS"] = "nosuch://on-call"  # A collector that read it would not start.
    settings["POSTGRES_URL"] = f"postgres://{production.address}"  # Refused beside REDIS_URL.
    # Each of these would lock the console, or take away some of what the tests below look for.
    settings |= {"API_TOKEN": "reads-4711", "API_WRITE_TOKEN": "writes-4711"}
    settings |= {"AUTH_USER_HEADER": "X-User", "TRUSTED_PROXIES": "127.0.0.1"}
    settings |= {"INCIDENTS_SILENCE": "all:*", "STORE_SKIP_PAYLOAD_QUEUES": "*"}
    settings |= {"STORE_ENABLED": "false", "WORKLOAD_METRICS_START_ID": "$"}
    settings[SPEED_VARIABLE] = 10
    with Hoofprint(tmp_path_factory.mktemp("demo"), "demo", **settings) as hoofprint:
        yield hoofprint


@pytest.fixture(scope="module")
def shop(demo):
    """The demo's own Redis."""
    url = demo.wait_until(lambda: re.search(r"redis://\S+", demo.log))[0]
    with redis.Redis.from_url(url, decode_responses=True) as client:
        yield client


def events(shop, queue, kind):
    return [event for _, event in shop.xrange(f"bull:{queue}:events") if event["event"] == kind]


def live_job(demo, shop, queue, name):
    """The first job of this name, as the live pages give it."""
    added = wait_for(lambda: [e for e in events(shop, queue, "added") if e["name"] == name])
    return demo.json("/job/detail", queue=queue, id=added[0]["jobId"])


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
    wait_for(lambda: (demo.metric("bullmq_queue_waiting", queue="images") or 0) >= 12)
    wait_for(lambda: demo.metric("bullmq_queue_is_paused", queue="newsletter"))
    wait_for(lambda: demo.metric("bullmq_queue_delayed", queue="emails"))


def test_some_webhooks_retry_with_backoff_and_log_no_secret(demo, shop):
    def retrying():
        ids = shop.zrange("bull:webhooks:delayed", 0, -1)
        jobs = (demo.get("/job/detail", queue="webhooks", id=id).json() for id in ids)
        return [job for job in jobs if "ENOTFOUND" in job.get("failedReason", "")]

    job = wait_for(retrying)[0]
    assert job["opts"]["attempts"] == 25
    assert "erp.example.net" in job["logs"][0] and "whk_" not in job["logs"][0]


def test_of_three_named_workers_one_throws(demo):
    assert find(demo, queue="labels", q="ENOSPC")

    def workers(state):
        rows = demo.json("/history/jobs.json", queue="labels", state=state, _shape="array")
        return {row["worker"] for row in rows}

    wait_for(lambda: workers("Completed") == {"pod-a", "pod-b"})
    assert workers("Failed") <= {"pod-c"}


def test_an_export_stays_active_with_logs_and_progress(demo, shop):
    wait_for(lambda: live_job(demo, shop, "exports", "export-all-orders")["progress"])
    job = live_job(demo, shop, "exports", "export-all-orders")
    assert (job["state"], job["logs"][1]) == ("active", "Read page 1 of 600")


@pytest.mark.parametrize(
    ("queue", "kind"),
    [("emails", "removed"), ("catalog", "deduplicated"), ("payments", "duplicated")],
)
def test_some_jobs_never_run(shop, queue, kind):
    assert wait_for(lambda: events(shop, queue, kind))


def test_a_queue_is_drained(shop):
    wait_for(lambda: len(events(shop, "promotions", "added")) >= 15)
    wait_for(lambda: not shop.exists("bull:promotions:1"))
    assert events(shop, "promotions", "active") == []


def test_a_queue_is_rate_limited(demo):
    wait_for(lambda: re.search(r"every 30 s\.\s*<strong>The limit", demo.get("/queue/sms").text))


def test_a_manual_retry_completes_a_failure(demo):
    completed = find(demo, name="export-vat-return", state="Completed")[-1]
    assert find(demo, name="export-vat-return", state="Failed")[-1]["id"] == completed["id"]


def test_a_flow_is_blocked_by_one_child(demo, shop):
    for name in ("export-sales", "export-refunds", "export-payouts"):
        find(demo, name=name)
    parent = live_job(demo, shop, "reports", "close-month")
    page = demo.get("/job/live", queue="reports", id=parent["id"]).text
    assert "Waiting for 1 child job" in page and "No writer for the format ofx" in page


def test_the_history_holds_every_fate(demo):
    def sql(query):
        return demo.json("/history.json", sql=query, _shape="array")

    def fates():
        return {(row["queue"], row["status"]) for row in sql("select * from unfinished_jobs")}

    expected = {("webhooks", "retrying"), ("exports", "active"), ("emails", "removed")}
    expected |= {("catalog", "deduplicated"), ("payments", "deduplicated"), ("sms", "waiting")}
    expected |= {("promotions", "vanished"), ("reports", "waiting-children")}
    wait_for(lambda: not expected - fates())
    blamed = sql("select distinct worker from failed_attempts where queue = 'labels'")
    assert blamed == [{"worker": "pod-c"}]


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


def test_an_exported_allow_anonymous_does_not_open_it_to_the_network(make_hoofprint):
    result = make_hoofprint().call("demo", SERVER_HOST="0.0.0.0", ALLOW_ANONYMOUS="true")
    assert result.returncode == 2 and "CONSOLE_PASSWORD" in result.stderr


def test_without_redis_server_it_says_how_to_get_it(make_hoofprint, tmp_path):
    result = make_hoofprint().call("demo", PATH=tmp_path)
    assert result.returncode == 1
    assert "needs redis-server on PATH" in result.stderr
    assert "Traceback" not in result.stderr


def test_the_shop_runs_on_a_given_redis(redis_server, tmp_path):
    with Process([sys.executable, "-m", "collector.cli.shop", redis_server.url], tmp_path) as shop:
        shop.wait_until(lambda: redis_server.client.zcard("bull:orders:completed"))


# The story's tests come last, so that it unfolds while the others run.


def closed_incident(demo, queue):
    [incident] = wait_for(lambda: demo.json("/v1/incidents", queue=queue, open="false"))
    return incident


def test_an_outage_is_reported_and_ends_with_every_email_sent(demo):
    incident = closed_incident(demo, "emails")
    assert incident["kind"] == "retry_storm" and "ECONNREFUSED" in incident["summary"]
    assert demo.json("/v1/unfinished", queue="emails", status="retrying") == []
    outage = {"queue": "emails", "q": "ECONNREFUSED"}
    assert len(demo.json("/v1/search", **outage, state="Completed")) >= 10
    assert (
        demo.json("/v1/search", queue="emails", error_group=incident["error_group"], state="Failed")
        == []
    )


def test_a_bad_deploy_is_reported_and_its_failures_share_a_version(demo):
    incident = closed_incident(demo, "webhooks")
    assert incident["kind"] == "failure_spike" and "Cannot sign" in incident["summary"]
    assert incident["deploy"] == "4.2.0"

    def versions(**filters):
        rows = find(demo, queue="webhooks", since_ms=incident["started_at"], **filters)[-20:]
        jobs = (demo.json(f"/v1/jobs/{row['id']}", record=row["record"]) for row in rows)
        return {json.loads(job["data"])["appVersion"] for job in jobs}

    assert versions(error_group=incident["error_group"]) == {"4.2.0"}
    assert versions(state="Completed", until_ms=incident["opened_at"]) == {"4.1.9"}


def test_two_calls_tell_why_webhooks_are_failing_and_a_third_lists_the_jobs(demo):
    """The example of docs/assistants.md."""
    wait_for(lambda: demo.json("/v1/incidents", queue="webhooks", kind="failure_spike"))

    with connect(demo.url) as assistant:
        [incident] = assistant.data("incidents", queue="webhooks")["incidents"]
        arguments = incident["suspects_arguments"]
        suspect = assistant.data("suspects", **arguments)["suspects"][0]
        found = assistant.data("search", query=suspect["term"], **arguments)
        job = assistant.data("job", record=found["finished"][0]["record"])["finished"]

    assert "Cannot sign" in incident["summary"]
    assert suspect["summary"].startswith("data.appVersion = 4.2.0: 100% of failures")
    assert {row["state"] for row in found["finished"]} == {"Failed"}
    assert '"Authorization":"[redacted]"' in job["data"]


def test_a_scheduler_is_overdue_and_runs_again(demo):
    incident = closed_incident(demo, "backups")
    assert (incident["kind"], incident["subject"]) == ("scheduler_overdue", "back-up-orders")
    assert [row["status"] for row in demo.json("/v1/schedulers")] == ["ok"] * 5


def test_a_slow_provider_and_its_backlog_are_one_incident(demo):
    incident = closed_incident(demo, "quotes")
    assert incident["kind"] == "slowdown" and "waiting" in incident["summary"]
    assert "parcelhop" in incident["cause"]["summary"]


def test_a_poison_job_is_named_until_it_completes(demo):
    incident = closed_incident(demo, "imports")
    assert (incident["kind"], incident["subject"]) == ("crash_loop", "import-price-list")


def test_beside_the_story_only_the_blocked_flow_is_an_incident(demo):
    closed_incident(demo, "backups")
    incidents = [(row["queue"], row["closed_at"] is None) for row in demo.json("/v1/incidents")]
    closed = [(queue, False) for queue in ("backups", "emails", "imports", "quotes", "webhooks")]
    assert sorted(incidents) == sorted([*closed, ("reports", True)])
