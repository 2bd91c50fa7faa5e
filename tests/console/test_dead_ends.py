"""Pages that could leave a reader stuck lead on instead."""

import html
import re

import pytest
from playwright.sync_api import expect

from tests.console.test_history_pages import words
from tests.support import Console
from tests.support.history import finish, seed

CAUSES = ("Délai dépassé", "Disk full", "Gone", "Locked", "Refused", "Unknown host")


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dead_ends")
    family = {"parent_queue": "emails", "parent_id": "top", "root_queue": "emails"}
    child = family | {"root_id": "top", "trace_id": "top", "execution_depth": 1}
    no_stack = '["NoneType: None\\n"]'
    records = [
        finish("good", **child),
        finish("bad", state="Failed", last_error="Card declined", **child),
        finish("top", state="Failed", last_error="child failed", stacktrace=no_stack),
        finish("good", queue="orders", duration_ms=900),
        *(finish(cause, queue="hooks", state="Failed", last_error=cause) for cause in CAUSES),
    ]
    seed(folder / "history.db", records, recorded_since=1)
    with Console(folder) as hoofprint:
        yield hoofprint


def test_a_failed_parent_leads_to_the_cause(console, page):
    page.goto(f"{console.url}/job?queue=emails&id=top")
    error = page.get_by_role("region", name="Error")
    expect(error).to_contain_text("child failed")
    expect(error).not_to_contain_text("NoneType")

    error.get_by_role("link", name="Failures in its flow").click()

    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.locator("tbody")).to_contain_text("Card declined")


def test_a_guessed_address_does_not_blame_the_database(console, page):
    assert page.goto(f"{console.url}/jobs").status == 404
    expect(page.get_by_role("alert")).to_have_text("There is no page at this address.")


@pytest.mark.parametrize(
    ("query", "reason", "found"),
    [
        ("q=queue:orders", "taken as text", ["good"]),
        ("q=card Status=FAILED", "taken as text", ["bad"]),
        ("q=orders", "Queue names are not searched", ["good"]),
        ("q=declined failed", "States are not searched", ["bad"]),
        ("q=bull:emails:bad", "Redis keys are not searched", ["bad"]),
        ("query=good queue:order", "nearest queue name is orders", ["good"]),
        ("q=card AND declined", "no operators", ["bad"]),
        ("queue=Order", "nearest queue name is orders", ["good"]),
    ],
)
def test_an_empty_search_leads_to_the_one_that_was_meant(console, query, reason, found):
    notice = rf'class="notice">[^<]*{reason}[^<]*<a href="([^"]*)">Try the corrected search<'
    corrected = re.search(notice, console.get(f"/console?{query}").text)[1]
    assert (
        re.findall(r'data-row [^>]*title="([^"]*)"', console.get(html.unescape(corrected)).text)
        == found
    )


@pytest.mark.parametrize(
    ("words", "is_explained"), [("card OR disk", True), ("card -disk", True), ("state:CA", False)]
)
def test_no_correction_is_offered_that_means_something_else(console, words, is_explained):
    text = console.get("/console", q=words).text
    assert ("no operators" in text, "corrected search" in text) == (is_explained, False)


@pytest.mark.parametrize("query", ["queue:maill", "good (queue:maill OR queue:hooks)"])
def test_a_queue_that_a_query_misspells_is_named(console, query):
    assert "Nothing is recorded of the queue maill" in words(console.get("/console", query=query))
    note = console.get("/v1/search", query=query).headers["hoofprint-note"]
    assert "Nothing is recorded of 1 queue" in note
    assert "the queue maill" in console.call("search", "--query", query).stderr


def test_an_id_without_a_queue_leads_to_its_namesakes(console, page):
    page.goto(f"{console.url}/job?id=good")
    page.locator(".notice").get_by_role("link", name="emails").click()
    expect(page.get_by_role("region", name="Details")).to_contain_text("top in emails")
    expect(page.locator(".notice")).to_have_count(0)


def test_the_overview_leads_to_the_errors_it_leaves_out_and_those_can_be_narrowed(console, page):
    page.goto(console.url)
    page.get_by_role("link", name="And 2 more").click()
    expect(page.get_by_role("status")).to_have_text("8 new errors")
    page.get_by_label("Error contains").fill("DELAI")
    page.keyboard.press("Enter")
    expect(page.locator(".pattern")).to_have_text(["New Délai dépassé"])


def test_a_bar_of_the_chart_tells_its_time(console, page):
    page.goto(console.url)
    expect(page.locator(".chart title").first).to_have_text(re.compile(r"\d:\d\d JST: \d"))


def test_a_phone_can_sort_and_keeps_names_in_sight(console, page):
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(f"{console.url}/console")
    page.get_by_role("link", name="Run", exact=True).click()
    expect(page.locator("tbody tr").first).to_contain_text("900 ms")
    page.goto(f"{console.url}/names")
    page.get_by_role("link", name="Wait p95").scroll_into_view_if_needed()
    expect(page.locator("a[data-row]").first).to_be_in_viewport()


@pytest.mark.parametrize("path", ["/", "/console", "/errors", "/names", "/history", "/-/search"])
def test_a_small_phone_holds_the_page_with_a_long_time_range(console, page, path):
    page.set_viewport_size({"width": 320, "height": 600})
    page.goto(f"{console.url}{path}?since_ms={10**12}&until_ms={4 * 10**12}")
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_a_finger_opens_a_card_anywhere(console, browser):
    with browser.new_context(viewport={"width": 375, "height": 700}, has_touch=True) as phone:
        page = phone.new_page()
        page.goto(f"{console.url}/console?q=declined")
        card = page.locator("tbody tr").bounding_box()
        page.touchscreen.tap(card["x"] + card["width"] - 3, card["y"] + 3)
        expect(page.get_by_role("region", name="Error")).to_contain_text("Card declined")


@pytest.mark.parametrize("width", [760, 1010, 1210])
def test_half_a_screen_shows_errors_without_scrolling_sideways(console, page, width):
    page.set_viewport_size({"width": width, "height": 700})
    for path in ("/console", "/errors"):
        page.goto(console.url + path)
        table = page.locator(".table-wrapper")
        assert table.evaluate("table => table.scrollWidth - table.clientWidth") == 0, path


def test_facets_can_be_reached_after_the_window_grows(console, page):
    page.set_viewport_size({"width": 800, "height": 700})
    page.goto(f"{console.url}/console")
    page.set_viewport_size({"width": 1400, "height": 700})
    page.get_by_text("Narrow by state").click()
    expect(page.get_by_role("region", name="Queue facet")).to_be_visible()


def test_sql_leads_to_jobs_and_a_mistake_to_the_columns(console, page):
    page.goto(f"{console.url}/history")
    page.get_by_role("button", name="Run SQL").click()
    page.locator("a[data-row]").first.click()
    expect(page.get_by_role("region", name="Error")).to_be_visible()
    page.goto(f"{console.url}/history?sql=select data from jobs")
    expect(page.get_by_text("The job_records view adds payloads")).to_be_visible()
