"""What an on-call engineer asks, each in at most three actions from the front page.

The console runs under a BASE_URL, so that every link followed here is shown to honour it.
"""

import json
import re
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from collector.core.clock import DAY, HOUR, MINUTE, now_ms
from collector.model.record import Gap
from tests.support import BullMQ, Console, Hoofprint, RedisServer, wait_for
from tests.support.history import finish, seed, sweep

NOW = now_ms() // MINUTE * MINUTE
LAST_NIGHT = NOW - 10 * HOUR
DEPLOY = NOW - 2 * HOUR
ORDER = {"customer": "cus_4711", "dish": "Crème brûlée", "lines": [{"sku": {"size": {"cm": 9}}}]}


def _failure(id, at, error, **fields):
    return finish(id, at, queue="hooks", last_error=error, **{"state": "Failed"} | fields)


def _seed_the_past(path):
    seed(path, [_failure("expired", NOW - 20 * DAY, "connect ETIMEDOUT 10.0.0.1:443")])
    assert sweep(path, NOW) == 1
    reports = {"queue": "reports", "name": "render"}
    seed(
        path,
        [
            finish("night", LAST_NIGHT, queue="orders", name="order", data=ORDER),
            finish("morning", NOW - 3 * HOUR, queue="orders", name="order", data=ORDER),
            _failure("old", NOW - HOUR, "connect ETIMEDOUT 10.0.0.2:443"),
            _failure("before", DEPLOY - MINUTE, "HTTP 404 for user 17"),
            _failure("new-1", DEPLOY + MINUTE, "HTTP 500 for user 17"),
            _failure("new-2", NOW - HOUR, "HTTP 500 for user 99", state="Completed", attempts=2),
            finish("stalled", NOW - HOUR, queue="images", stalls=2),
            *(finish(f"a{n}", NOW - 30 * HOUR + n, duration_ms=10, **reports) for n in range(20)),
            *(finish(f"b{n}", NOW - HOUR + n, duration_ms=n + 1, **reports) for n in range(40)),
        ],
        [Gap("orders", NOW - 5 * HOUR, NOW - 4 * HOUR, "trimmed", 12)],
    )


def _step(name, queue, *children, **data):
    return {"name": name, "queueName": queue, "data": data, "children": children}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    _seed_the_past(folder / "history.db")
    settings = {"BASE_URL": "/hp/", "CONSOLE_JOB_URL": "https://board.test/{prefix}/{queue}/{id}"}
    with (
        RedisServer(folder) as redis,
        BullMQ(redis) as bullmq,
        Hoofprint(folder, "collect", REDIS_URL=redis.url),
        Console(folder, REDIS_URL=redis.url, **settings) as hoofprint,
    ):
        card = ORDER | {"customer": "cus_9", "fail": "Card declined"}
        bullmq.run("payments", "charge", card, jobId="pay 1", attempts=2, backoff=300)
        bullmq.job("payments", "pay 1", "retry")
        flaky = {"fail": "Deadlock", "fail_times": 1, "result": {"saved": True}}
        bullmq.run("payments", "save", flaky, jobId="flaky", attempts=2)
        bullmq.work("packing", "picking")
        # Nobody works on `shipping`, so the root never finishes.
        pick = _step("pick", "picking", _step("label", "picking"), sleep_ms=50)
        bullmq.add_flow(
            _step("ship", "shipping", _step("note", "packing"), _step("pack", "packing", pick))
        )
        bullmq.add("letters", "letter", {"to": "reader{n}", "password": "hunter22"}, count=30)
        wait_for(lambda: hoofprint.count("source = 'stream' and finished_at > ?", NOW) == 7)
        wait_for(lambda: hoofprint.json("/v1/unfinished", queue="shipping", status="waiting"))
        yield hoofprint


class Engineer:
    """Starts on the front page, and has three actions."""

    def __init__(self, page, url):
        self._page, self._actions = page, 0
        page.goto(f"{url}/hp/")

    def _act(self, action):
        self._actions += 1
        assert self._actions <= 3
        with self._page.expect_navigation() as navigation:
            action()
        assert navigation.value.ok
        assert "/hp/" in self._page.url

    def follow(self, name, within=None):
        link = (within or self._page).get_by_role("link", name=name, exact=isinstance(name, str))
        self._act(link.first.click)

    def enter(self, label, text):
        box = self._page.get_by_label(label, exact=True)
        box.fill(text)
        self._act(lambda: box.press("Enter"))

    def search(self, words):
        self.enter("Search jobs", words)

    def choose_range(self, since, until):
        self._page.get_by_text("From… to…").click()
        self._page.get_by_label("From (JST)").fill(in_tokyo(since))
        self._page.get_by_label("To (JST)").fill(in_tokyo(until))
        self._act(self._page.get_by_role("button", name="Apply").click)


