"""A queue's page, the overview's comparisons and the job lists' counts, while Redis is away."""

import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from collector.core.clock import HOUR, MINUTE, now_ms
from collector.store.database import open_for_writing
from collector.store.write import queue_series
from tests.support import Console
from tests.support.history import finish, seed, unfinished
from tests.support.watched import incident, seed_watched

NOW = now_ms() // MINUTE * MINUTE
SLOW_AT = NOW - 30 * MINUTE
HOUR_RANGE = f"since_ms={NOW - HOUR}&until_ms={NOW}"
CONTEXT = {"ctx": {"session": "x" * 900}, "_sentry": "abc", "items": ["y" * 200]}


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    path = tmp_path_factory.mktemp("charts") / "history.db"
    records = [finish(f"slow{n}", SLOW_AT + n, duration_ms=351_000) for n in range(3)]
    records += [finish("earlier", NOW - 90 * MINUTE), finish("first", NOW - 3 * HOUR)]
    failed = {"state": "Failed", "last_error": "Mailbox is full"}
    records.append(finish("bad", NOW - 5 * MINUTE, data=CONTEXT | {"to": "ann"}, **failed))
    waiting = [unfinished(f"w{n}", data={"tenant": "ab"[n % 2]}) for n in range(5)]
    seed(path, records, recorded_since=1, unfinished=[*waiting, unfinished("later", "delayed")])
    with closing(open_for_writing(path)) as db:
        queue_series.add_depths(db, [("emails", SLOW_AT, 3880, 4 * MINUTE)])
    backlog = incident("backlog", SLOW_AT, closed_at=SLOW_AT + 9 * MINUTE)
    seed_watched(path, [backlog], watched_at=now_ms() + HOUR, reading_at=now_ms() + HOUR)
    with Console(path.parent) as console:
        yield console


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def test_a_queue_has_its_charts_while_the_source_is_down(console, page):
    assert page.goto(f"{console.url}/queue/emails?{HOUR_RANGE}").status == 200
    expect(page.get_by_role("alert")).to_contain_text("What this queue holds now is not known")
    expect(region(page, "Unfinished")).to_contain_text("Waiting 5")
    expect(page.locator(".chart .mark.failed")).to_have_count(6)
    region(page, "Depth").locator("a:has(.slot)").hover()
    expect(page.locator(".tip")).to_have_text(re.compile("JST: 3,880 waiting"))
    expect(region(page, "Run")).to_contain_text("5 min 51 s average")


def test_dragging_over_a_chart_opens_those_jobs(console, page):
    page.goto(f"{console.url}/queue/emails?{HOUR_RANGE}")
    chart = region(page, "Run").locator(".chart")
    chart.scroll_into_view_if_needed()
    box = chart.bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.41, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.59, box["y"] + 50, steps=3)
    page.mouse.up()
    expect(page).to_have_url(
        re.compile(f"since_ms={NOW - 36 * MINUTE}&until_ms={NOW - 24 * MINUTE}")
    )
    expect(page.locator("a[data-row]")).to_have_text(["slow0", "slow1", "slow2"])


def test_the_overview_compares_only_with_a_period_that_it_has_counted(console, page):
    page.goto(f"{console.url}/?{HOUR_RANGE}")
    expect(page.locator(".figures a").first).to_contain_text("4 ▲ ×4.0")
    expect(region(page, "Queues").locator("tbody")).to_contain_text(re.compile(r"5\s+0\s+.*5 min"))
    page.get_by_role("link", name="90d").click()
    expect(page.locator(".figures strong").first).to_have_text("6")
    expect(page.locator(".change")).to_have_count(0)


@pytest.mark.parametrize("path", ["/", "/queue/emails"])
def test_a_filter_that_a_page_cannot_heed_is_named(console, page, path):
    page.goto(f"{console.url}{path}?query=ann")
    expect(page.get_by_text("This page is not narrowed by")).to_be_visible()
    page.get_by_role("link", name="List those jobs.").click()
    expect(page.locator("a[data-row]")).to_have_text(["bad"])


def test_the_overview_refreshes_itself_and_says_when_it_cannot(console, context):
    page = context.browser.new_page()
    page.clock.install()
    page.goto(console.url)
    page.route("**/", lambda route: route.abort(), times=1)
    page.clock.fast_forward(31_000)
    expect(page.get_by_role("alert")).to_contain_text("out of date")
    page.clock.fast_forward(31_000)
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.get_by_text("Checked for failures")).to_be_visible()
    page.close()


def test_a_row_shows_its_error_and_its_telling_fields(console, page):
    page.goto(f"{console.url}/console?state=Failed")
    expect(page.locator(".context")).to_have_text(re.compile("^Mailbox is full to: ann, items"))
    page.goto(f"{console.url}/console?query=ann")
    expect(page.locator(".context")).to_have_text(re.compile("^Mailbox is full .*to: +ann"))
    expect(page.locator(".histogram .bar")).to_have_class("bar failed")


def test_the_unfinished_list_counts_by_status_and_by_a_field(console, page):
    page.goto(f"{console.url}/console?status=waiting&_facet=data.tenant")
    expect(page.get_by_role("navigation", name="Status")).to_contain_text("Delayed 1")
    expect(page.get_by_role("status")).to_have_text("5 unfinished jobs")
    region(page, "data.tenant facet").get_by_role("link", name="b 2").click()
    expect(page.locator("a[data-row]")).to_have_text(["w3", "w1"])
    rows = console.json("/v1/facets", of="unfinished", status="waiting", field="data.tenant")
    assert [(row["value"], row["count"]) for row in rows] == [("a", 3), ("b", 2)]
    assert "of=unfinished" in console.http.get("/v1/facets?status=waiting").text
