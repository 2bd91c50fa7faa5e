"""What became of my job? Real BullMQ, the collector, and the API and the pages in Chromium."""

import json
import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from collector.core.clock import HOUR
from tests.support import BullMQ, Console, Hoofprint, RedisServer, wait_for

REFUSED = "connect ECONNREFUSED 10.0.0.7:5432"
IN_BACKOFF = {"attempts": 25, "backoff": HOUR}


def _job(name, queue, *children, **more):
    return {"name": name, "queueName": queue, "children": list(children), **more}


def _add_flows(bullmq):
    fine = [_job(f"fine{n}", "parts") for n in range(60)]
    ignored = {"ignoreDependencyOnFailure": True}
    culprits = {
        "unworked": _job("orphan", "nobody"),
        "backed-off": _job("sleeper", "parts", data={"fail": "Busy"}, opts=IN_BACKOFF),
        "broken": _job("wreck", "parts", data={"fail": "Broke"}, opts={"jobId": "wreck"}),
    }
    for id, culprit in culprits.items():
        optional = _job("optional", "parts", data={"fail": "No matter"}, opts=ignored)
        middle = _job("middle", "parts", culprit, optional)
        bullmq.add_flow(_job("top", "tops", middle, *fine, opts={"jobId": id}))
    bullmq.add_flow(_job("fresh", "tops", _job("seed", "nobody"), opts={"jobId": "fresh"}))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fates")
    with (
        RedisServer(folder) as redis,
        BullMQ(redis) as bullmq,
        Hoofprint(folder, "collect", REDIS_URL=redis.url),
        Console(folder, REDIS_URL=redis.url) as hoofprint,
    ):
        queues = {"db", "exports", "nobody", "parts", "tops", "mixed", "drained", "cards"}
        for queue in queues:
            bullmq.add(queue, "opener", delay=HOUR, jobId="opener")
        wait_for(lambda: len(hoofprint.json("/v1/queues")) == len(queues))

        def having(count, route="/v1/unfinished", **filters):
            wait_for(lambda: len(hoofprint.json(route, limit=1000, **filters)) == count)

        bullmq.work("db", "exports", "parts", "cards", name="pod-a")
        storm = {"fail": REFUSED, "customer": "cus_{n}", "logs": ["Connecting"], "progress": 40}
        bullmq.add("db", "save", storm, count=12, jobId="save{n}", **IN_BACKOFF)
        bullmq.add("exports", "export", {"sleep_ms": HOUR, "for": "acme"}, jobId="stuck")
        bullmq.add("nobody", "export", {"for": "acme"}, jobId="unwanted")
        bullmq.add("drained", "export", {"for": "acme"}, jobId="lost")
        for id in ("first", "second", "third"):
            bullmq.add("nobody", "export", {"for": "acme"}, jobId=id, deduplication={"id": "daily"})
        bullmq.add("nobody", "export", jobId="first")
        _add_flows(bullmq)
        gone = {"fail": "Error number {run}", "sleep_ms": 150}
        bullmq.add("cards", "pay", gone, jobId="gone", attempts=3, backoff=300, removeOnFail=True)
        bullmq.add("cards", "pay", {"fail": "Declined"}, count=2, jobId="pay{n}")
        bullmq.work("mixed", name="pod-c", behaviour={"fail": "Disk full"})
        bullmq.add("mixed", "resize", {"image": "cat"}, jobId="moved", **IN_BACKOFF)

        having(1, id="moved", status="retrying")
        having(1, id="unwanted")
        having(1, id="lost")
        having(3, "/v1/search", queue="cards")
        bullmq.job("nobody", "unwanted", "remove")
        bullmq.queue("drained", "drain")
        bullmq.job("cards", "pay0", "updateData", {})
        bullmq.job("cards", "pay0", "retry")
        having(4, "/v1/search", queue="cards")
        having(184, "/v1/search", queue="parts")
        having(14, status="retrying")
        having(7, status="waiting-children")
        having(1, status="removed")
        having(2, status="deduplicated")
        yield SimpleNamespace(hoofprint=hoofprint, bullmq=bullmq, redis=redis, having=having)


@pytest.fixture
def visit(shop, page):
    def go(path):
        assert page.goto(shop.hoofprint.url + path).status == 200
        return page.locator("main")

    return go


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def test_a_retry_storm_shows_before_any_job_has_failed(shop, visit, page):
    figures = visit("/?queue=db").locator(".figures a")
    expect(figures.filter(has_text="Retrying now").locator("strong")).to_have_text("12")
    expect(figures.filter(has_text="Failed attempts").locator("strong")).to_have_text("12")
    expect(region(page, "Retrying now")).to_contain_text("retrying, 1 of 25, next at")
    region(page, "New errors").get_by_role("link", name="ECONNREFUSED").click()
    expect(region(page, "Attempts").locator("tbody tr")).to_have_count(12)

    [group] = shop.hoofprint.json("/v1/errors", queue="db")
    attempts = shop.hoofprint.json("/v1/attempts", error_group=group["error_group"])
    assert (group["count"], group["failed_attempts"], group["queues"]) == (0, 12, ["db"])
    assert group["first_seen"] == attempts[-1]["ended_at"]
    assert shop.hoofprint.json("/v1/errors", queue="db", state="Failed") == []


def test_a_word_of_the_payload_finds_the_attempts(shop):
    [found] = shop.hoofprint.json("/v1/attempts", q="cus_7")
    assert (found["id"], found["worker"], found["error"]) == ("save7", "pod-a", REFUSED)