def in_tokyo(time_ms, format="%Y-%m-%dT%H:%M"):
    return datetime.fromtimestamp(time_ms / 1000, ZoneInfo("Asia/Tokyo")).strftime(format)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def rows(page):
    return page.locator("tbody tr")


@pytest.fixture
def engineer(shop, page):
    return Engineer(page, shop.url)


def test_find_a_customers_job_from_last_night(engineer, page):
    engineer.search("cus_4711 creme")
    expect(rows(page)).to_have_count(2)
    expect(region(page, "Queue facet").get_by_role("link")).to_have_text(["orders 2"])
    engineer.choose_range(LAST_NIGHT - HOUR, LAST_NIGHT + HOUR)
    assert f"since_ms={LAST_NIGHT - HOUR}&until_ms={LAST_NIGHT + HOUR}" in page.url
    expect(rows(page).locator("mark")).to_have_text(["cus_4711", "Crème"])
    expect(rows(page).locator("time")).to_have_text(in_tokyo(LAST_NIGHT, "%Y-%m-%d %H:%M:%S JST"))
    with page.expect_download() as download:
        page.get_by_role("link", name="JSON").click()
    [exported] = json.loads(download.value.path().read_text())
    assert json.loads(exported["data"]) == ORDER
    engineer.follow("night")
    expect(region(page, "Payload")).to_contain_text('dish: "Crème brûlée"')


def test_what_was_in_it_and_why_it_failed(engineer, page):
    engineer.search("cus_9")
    engineer.follow("pay 1", rows(page).last)
    error = region(page, "Error")
    expect(page.locator("main section").first).to_have_attribute("aria-label", "Error")
    expect(error.locator("summary")).to_contain_text(["Attempt 2", "Attempt 1"])
    expect(error.locator("details[open] pre")).to_contain_text(re.compile(r"Card declined\s+at "))
    steps = region(page, "Timeline").locator("td:first-child")
    expect(steps).to_contain_text(["Wait", "Run 1 Failed", "Backoff", "Wait", "Run 2 Failed"])
    retry = page.get_by_role("link", name="Open to retry")
    expect(retry).to_have_attribute("href", "https://board.test/bull/payments/pay%201")

    payload = region(page, "Payload")
    expect(payload.get_by_text("cm: 9")).to_be_hidden()
    payload.get_by_role("button", name="Expand all").click()
    expect(payload.get_by_text("cm: 9")).to_be_visible()
    payload.get_by_role("button", name="Copy").click()
    copied = wait_for(lambda: page.evaluate("navigator.clipboard.readText()"))
    assert json.loads(copied)["customer"] == "cus_9"

    engineer.follow(re.compile("JST"), region(page, "Other finishes"))
    expect(steps).to_have_text(["Wait", "Run 3 Failed"])


def test_which_errors_are_new_since_the_deploy(engineer, page):
    engineer.follow("Errors")
    # First seen outlives the rows.
    expect(rows(page).filter(has_text="ETIMEDOUT")).to_contain_text(in_tokyo(NOW - 20 * DAY)[:10])
    engineer.enter("New since this time", in_tokyo(DEPLOY))
    place = "(processFn in driver.js)"
    patterns = [f"New Card declined {place}", f"New Deadlock {place}", "New HTTP 500 for user <n>"]
    expect(rows(page)).to_have_count(3)
    assert sorted(page.locator(".pattern").all_inner_texts()) == patterns
    group = rows(page).filter(has_text="HTTP 500")
    expect(group.locator("[data-label=jobs], [data-label=recovered]")).to_have_text(["2", "1"])
    expect(group.locator(".spark rect")).to_have_count(2 - ((DEPLOY + MINUTE) % HOUR == 0))
    engineer.follow(re.compile("HTTP 500"))
    expect(page.locator(".chip")).to_contain_text("HTTP 500 for user <n>")
    expect(page.locator("a[data-row]")).to_have_text(["new-2", "new-1"])


