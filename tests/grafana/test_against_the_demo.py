"""Every query, link and table of the dashboards, on the demo and a Prometheus that scrapes it.

The tests take their panels from grafana/dashboards/, so a new panel needs no new test.
"""

import html
import re
import subprocess
from contextlib import closing
from pathlib import Path

import httpx
import pytest
import redis
import yaml

from collector.core.clock import HOUR, now_ms
from collector.core.values import INCIDENT_KINDS
from collector.fleet.shipping import claim
from collector.incidents.limits import SPEED_VARIABLE
from collector.store.database import open_for_writing
from tests.grafana.browser import View, open_grafana
from tests.grafana.checks import ODD_QUEUE, check_readable, has_links, open_links
from tests.grafana.stand_in import (
    DASHBOARDS,
    HISTORY_PANELS,
    METRIC_PANELS,
    PANELS,
    Infinity,
    Prometheus,
)
from tests.support import ROOT, BullMQ, Hoofprint, Process, free_port, program, wait_for

ODD_NAME = 'say "hi", (x|y).* \\ 50%?'
LONG_ERROR = (
    "Odd failure: the <b>payment</b> provider answered 502 Bad Gateway while capturing the charge, "
    "and asked for the request to be sent again later"
)
STORM_ERROR = "The database is down"
# Prometheus's documented set-up and the demo's story run this many times faster.
SPEED = 15

HISTORY = DASHBOARDS["history"]
TABLES = [title for title, panel in PANELS.items() if panel["type"] == "table"]


def lose_events(demo):
    """Leave a gap in the queue `lossy`."""
    stream = "bull:lossy:events"
    demo.redis.hset("bull:lossy:meta", "opts.maxLenEvents", 10_000)
    demo.redis.xadd(stream, {"event": "drained"})
    wait_for(lambda: demo.metric("bullmq_workload_events_read_total", queue="lossy"))
    with demo.redis.pipeline() as at_once:
        for _ in range(3):
            at_once.xadd(stream, {"event": "drained"}, maxlen=1, approximate=False)
        at_once.execute()


def begin_shipping(demo):
    """As a shipper does before it reaches ClickHouse. The collector then reports on shipping."""
    with closing(open_for_writing(Path(re.search(r"History +(.+)", demo.log)[1]))) as db:
        claim.begin(db, "shop")


def lose_a_scheduled_job(demo, bullmq):
    """Leave the odd queue with a scheduler that stays overdue."""
    bullmq.queue(ODD_QUEUE, "upsertJobScheduler", "lost", {"every": 3000}, {"name": "tick"})

    def remove_next_job():
        delayed = f"bull:{ODD_QUEUE}:delayed"
        ids = [id for id in demo.redis.zrange(delayed, 0, -1) if id.startswith(b"repeat:")]
        return ids and demo.redis.zrem(delayed, *ids)

    wait_for(remove_next_job)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The demo, with traffic on an oddly named queue beside the shop's."""
    folder = tmp_path_factory.mktemp("demo")
    settings = {"API_TOKEN": "token", "METRICS_POLL_SECONDS": 0.5, SPEED_VARIABLE: SPEED}
    with Hoofprint(folder, "demo", CONSOLE_PASSWORD="demo", **settings) as demo:
        demo.http.headers["Authorization"] = "Bearer token"
        port = demo.wait_until(lambda: re.search(r"redis://127.0.0.1:(\d+)", demo.log))[1]
        demo.redis = redis.Redis("127.0.0.1", int(port))
        try:
            with BullMQ({"host": "127.0.0.1", "port": int(port)}) as bullmq:
                bullmq.work(ODD_QUEUE, concurrency=4)
                bullmq.add(ODD_QUEUE, ODD_NAME, {"sleep_ms": 1100})
                bullmq.add(ODD_QUEUE, ODD_NAME, {"fail": "Flaky", "fail_times": 1}, attempts=2)
                bullmq.add(ODD_QUEUE, ODD_NAME, {"sleep_ms": HOUR})
                bullmq.add(ODD_QUEUE, ODD_NAME, {"fail": STORM_ERROR}, attempts=25, backoff=HOUR)
                # It waits for good, and its name is the last among those that wait.
                bullmq.add("parked", "zzz")
                begin_shipping(demo)
                lose_events(demo)
                lose_a_scheduled_job(demo, bullmq)
                bullmq.produce(ODD_QUEUE, ODD_NAME, {"fail": LONG_ERROR}, rate=4)
                yield demo
        finally:
            demo.redis.close()
            demo.stop()  # A kill would leave its Redis behind.


