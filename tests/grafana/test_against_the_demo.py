"""Every query and link of the dashboards, replayed on the demo and a Prometheus that scrapes it."""

import html
import math
import re
import subprocess

import httpx
import pytest
import redis
import yaml

from collector.clock import HOUR, now_ms
from tests.grafana.stand_in import (
    DASHBOARDS,
    PANELS,
    default_values,
    infinity_rows,
    interpolate,
    links,
)
from tests.support import ROOT, BullMQ, Hoofprint, Process, free_port, program, wait_for

ODD_QUEUE = "a,b {c} & d+é/#1%"
ODD_NAME = 'say "hi", (x|y).* \\ 50%?'
HISTORY = DASHBOARDS["history"]
METRIC_PANELS = [title for title in PANELS if not title.startswith("history")]
HISTORY_PANELS = [title for title in PANELS if title.startswith("history")]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The demo, with traffic on an oddly named queue beside the shop's."""
    folder = tmp_path_factory.mktemp("demo")
    with Hoofprint(folder, "demo", API_TOKEN="token", METRICS_POLL_SECONDS=0.5) as demo:
        demo.http.headers["Authorization"] = "Bearer token"
        port = demo.wait_until(lambda: re.search(r"redis://127.0.0.1:(\d+)", demo.log))[1]
        demo.redis = redis.Redis("127.0.0.1", int(port))
        try:
            with BullMQ({"host": "127.0.0.1", "port": int(port)}) as bullmq:
                bullmq.work(ODD_QUEUE, concurrency=4)
                bullmq.add(ODD_QUEUE, ODD_NAME, {"sleep_ms": 1100})
                bullmq.add(ODD_QUEUE, ODD_NAME, {"fail": "Flaky", "fail_times": 1}, attempts=2)
                bullmq.produce(ODD_QUEUE, ODD_NAME, {"fail": "Odd failure"}, rate=4)
                yield demo
        finally:
            demo.redis.close()
            demo.stop()  # A kill would leave its Redis behind.