def test_a_retrying_job_has_its_attempts_logs_and_progress(shop, visit, page):
    assert shop.hoofprint.get("/v1/jobs/save7").status_code == 404
    visit("/job?queue=db&id=save7")
    expect(region(page, "Error").locator("summary")).to_contain_text(re.compile("Attempt 1.*pod-a"))
    expect(region(page, "Error").locator("details pre")).to_contain_text("driver.js")
    expect(region(page, "Logs")).to_contain_text(re.compile("Connecting.*best effort", re.DOTALL))
    expect(region(page, "Progress")).to_contain_text("40")


def test_one_search_tells_every_fate(shop, visit, page):
    visit("/console?q=export")
    fates = region(page, "Unfinished jobs").locator(".fate")
    expect(fates.first).to_have_text(re.compile(r"active for \d+ s on pod-a"))
    for text in ("removed at", "deduplicated into job first, 2 times", "refused as a repeat"):
        expect(fates.filter(has_text=text)).to_have_count(1)

    printed = shop.hoofprint.call("search", "acme", "--unfinished").stdout
    assert re.search(r"stuck +active for \d+ s on pod-a", printed)
    plain = shop.hoofprint.call("search", "acme")
    assert (plain.stdout, "Add --unfinished" in plain.stderr) == ("", True)
    removed = shop.hoofprint.call("search", "--status", "removed", "--json").stdout
    assert [json.loads(removed)] == shop.hoofprint.json("/v1/unfinished", status="removed")


@pytest.mark.parametrize(
    ("queue", "id", "status"),
    [
        ("nobody", "unwanted", "removed at"),
        ("nobody", "third", "deduplicated into job first"),
        ("nobody", "first", "waiting for"),
        ("drained", "lost", "vanished"),
    ],
)
def test_a_job_keeps_its_address(shop, visit, queue, id, status):
    shop.having(1, id="lost", status="vanished")
    expect(visit(f"/job?queue={queue}&id={id}").get_by_role("status")).to_contain_text(status)


def test_copy_gives_the_last_error_of_a_job_that_was_removed_as_it_failed(visit, page):
    visit("/job?queue=cards&id=gone")
    error = region(page, "Error")
    expect(error.locator("summary")).to_contain_text([f"Error number {n}" for n in (3, 2, 1)])
    expect(error.get_by_role("button", name="Copy")).to_have_attribute(
        "data-copy", "Error number 3"
    )
    expect(error.locator("details[open]")).to_contain_text("The stack of this error is missing")


def test_a_manual_retry_keeps_the_failure_in_view_and_marks_it(visit, page):
    expect(visit("/job?queue=cards&id=pay0").locator(".notice")).to_contain_text("Declined")
    marks = visit("/console?queue=cards&state=Failed").locator("tr", has_text="Later completed")
    expect(marks.locator(".id")).to_have_text(["pay0"])
    page.get_by_role("link", name="Hide those that later completed").click()
    expect(page.locator("a[data-row]")).to_have_text(["gone", "pay1"])


@pytest.mark.parametrize(
    ("flow", "chain", "status"),
    [
        ("unworked", ["top", "middle", "orphan"], "orphan in nobody: waiting for"),
        ("backed-off", ["top", "middle", "sleeper"], "sleeper in parts: retrying, 1 of 25"),
        ("broken", ["top", "middle", "wreck"], "wreck in parts: failed"),
        ("fresh", ["fresh", "seed"], "seed in nobody: waiting for"),
    ],
)
def test_a_flow_opens_on_what_holds_it_up(shop, visit, page, flow, chain, status):
    visit(f"/job?queue=tops&id={flow}").get_by_role("link", name="Show its flow").click()
    expect(page.get_by_role("status")).to_contain_text(f"Held up by {status}")
    expect(page.locator(".critical a[data-row]")).to_have_text(chain)
    assert "top" not in {row["name"] for row in shop.hoofprint.json(f"/v1/flows/{flow}")}


def test_a_throw_counts_for_the_worker_that_threw(shop):
    shop.bullmq.call("closeWorker", queue="mixed", name="pod-c")
    shop.bullmq.work("mixed", name="pod-b")
    shop.bullmq.job("mixed", "moved", "promote")
    shop.having(1, "/v1/search", id="moved", worker="pod-b")
    runs = shop.hoofprint.json("/v1/jobs/moved")["runs"]
    assert [(run["worker"], run["error"]) for run in runs] == [
        ("pod-c", "Disk full"),
        ("pod-b", ""),
    ]
    compared = shop.hoofprint.json("/history/workers.json", _shape="array")
    throws = {row["worker"]: row["failed_attempts"] for row in compared if row["queue"] == "mixed"}
    assert throws == {"pod-b": 0, "pod-c": 1}
    assert [row["worker"] for row in shop.hoofprint.json("/v1/attempts", q="cat")] == ["pod-c"]


def test_a_run_that_was_put_back_is_no_failure_on_bullmq_4(shop, visit, page, start_bullmq):
    start_bullmq(shop.redis, "4").run("drained", "steps", {"put_back_ms": 200}, jobId="stepped")
    shop.having(1, "/v1/search", id="stepped")
    expect(visit("/console?id=stepped").locator(".badge")).to_have_text(["Completed"])
    badges = visit("/job?queue=drained&id=stepped").locator(".badge")
    expect(badges).to_have_text(["Completed", "Delayed", "Completed"])


def test_no_page_is_wider_than_a_phone(visit, page):
    page.set_viewport_size({"width": 390, "height": 800})
    lists = ("/", "/errors", "/attempts", "/console?q=export", "/console?status=All")
    for path in (*lists, "/job?queue=db&id=save7", "/flow?trace_id=backed-off"):
        visit(path)
        assert page.evaluate("document.documentElement.scrollWidth - innerWidth") == 0, path