@pytest.fixture(scope="module")
def grafana(browser, tmp_path_factory):
    with open_grafana(browser, tmp_path_factory.mktemp("grafana")) as grafana:
        yield grafana


@pytest.fixture(scope="module")
def infinity(grafana, demo):
    return Infinity(grafana, demo.http)


def sped_up(duration, times=1):
    return f"{int(duration[:-1]) * {'s': 1000, 'm': 60_000}[duration[-1]] * times // SPEED}ms"


def shipped_datasource(name):
    path = ROOT / "grafana/provisioning/datasources" / name
    return yaml.safe_load(path.read_text())["datasources"][0]["jsonData"]


@pytest.fixture(scope="module")
def prometheus(grafana, demo, tmp_path_factory):
    """A Prometheus with the configuration in docs/grafana.md, behind the shipped datasource."""
    documented = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/grafana.md").read_text(), re.DOTALL)
    config = yaml.safe_load(documented[1])
    config["rule_files"] = [str(ROOT / "grafana/prometheus" / n) for n in config["rule_files"]]
    [job] = config["scrape_configs"]
    job["scrape_interval"] = sped_up(job.get("scrape_interval", "1m"))
    job["static_configs"][0]["targets"] = [
        url.removeprefix("http://") for url in (demo.url, demo.metrics_url)
    ]
    # Over a short time range, Grafana makes a rate's window four times the datasource's interval.
    rate_interval = sped_up(shipped_datasource("prometheus.yml")["timeInterval"], times=4)
    folder = tmp_path_factory.mktemp("prometheus")
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with (
        Process([*command, f"--web.listen-address={address}"], folder) as server,
        httpx.Client(base_url=f"http://{address}", timeout=60, trust_env=False) as client,
    ):
        server.wait_until(lambda: client.get("/-/ready").is_success, ignoring=httpx.TransportError)
        yield Prometheus(grafana, client, rate_interval)


def view(demo, title, **chosen):
    """The dashboard of a panel, over the last hour."""
    board = DASHBOARDS[title.partition(":")[0]]
    return View(board, {"job": ["hoofprint"], "console": demo.url} | chosen)


