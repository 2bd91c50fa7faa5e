"""A search that takes long shows what it has found so far, says so, and then goes on."""

import html
import re

import pytest
from playwright.sync_api import expect

from collector.core.clock import HOUR, now_ms
from collector.history.budget import LONGEST_SECONDS, Budget, Stop
from collector.model.record import Attempt, Unfinished
from collector.store.search import search
from datasette_plugins.console.search import result_window
from tests.support import Console
from tests.support.assistant import connect
from tests.support.history import finish, seed

START = now_ms() - HOUR
# No index helps with this, and time is up after the first row.
COSTLY = {"last_error__contains": "needle"}
RARE = "-data.n:>0"


@pytest.fixture
def console(tmp_path, monkeypatch):
    monkeypatch.setattr(result_window, "SEARCH_SECONDS", -1)
    errors = {0: "needle", 99: "needle"}
    records = [finish(n, START + n, last_error=errors.get(n, "hay")) for n in range(100)]
    seed(tmp_path / "history.db", records)
    with Console(tmp_path) as hoofprint:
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


@pytest.fixture
def hurried(tmp_path, monkeypatch):
    """Even its longest search has no time. The jobs 0 and 3 of each table match RARE."""
    data = ["{}", '{"n":1}', '{"n":1}', "{}"]
    records = [finish(n, START + n, data=text) for n, text in enumerate(data)]
    attempts = [
        Attempt(job.queue, job.id, "", job.created_at, "", 1, "retried", None, START, "", "no", "")
        for job in records
    ]
    changes = [
        Unfinished("later", str(n), data=text, status="waiting", status_since=START, seen_at=START)
        for n, text in enumerate(data)
    ]
    seed(tmp_path / "history.db", records, attempts=attempts, unfinished=changes)
    start = Budget.__init__

    def start_without_time(budget, seconds, *clock):
        start(budget, -1 if seconds == LONGEST_SECONDS else seconds, *clock)

    monkeypatch.setattr(Budget, "__init__", start_without_time)
    with Console(tmp_path) as hoofprint:
        yield hoofprint


@pytest.mark.parametrize("route", ["search", "unfinished", "attempts"])
def test_a_route_that_runs_out_of_time_says_so_and_links_to_the_rest(hurried, route):
    replies = [hurried.get(f"/v1/{route}", query=RARE)]
    while "next" in replies[-1].links:
        assert "ran out of time" in replies[-1].headers["hoofprint-note"]
        replies.append(hurried.http.get(replies[-1].links["next"]["url"]))
    assert len(replies) > 1
    assert [row["id"] for reply in replies for row in reply.json()] == ["3", "0"]


def test_the_slowest_that_run_out_of_time_link_to_the_older_ones(hurried):
    reply = hurried.get("/v1/search", query=RARE, sort="slowest")
    assert [row["id"] for row in reply.json()] == ["3"]
    assert "ran out of time" in reply.headers["hoofprint-note"]
    assert f"until_ms={START + 4}" in reply.links["next"]["url"]


def test_an_export_goes_on_until_it_is_whole(hurried, monkeypatch):
    stops = []
    monkeypatch.setattr(search, "Stop", lambda *place: stops.append(Stop(*place)) or stops[-1])
    assert [row["id"] for row in hurried.json("/console.json", query=RARE)] == ["3", "0"]
    assert len(stops) == 4


@pytest.mark.parametrize("path", ["/console?_wait=1&", "/console?status=All&", "/attempts?"])
def test_a_page_that_runs_out_of_time_says_so_and_links_to_the_rest(hurried, path):
    texts = [hurried.http.get(f"{path}query={RARE}").text]
    while further := re.search(r'href="([^"]*)"(>Search further back| data-goes-on)', texts[-1]):
        assert not re.search("No .* matches</h2>", texts[-1])
        texts.append(hurried.http.get(html.unescape(further[1])).text)
    assert "ran out of time" in texts[0]
    assert re.findall(r'data-row[^>]*title="(\d)"', "".join(texts))[-1] == "0"


def test_an_assistant_is_told_how_to_go_on(hurried):
    with connect(str(hurried.http.base_url).rstrip("/")) as assistant:
        notes = assistant.notes("search", query=RARE, among="finished")
    assert re.search(r"ran out of time after looking back to .* before=\d+", notes)