def test_which_jobs_failed_but_came_good(engineer, page):
    engineer.follow(re.compile("Recovered"))
    expect(page.locator("a[data-row]")).to_have_text(["flaky", "new-2"])
    expect(rows(page).locator(".badge")).to_have_text(["Recovered ×2"] * 2)
    engineer.follow("flaky")
    expect(region(page, "Error")).to_contain_text("Completed on attempt 2")
    expect(region(page, "Result")).to_contain_text("saved: true")


def test_which_jobs_stalled(engineer, page):
    engineer.follow("Jobs")
    engineer.follow("Stalled")
    expect(rows(page).locator(".badge")).to_have_text(["Completed", "Stalled ×2"])


def test_why_a_flow_was_slow(engineer, page):
    engineer.search("label")
    engineer.follow(re.compile("-"), rows(page).locator(".id"))
    engineer.follow("Show its flow")
    expect(rows(page).locator("td:nth-child(2)")).to_have_text(
        ["shipping", "packing", "picking", "picking", "packing"]
    )
    expect(page.locator(".critical a")).to_have_text(["ship", "pack", "pick", "label"])
    expect(rows(page).first).to_contain_text("waiting for")
    pack, pick = (rows(page).nth(n).locator("rect.completed").bounding_box() for n in (1, 2))
    assert pack["x"] >= pick["x"] + pick["width"] - 2


def test_which_names_ran_and_which_got_slow(engineer, page):
    engineer.follow("Names")
    expect(rows(page).filter(has_text="charge")).to_contain_text("100%")
    engineer.follow("p95 change")
    figures = ["render", "reports", "40", "0", "0%", "20 ms", "38 ms", "40 ms", "40 ms", "+280%"]
    expect(rows(page).first.locator("td")).to_have_text([*figures, "10 ms", "10 ms"])
    expect(page.get_by_text("percentiles are within 5%")).to_be_visible()
    engineer.follow("40 ms")
    expect(page.locator("a[data-row]")).to_have_text([f"b{n}" for n in range(39, -1, -1)])


def test_what_is_going_on(engineer, page):
    expect(page.locator(".figures strong")).to_have_text(["54", "5", "4", "2", "4", "31", "0"])
    expect(region(page, "New errors").locator(".pattern")).to_have_count(4)
    expect(region(page, "Known errors")).to_contain_text("ETIMEDOUT")
    expect(region(page, "Queues").locator("tbody tr")).to_contain_text(
        [re.compile(r"letters\s+0\s+0\s+–\s+30"), re.compile(r"hooks\s+4\s+3")]
    )
    expect(region(page, "Gaps")).to_contain_text("12 events lost")
    engineer.follow(re.compile("1 completed"), page.get_by_label("Finishes over time"))
    expect(page.locator("a[data-row]")).to_have_text(["night"])


def test_what_is_waiting_right_now(engineer, page):
    engineer.follow("Live queues")
    wait_for(lambda: page.reload() and rows(page).filter(has_text="letters").count())
    engineer.follow("30", rows(page).filter(has_text="letters"))
    expect(page.locator("a[data-row]")).to_have_text([str(n) for n in range(1, 26)])
    engineer.follow("1")
    expect(page.locator(".badge")).to_have_text("Waiting")
    expect(region(page, "Payload")).to_contain_text(re.compile(r'"reader0".*\[redacted\]'))
    assert "hunter22" not in page.content()


def test_search_all_finds_jobs(shop, page):
    page.goto(f"{shop.url}/hp/-/search?q=brulee+cus_4711")
    expect(page.locator("a[data-row]")).to_have_text(["morning", "night"])
    page.get_by_role("link", name="All matches").click()
    expect(page.get_by_role("status")).to_have_text("2 jobs")
    as_its_script_asks = shop.json("/history/jobs.json", _search="cus_4711", _shape="objects")
    assert [row["id"] for row in as_its_script_asks["rows"]] == ["morning", "night"]


def test_the_keyboard_is_enough(engineer, page):
    page.keyboard.press("/")
    page.keyboard.type("cus_4711")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    for key in ("j", "j", "k", "j", "Enter"):
        page.keyboard.press(key)
    expect(region(page, "Details")).to_contain_text("night")


def test_zone_and_theme_can_be_switched_and_are_remembered(engineer, page):
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    page.get_by_role("button", name="Switch between light and dark").click()
    page.get_by_role("button", name="JST").click()
    engineer.search("night")
    assert page.evaluate(background) == light
    expect(rows(page).locator("time")).to_have_text(
        in_tokyo(LAST_NIGHT - 9 * HOUR, "%Y-%m-%d %H:%M:%S UTC")
    )
    page.evaluate("localStorage.clear()")