@pytest.fixture(scope="module")
def prometheus(demo, tmp_path_factory):
    """A client of a Prometheus that runs the shipped configuration, only faster."""
    shipped = ROOT / "grafana/prometheus"
    config = yaml.safe_load((shipped / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "scrape_timeout": "1s"}
    config["rule_files"] = [str(shipped / name) for name in config["rule_files"]]
    targets = [url.removeprefix("http://") for url in (demo.url, demo.metrics_url)]
    config["scrape_configs"][0]["static_configs"] = [{"targets": targets}]
    folder = tmp_path_factory.mktemp("prometheus")
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with (
        Process([*command, f"--web.listen-address={address}"], folder) as server,
        httpx.Client(base_url=f"http://{address}", timeout=60, trust_env=False) as client,
    ):
        server.wait_until(lambda: client.get("/-/ready").is_success, ignoring=httpx.TransportError)
        yield client


def ask(prometheus, path, **parameters):
    reply = prometheus.get(f"/api/v1/{path}", params=parameters)
    assert reply.status_code == 200, f"{parameters}: {reply.text}"
    return reply.json()["data"]


def series(prometheus, query, values):
    """The labels of each series that has a value which a panel can draw."""
    found = ask(prometheus, "query", query=interpolate(query, values))["result"]
    return [each["metric"] for each in found if math.isfinite(float(each["value"][1]))]


def variables(demo, title, **chosen):
    since, until = now_ms() - HOUR, now_ms()
    built_in = {"__from": since, "__to": until, "__timeFrom": since, "__timeTo": until}
    board = default_values(DASHBOARDS[title.partition(":")[0]])
    here = {"job": ["hoofprint"], "console": demo.url, "__rate_interval": "5m"}
    return built_in | board | here | chosen


def open_links(demo, panel, values, scope, row):
    """Follow each link of a row or series. The page must be about it, not an empty result."""
    values = values | {f"{scope}.{name}": value for name, value in row.items()}
    for link in links(panel):
        page = demo.http.get(interpolate(link, values), headers={"Accept": "text/html"})
        assert page.status_code == 200, f"{page.url}: {page.text[:300]}"
        if page.url.path.startswith("/queue/"):
            assert row.get("Queue", row.get("queue")) in html.unescape(page.text), page.url
        else:
            assert re.search(r"[?;]record=\d", page.text + str(page.url)), page.url


@pytest.mark.parametrize("title", METRIC_PANELS)
def test_a_prometheus_panel_has_data_and_its_links_open(demo, prometheus, title):
    panel = PANELS[title]
    values = variables(demo, title)
    for target in panel["targets"]:

        def drawn(query=target["expr"]):
            demo.json("/v1/search", q="cus")  # The console's own panels need requests to show.
            return series(prometheus, query, values)

        for labels in wait_for(drawn):
            assert set(re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", ""))) <= set(labels)

    if links(panel):
        values |= {"queue": [ODD_QUEUE], "name": [ODD_NAME]}
        query = panel["targets"][0]["expr"]
        [labels] = wait_for(lambda: series(prometheus, query, values))
        assert labels["queue"] == ODD_QUEUE
        if panel["type"] == "table":
            open_links(demo, panel, values, "__data.fields", {"Queue": labels["queue"]})
        else:
            open_links(demo, panel, values, "__field.labels", labels)


@pytest.mark.parametrize("board", sorted(DASHBOARDS.keys() - {"history"}))
def test_prometheus_variables_have_options(demo, prometheus, board):
    expected = {"job": "hoofprint", "queue": ODD_QUEUE, "name": ODD_NAME}
    values = variables(demo, board, queue=["emails", ODD_QUEUE])
    for variable in DASHBOARDS[board]["templating"]["list"]:
        if variable["type"] == "query":
            query, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            match = {"match[]": interpolate(query, values)}
            wait_for(
                lambda label=label, match=match: (
                    expected[label] in ask(prometheus, f"label/{label}/values", **match)
                )
            )


def test_alerts_read_series_that_exist(prometheus):
    rules = [rule for group in ask(prometheus, "rules")["groups"] for rule in group["rules"]]
    selectors = {found for rule in rules for found in re.findall(r"\w+\{.*?\}", rule["query"])}
    assert len(selectors) >= len(rules) > 0
    for selector in selectors:
        wait_for(lambda selector=selector: series(prometheus, selector, {}))


def test_both_ports_pass_promtool(demo):
    demo.json("/v1/search", q="cus")
    for url in (demo.url, demo.metrics_url):
        page = demo.http.get(f"{url}/metrics").text
        command = [program("promtool"), "check", "metrics"]
        done = subprocess.run(command, input=page, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("title", HISTORY_PANELS)
def test_a_history_panel_follows_its_variables_and_its_links_open(demo, title):
    panel = PANELS[title]

    def rows(**chosen):
        return infinity_rows(demo.http, panel["targets"][0], variables(demo, title, **chosen))

    def jobs(**chosen):
        """Without the steps that the time series fills with zeros."""
        return [row for row in rows(**chosen) if row.get("failed") != 0]

    odd = wait_for(lambda: jobs(queue=[ODD_QUEUE], name=[ODD_NAME]))
    assert {row.get("Queue", ODD_QUEUE) for row in odd} == {ODD_QUEUE}
    assert jobs(queue=["nowhere", ODD_QUEUE], name=[ODD_NAME, "nothing"])
    assert jobs(queue=["a", "b {c} & d+é/#1%"]) == []
    assert jobs(name=["nothing"]) == []
    assert jobs(__timeFrom=now_ms() - 3 * HOUR, __timeTo=now_ms() - 2 * HOUR) == []
    for row in (odd[0], jobs()[-1]):
        open_links(demo, panel, variables(demo, title), "__data.fields", row)


def test_the_search_box_takes_any_text(demo):
    def names(text):
        target = PANELS["history: Search"]["targets"][0]
        rows = infinity_rows(demo.http, target, variables(demo, "history", search=text))
        return {row["Name"] for row in rows}

    assert wait_for(lambda: names(' "odd failure" & #')) == {ODD_NAME}
    assert names("nowhere+to%be&found") == set()


def test_slowest_jobs_are_the_slowest_of_the_range(demo):
    values = variables(demo, "history", queue=[ODD_QUEUE])
    target = PANELS["history: Slowest jobs"]["targets"][0]
    slow = wait_for(lambda: demo.json("/v1/search", queue=ODD_QUEUE, min_duration_ms=1000))
    slowest = infinity_rows(demo.http, target, values | {"__timeTo": now_ms()})[0]
    assert slowest["Run"] >= max(row["duration_ms"] for row in slow)
    assert demo.json(f"/v1/jobs/{slowest['Job']}", record=slowest["Record"])["queue"] == ODD_QUEUE


def test_the_links_of_a_child_in_a_flow_open(demo):
    panel = PANELS["history: Search"]
    child = wait_for(
        lambda: demo.json("/history/jobs.json", execution_depth__gt=0, _shape="array", _size=1)
    )[0]
    values = variables(demo, "history", search=child["id"], queue=[child["queue"]])
    rows = infinity_rows(demo.http, panel["targets"][0], values)
    [row] = [row for row in rows if row["Record"] == str(child["seq"])]
    assert row["Trace"] != row["Job"]
    open_links(demo, panel, values, "__data.fields", row)


def test_the_link_check_would_notice_an_empty_list(demo):
    panel, values = PANELS["history: Error groups"], variables(demo, "history")
    with pytest.raises(AssertionError, match="error_group=nothing"):
        open_links(demo, panel, values, "__data.fields", {"Group": "nothing"})


def test_history_variables_have_options(demo):
    expected = {"queue": ODD_QUEUE, "name": ODD_NAME}
    for variable in HISTORY["templating"]["list"]:
        if variable["type"] == "query":
            option = dict.fromkeys(("__text", "__value"), expected.pop(variable["name"]))
            target = variable["query"]["infinityQuery"]
            wait_for(lambda o=option, t=target: o in infinity_rows(demo.http, t, {}))
    assert not expected


def test_a_gap_becomes_an_annotation(demo):
    stream = "bull:lossy:events"
    demo.redis.hset("bull:lossy:meta", "opts.maxLenEvents", 10_000)
    demo.redis.xadd(stream, {"event": "drained"})
    wait_for(lambda: demo.metric("bullmq_workload_events_read_total", queue="lossy"))
    with demo.redis.pipeline() as at_once:
        for _ in range(3):
            at_once.xadd(stream, {"event": "drained"}, maxlen=1, approximate=False)
        at_once.execute()

    [annotation] = HISTORY["annotations"]["list"]
    [gap] = wait_for(
        lambda: infinity_rows(
            demo.http, annotation["target"], variables(demo, "history", queue=["lossy"])
        )
    )
    assert (gap["title"], gap["text"]) == ("lossy", "trimmed")
    assert gap["time"] <= gap["timeEnd"] <= now_ms()


def test_the_datasource_health_check_needs_the_token(demo):
    provisioning = (ROOT / "grafana/provisioning/datasources/history.yml").read_text()
    path = yaml.safe_load(provisioning)["datasources"][0]["jsonData"]["customHealthCheckUrl"]
    assert demo.get(path).status_code == 200
    assert demo.http.get(path, headers={"Authorization": "Bearer wrong"}).status_code == 401
