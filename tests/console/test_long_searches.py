"""A search that takes long shows what it has found so far, says so, and then goes on."""

import math
import random
from contextlib import closing

import pytest
from playwright.sync_api import expect

from collector.clock import HOUR, now_ms
from collector.history import search
from collector.history.database import open_for_reading
from collector.history.filters import Filters
from datasette_plugins.console import window
from datasette_plugins.console.search import Search
from tests.support import Hoofprint
from tests.support.history import finish, seed

START = now_ms() - HOUR
# LIKE tries this at every place of a row's long run of dots.
COSTLY = {"last_error__contains": "." * 600 + "!"}


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    errors = {0: "." * 600 + "!", 99: "." * 600 + "!"}
    records = [finish(n, START + n, last_error=errors.get(n, "." * 4000)) for n in range(100)]
    seed(folder / "history.db", records)
    with Hoofprint(folder, "serve") as hoofprint:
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


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    path = tmp_path_factory.mktemp("windows") / "history.db"
    chance = random.Random(1)
    records = [
        finish(
            n,
            START + n * chance.choice([1, 1, 50]),
            duration_ms=chance.choice([None, 5, 5, chance.randrange(3000)]),
            wait_ms=chance.randrange(10),
            data={"order": f"ord_{chance.randrange(3000)}"},
        )
        for n in range(4000)
    ]
    seed(path, records)
    with closing(open_for_reading(path)) as connection:
        yield connection


SEARCHES = [
    (Search(Filters()), "true"),
    (Search(Filters(q="ord_1")), "data like '%ord_1%'"),
    (Search(Filters(), [("wait_ms__gt", "2")]), "wait_ms > 2"),
    (Search(Filters(q="ord_2"), [("wait_ms", "2")]), "data like '%ord_2%' and wait_ms = 2"),
    (Search(Filters(q="order"), [("wait_ms__lt", "8")]), "wait_ms < 8"),
]


def expected(db, where, order="seq desc"):
    return [
        seq for (seq,) in db.execute(f"select seq from job_records where {where} order by {order}")
    ]


@pytest.mark.parametrize(("asked", "where"), SEARCHES)
def test_what_is_found_so_far_is_the_newest_with_none_left_out(db, monkeypatch, asked, where):
    monkeypatch.setattr(search, "_CHEAP_MATCHES", 5)
    whole = window.newest(db, asked, None, math.inf)
    assert (whole.keys, whole.is_unfinished) == (expected(db, where)[: window.SIZE], False)
    hurried = window.newest(db, asked, None, -1)
    assert hurried.is_unfinished
    assert hurried.keys == whole.keys[: len(hurried.keys)]


@pytest.mark.parametrize(("asked", "where"), SEARCHES)
def test_the_slowest_are_the_slowest_of_all_matches(db, asked, where):
    found = window.slowest(db, asked, math.inf)
    ranked = expected(db, where, "duration_ms desc, seq desc")
    assert set(found.keys) == set(ranked if found.covers == "all" else ranked[:200])
