"""A search that takes long shows what it has found so far, says so, and then goes on."""

import pytest
from playwright.sync_api import expect

from collector.core.clock import HOUR, now_ms
from tests.support.altered_console import altered_console
from tests.support.history import finish, seed

START = now_ms() - HOUR
NO_TIME = """
from datasette_plugins.console import result_window
result_window.SEARCH_SECONDS = -1
"""
# No index helps with this, so the history is read in slices, and time is up after the first.
COSTLY = {"last_error__contains": "needle"}


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    errors = {0: "needle", 99: "needle"}
    records = [finish(n, START + n, last_error=errors.get(n, "hay")) for n in range(100)]
    seed(folder / "history.db", records)
    with altered_console(folder, NO_TIME) as hoofprint:
        yield hoofprint


def test_the_page_finishes_the_search_by_itself(console, page):
    held = []
    page.route("**/*_wait=1", lambda route: held.append(route))
    with page.expect_request("**/*_wait=1"):
        page.goto(str(console.get("/console", **COSTLY).url))
    expect(page.get_by_role("status")).to_have_text("1 job so far")
    expect(page.get_by_role("alert")).to_contain_text("Searching the older ones")
    page.keyboard.press("j")
    held[0].continue_()
    expect(page.locator("a[data-row]")).to_have_text(["99", "0"])
    expect(page.get_by_role("status")).to_have_text("2 jobs")
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.locator("a[data-row]").first).to_be_focused()
    expect(page.locator("tbody time").last).to_contain_text("JST")
    assert "_wait" not in page.content()


def test_a_search_that_cannot_be_finished_says_so(console, page):
    page.route("**/*_wait=1", lambda route: route.abort())
    page.goto(str(console.get("/console", **COSTLY).url))
    expect(page.get_by_role("alert")).to_contain_text("The rest of the search failed")


def test_an_unfinished_search_never_claims_that_nothing_matches(console):
    text = console.get("/console", until_ms=START + 99, **COSTLY).text
    assert "None of the newest jobs matches" in text
    assert "No finished job matches" not in text


def test_programs_get_the_whole_search_at_once(console):
    assert [row["id"] for row in console.json("/console.json", **COSTLY)] == ["99", "0"]
    assert console.json("/history/jobs.json", **COSTLY)["filtered_table_rows_count"] == 2
