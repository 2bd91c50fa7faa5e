"""The rendered containers as local processes, so that the chart and the program cannot drift."""

import re
import subprocess
import sys

import pytest

from tests.helm.chart import output, render, run
from tests.helm.pod import is_published, linked_paths, running_pod
from tests.support import free_port, wait_for

# In a process of its own, because Datasette's plugins are registered globally.
LIST_ROUTES = """
from datasette.plugins import pm
from collector.core.settings import Settings
from datasette_plugins import app, site
app.build(Settings(store_enabled=False))
for routes in pm.hook.register_routes(datasette=site.Site(Settings())):
    print(*(pattern for pattern, _ in routes), sep="\\n")
"""


@pytest.fixture
def start_pod(cleanup, tmp_path):
    return lambda *given, **settings: cleanup.enter_context(
        running_pod(tmp_path, *given, **settings)
    )


def example_paths(pattern):
    """A path that a route's pattern matches, for each alternative in it."""
    if group := re.search(r"\((?:\?P<\w+>|\?:)?([^()]*)\)\??", pattern):
        patterns = (pattern.replace(group[0], each, 1) for each in group[1].split("|"))
        return {path for each in patterns for path in example_paths(each)}
    return {re.sub(r"(\.|\[.*?\])[+*]", "x", pattern).strip("^$").replace("\\", "")}


def test_the_ingress_passes_every_route_of_the_console():
    listed = subprocess.run([sys.executable, "-c", LIST_ROUTES], capture_output=True, text=True)
    paths = {path for pattern in output(listed).split() for path in example_paths(pattern)}
    assert {"/", "/attempts", "/console.json", "/queue/x", "/v1/jobs/x"} <= paths
    ingress = render("everything").one("Ingress")
    left_out = {path for path in paths if not is_published(ingress, f"/jobs{path}")}
    assert left_out == set(), "Add these to helm/hoofprint/templates/ingress.yaml."


def test_the_pod_records_over_tls_and_serves_history_while_redis_is_down(
    start_pod, start_redis, start_bullmq, tmp_path_factory
):
    key, cert = (tmp_path_factory.mktemp("tls") / name for name in ("tls.key", "tls.crt"))
    request = (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=redis -addext subjectAltName=IP:127.0.0.1"
    )
    output(run("openssl", *request.split(), "-keyout", key, "-out", cert))
    tls_port = free_port()
    files = ["--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert]
    redis = start_redis("--tls-port", tls_port, *files, password="hunter2")
    start_bullmq(redis).run("mail", "welcome", {"to": "ada@example.com", "fail": "Bounced"})
    pem = {"ca.crt": cert.read_text(), "tls.crt": cert.read_text(), "tls.key": key.read_text()}
    existing = {"redis": {"redis-password": "hunter2"}, "redis-tls": pem}
    pod = start_pod("everything", existing, REDIS_ADDR=f"127.0.0.1:{tls_port}")
    token = {"Authorization": f"Bearer {pod.secrets['jobs-hoofprint']['API_TOKEN']}"}

    def found():
        reply = pod.get("http", "/jobs/v1/search?q=ada", headers=token)
        return reply.is_success and [row["name"] for row in reply.json()]

    assert wait_for(found) == ["welcome"]
    assert pod.get("http", "/jobs/v1/search?q=ada").status_code == 401
    assert (pod.folder / "data/history.db").exists()

    collector = pod.processes[0]
    check = [collector.command[0], "check"]  # As the notes advise.
    assert "mail" in output(
        subprocess.run(check, env=collector.env, capture_output=True, text=True)
    )

    ingress = pod.manifests.one("Ingress")
    paths = linked_paths(pod, "/jobs/", token)
    assert {"/jobs/console", "/jobs/job", "/jobs/queues"} <= paths
    assert {path for path in paths if not is_published(ingress, path)} == set()
    assert not any(is_published(ingress, path) for path in ("/metrics", "/jobs/metrics"))

    redis.kill()
    wait_for(lambda: "hoofprint_redis_up 0" in pod.get("metrics", "/metrics").text)
    assert pod.passes_probes()
    assert found() == ["welcome"]
    for endpoint in pod.manifests.one("ServiceMonitor")["spec"]["endpoints"]:
        assert "# TYPE" in pod.get(endpoint["port"], endpoint["path"]).text
    assert [process.stop() for process in pod.processes] == [0, 0]


def test_a_pod_without_a_store_exports_metrics_and_writes_no_file(start_pod, redis_server, bullmq):
    bullmq.add("mail", count=3)
    pod = start_pod("stateless", {"redis": {"url": redis_server.url}})
    wait_for(lambda: 'bullmq_queue_waiting{queue="mail"} 3' in pod.get("metrics", "/metrics").text)
    assert "mail" in pod.get("http", "/queues?_wait=1", headers={"Host": "hoofprint.shop.svc"}).text
    assert not list(pod.folder.rglob("*.db"))