@pytest.mark.parametrize("title", METRIC_PANELS)
def test_a_prometheus_panel_has_data_and_its_links_open(demo, grafana, prometheus, title):
    panel = PANELS[title]
    for target in panel["targets"]:

        def drawn(query=target["expr"]):
            demo.json("/v1/search", q="cus")  # The console's own panels need requests to show.
            return prometheus.series(view(demo, title), query)

        for labels, _ in wait_for(drawn):
            assert set(re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", ""))) <= set(labels)

    if has_links(panel):
        odd = view(demo, title, queue=[ODD_QUEUE], name=[ODD_NAME])
        rows = grafana.rows(odd, panel, wait_for(lambda: prometheus.frames(odd, panel)))
        assert len(rows) == 1 or title == "queues: Incidents"  # That has a line for each kind.
        assert rows[0]["links"]
        open_links(demo, rows[0])


@pytest.mark.parametrize("board", sorted(DASHBOARDS.keys() - {"history"}))
def test_prometheus_variables_have_options(demo, prometheus, board):
    expected = {"job": "hoofprint", "queue": ODD_QUEUE, "name": ODD_NAME}
    chosen = view(demo, board, queue=["emails", ODD_QUEUE])
    for variable in DASHBOARDS[board]["templating"]["list"]:
        if variable["type"] == "query":
            query, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            match = {"match[]": prometheus.interpolate(chosen, query)}
            wait_for(
                lambda label=label, match=match: (
                    expected[label] in prometheus.ask(f"label/{label}/values", **match)
                )
            )


POSTGRES_TESTS = "".join(path.read_text() for path in ROOT.glob("tests/sources/postgres/*.py"))


def test_alerts_read_series_that_exist(prometheus):
    rules = [rule for group in prometheus.ask("rules")["groups"] for rule in group["rules"]]
    selectors = {found for rule in rules for found in re.findall(r"\w+\{.*?\}", rule["query"])}
    assert len(selectors) >= len(rules) > 0
    # The demo does not stage every kind of incident, so a kind is checked by its name alone.
    assert set(re.findall(r'kind="(\w+)"', str(selectors))) == set(INCIDENT_KINDS)
    for selector in {re.sub(r'kind="\w+"', 'kind!=""', each) for each in selectors}:
        if selector.startswith("hoofprint_postgres_"):  # The demo runs on Redis.
            assert selector.partition("{")[0] in POSTGRES_TESTS, "No test reads this series."
        else:
            wait_for(lambda selector=selector: prometheus.ask("query", query=selector)["result"])


def test_both_ports_pass_promtool(demo):
    demo.json("/v1/search", q="cus")
    for url in (demo.url, demo.metrics_url):
        page = demo.http.get(f"{url}/metrics").text
        command = [program("promtool"), "check", "metrics"]
        done = subprocess.run(command, input=page, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("title", HISTORY_PANELS)
def test_a_history_panel_follows_its_variables_and_its_links_open(demo, grafana, infinity, title):
    panel = PANELS[title]

    def jobs(ago_ms=0, **chosen):
        """The panel's rows, without the steps that the time series fills with zeros."""
        shown = view(demo, title, **chosen)
        shown.until_ms -= ago_ms
        rows = grafana.rows(shown, panel, infinity.frames(shown, panel))
        rows = [row for row in rows if row["cells"].get("failed") != 0]
        return [row for row in rows if any({**row["cells"], "time": None}.values())]

    wait_for(jobs)
    rows = [wait_for(lambda: jobs(instance_name=["this collector"]))[-1]]
    assert jobs(queue=["a", "b {c} & d+é/#1%"]) == []
    if "${name:json}" in str(panel["targets"]):  # Panels about jobs take every filter.
        odd = wait_for(lambda: jobs(queue=[ODD_QUEUE], name=[ODD_NAME]))
        assert {row["cells"].get("Queue", ODD_QUEUE) for row in odd} == {ODD_QUEUE}
        assert jobs(queue=["nowhere", ODD_QUEUE], name=[ODD_NAME, "nothing"])
        assert jobs(name=["nothing"]) == []
        assert jobs(ago_ms=2 * HOUR) == []
        rows.append(odd[0])
    for row in rows:
        assert bool(row["links"]) == has_links(panel)
        open_links(demo, row)


@pytest.mark.parametrize("title", TABLES)
def test_a_table_is_readable_at_1280_px(demo, grafana, infinity, prometheus, tmp_path, title):
    panel = PANELS[title]
    source = prometheus if title in METRIC_PANELS else infinity

    def answers():
        frames = source.frames(view(demo, title), panel)
        return len(frames) == len(panel["targets"]) and frames

    frames, picture = wait_for(answers), tmp_path / "table.png"
    check_readable(grafana, view(demo, title), panel, frames, picture, left_out=["Instance"])


def test_the_search_box_takes_any_text(demo, infinity):
    def names(text):
        target = PANELS["history: Search"]["targets"][0]
        return {row["Name"] for row in infinity.rows(view(demo, "history", search=text), target)}

    assert wait_for(lambda: names(' "odd failure" & #')) == {ODD_NAME}
    assert names("nowhere+to%be&found") == set()


def test_slowest_jobs_are_the_slowest_of_the_range(demo, infinity):
    target = PANELS["history: Slowest jobs"]["targets"][0]
    slow = wait_for(lambda: demo.json("/v1/search", queue=ODD_QUEUE, min_duration_ms=1000))
    slowest = infinity.rows(view(demo, "history", queue=[ODD_QUEUE]), target)[0]
    assert slowest["Run"] >= max(row["duration_ms"] for row in slow)
    assert demo.json(f"/v1/jobs/{slowest['Job']}", record=slowest["Record"])["queue"] == ODD_QUEUE


def test_the_links_of_a_child_in_a_flow_open(demo, grafana, infinity):
    panel = PANELS["history: Search"]
    child = wait_for(
        lambda: demo.json("/history/jobs.json", execution_depth__gt=0, _shape="array", _size=1)
    )[0]
    found = view(demo, "history", search=child["id"], queue=[child["queue"]])
    rows = grafana.rows(found, panel, infinity.frames(found, panel))
    [row] = [row for row in rows if row["cells"]["Record"] == str(child["seq"])]
    assert row["cells"]["Trace"] != row["cells"]["Job"]
    assert any("/flow?" in link for link in row["links"])
    open_links(demo, row)


def test_a_job_that_has_only_retried_shows_in_three_tables(demo, infinity):
    def rows(title, column):
        target = PANELS[f"history: {title}"]["targets"][0]
        found = infinity.rows(view(demo, "history", queue=[ODD_QUEUE], search="database"), target)
        return [row for row in found if STORM_ERROR in row[column]]

    [job] = wait_for(lambda: rows("Retrying now", "Error"))
    assert (job["Failed"], job["Of"]) == (1, 25) and job["Next attempt"] > now_ms()
    assert [attempt["Job"] for attempt in rows("Failed attempts", "Error")] == [job["Job"]]
    [group] = rows("Error groups", "Pattern")
    assert (group["Failed attempts"], group["Finishes"]) == (1, 0)
    assert rows("Recent failures", "Error") == []


@pytest.mark.parametrize(
    "page", ["console?error_group=nothing", "attempts?error_group=nothing", "job?id=nothing"]
)
def test_the_link_check_would_notice_an_empty_page(demo, page):
    with pytest.raises(AssertionError, match="=nothing"):
        open_links(demo, {"links": [f"{demo.url}/{page}"]})


def test_history_variables_have_options(demo, infinity):
    expected = {"instance_name": "this collector", "queue": ODD_QUEUE, "name": ODD_NAME}
    for variable in HISTORY["templating"]["list"]:
        if variable["type"] == "query":
            option = dict.fromkeys(("__text", "__value"), expected.pop(variable["name"]))
            target = variable["query"]["infinityQuery"]
            wait_for(lambda o=option, t=target: o in infinity.rows(view(demo, "history"), t))
    assert not expected


def annotations(demo, infinity, name, queue):
    [target] = [each["target"] for each in HISTORY["annotations"]["list"] if each["name"] == name]
    return infinity.rows(view(demo, "history", queue=[queue]), target)


def test_an_open_incident_becomes_an_annotation_with_an_end(demo, infinity):
    def spikes():
        found = annotations(demo, infinity, "Incidents", ODD_QUEUE)
        return [each for each in found if each["title"] == "failure_spike"]

    [spike] = wait_for(spikes)
    assert "<" not in spike["text"]
    assert re.match(f"{re.escape(ODD_QUEUE)}: .*Odd failure: the <", html.unescape(spike["text"]))
    assert spike["time"] < spike["timeEnd"] <= now_ms()


def test_a_gap_becomes_an_annotation(demo, infinity):
    [gap] = wait_for(lambda: annotations(demo, infinity, "Gaps", "lossy"))
    assert (gap["title"], gap["text"]) == ("trimmed", "lossy")
    assert gap["time"] <= gap["timeEnd"] <= now_ms()


def test_the_datasource_health_check_needs_the_token(demo):
    path = shipped_datasource("history.yml")["customHealthCheckUrl"]
    assert demo.get(path).status_code == 200
    assert demo.http.get(path, headers={"Authorization": "Bearer wrong"}).status_code == 401
