"""The console says only what it knows: after a sweep and gaps, in exports, and of odd jobs."""

import codecs
import csv
import html
import io
import json
import re
import socket
import sqlite3
from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect

from collector.core.clock import DAY, HOUR, MINUTE, now_ms
from collector.model.record import Gap
from collector.query.filters import Filters
from collector.store.read import sqlite_history
from collector.store.read.connection import Connection
from tests.support import Console
from tests.support.history import attempt, finish, random_finishes, seed, sweep, unfinished

NOW = now_ms()
BEGAN = NOW - 8 * DAY
WEEK = f"since_ms={NOW - 7 * DAY + 1234}"
STACK = "Error: prüfen\n    at pay (pay.js:1:1)"
LOUD = "\x1b[31mexpect(received)\x1b[39m\n" + "\x1b[32m- a line of the difference\x1b[39m\n" * 110
LONG = "Invalid `prisma.order.update()` invocation in the nightly export of all orders, " * 2
# Each gap's queue, age in hours, reason, status and missing jobs.
GAPS = (
    ("orders", 5, "trimmed", "partial", 500),
    ("emails", 9, "file_lost", "partial", None),
    ("odd", 2, "trimmed", "repaired", 0),
)


def _odd_jobs():
    at, odd = NOW - 10 * MINUTE, {"queue": "odd"}
    failed = odd | {"state": "Failed"}
    child = odd | {"parent_queue": "odd", "parent_id": "top", "root_queue": "odd"}
    child |= {"root_id": "top", "trace_id": "top", "execution_depth": 1, "created_at": at - 90}
    runs = [[at - 30, at - 25, at - 20, "unknown"], [at - 20, at - 10, at, "completed"]]
    python = r'{"name": "Zo\u00eb \ud83d\ude00", "path": "C:\\u00eb", "half": "\ud83d"}'
    return [
        *(
            finish(f"cut{n}", at, payload="cut", data={"_hoofprint": "cut"}, **odd)
            for n in range(2)
        ),
        finish(
            "007", at, data=python, last_error="prüfen", stacktrace=json.dumps([STACK]), **failed
        ),
        finish("1234567890123456789", at, data={"text": "x" * 40_000}, name="=1+1", **odd),
        finish("loud", at, last_error=LOUD, stacktrace=json.dumps([LOUD]), **failed),
        finish("long", at, last_error=LONG + "deadlock detected", **failed),
        finish("put-back", at, runs=json.dumps(runs), **odd),
        finish("child", at - 50, state="Failed", last_error="Declined", **child),
        finish("child", at - 10, **child),
        finish("top", at, name="top", **odd),
    ]


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    folder = tmp_path_factory.mktemp("coverage")
    path = folder / "history.db"
    records = [*random_finishes(120, BEGAN, 8 * DAY - HOUR), *_odd_jobs()]
    records += [finish(n, NOW - 7 * DAY + n * 1000, state="Failed") for n in range(3)]
    records += [finish(n, NOW - HOUR, queue="big", data={"x": "." * 50_000}) for n in range(200)]
    storm = unfinished("storm", "retrying", NOW - MINUTE, last_error="Timed out", attempts=3)
    attempts = [attempt(r, 1, r.finished_at, r.last_error) for r in records if r.last_error]
    attempts += [attempt(storm, n, NOW - MINUTE - n) for n in (1, 2, 3)]
    gaps = [Gap(q, NOW - h * HOUR, NOW - (h - 1) * HOUR, why, None) for q, h, why, *_ in GAPS]
    seed(path, records, gaps, BEGAN, unfinished=[storm], attempts=attempts)
    seed(path, [finish("copied", NOW - HOUR, queue="imported", payload="missed", data="")])
    assert sweep(path, NOW, STORE_COMPLETED_TTL_HOURS=24, STORE_FAILED_TTL_HOURS=96)
    with closing(sqlite3.connect(path)) as db, db:
        for queue, _, _, *result in GAPS:
            sql = "update gaps set status = ?, jobs_missing = ? where queue = ?"
            db.execute(sql, (*result, queue))
        db.execute("update unfinished_scans set was_refused = 1 where queue = 'orders'")
    with Console(folder) as hoofprint:
        yield hoofprint


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def lacks(console, url):
    found = re.search(r'<section class="coverage.*?</section>', console.get(url).text, re.DOTALL)
    return words(found[0]) if found else ""


def rows_listed(console, url):
    """Over all of a list's pages, without the unfinished jobs that stand above finishes."""
    text = console.get(url).text
    rows = text.split('aria-label="Results"')[-1].count("data-row")
    further = re.search(r'rel="next" href="([^"]*)"', text)
    return rows + (rows_listed(console, html.unescape(further[1])) if further else 0)


# Each link of the overview that stands for a number, with that number.
NUMBERED_LINKS = """() => [...document.querySelectorAll("main a[href]")].flatMap((a) => {
  const href = a.getAttribute("href");
  const bar = a.querySelector(".bar") && a.querySelector("title").dataset.counts.match(/\\d+/g);
  if (bar) return [[href, bar.reduce((sum, count) => sum + Number(count), 0)]];
  const shown = a.querySelector("strong") ?? a;
  const number = a.matches(".figures a, td.number a");
  return [[href, number ? parseInt(shown.textContent.replace(",", "")) : null]];
})"""


def test_every_number_of_the_overview_agrees_with_its_list_or_the_list_says_why(console, page):
    page.goto(f"{console.url}/?{WEEK}")
    agreed = explained = 0
    for url, number in dict(page.evaluate(NUMBERED_LINKS)).items():
        if number is None:
            # The live pages need Redis.
            assert url == "/queues" or console.get(url).status_code == 200, url
        elif (rows := rows_listed(console, url + "&_size=max" * ("/console" in url))) == number:
            agreed += 1
        else:
            assert rows < number, url
            said = lacks(console, url)
            assert "have expired" in said, url
            if not url.startswith("/attempts") or "error_group" not in url:
                assert f"give {number:,} for this list" in said, url
            explained += 1
    assert min(agreed, explained) > 10


@pytest.mark.parametrize("path", ["/", "/console", "/names", "/attempts"])
def test_every_page_tells_of_gaps_and_of_what_has_expired(console, path):
    said = lacks(console, f"{path}?{WEEK}")
    assert "2 gaps in the history, with about 500 jobs missing and an unknown number more" in said
    assert re.search("file was lost or damaged.*How many jobs are missing cannot be counted", said)
    assert "have expired" in said
    assert "No collector has followed the queue imported" in said


@pytest.mark.parametrize("path", ["/", "/console", "/names"])
def test_a_repaired_gap_raises_no_alarm(console, path):
    assert lacks(console, f"{path}?queue=odd&since_ms={6 * HOUR}") == ""


@pytest.mark.parametrize(
    ("query", "said", "unsaid"),
    [
        ("q=beyond&queue=odd", "The payload of 2 finished jobs was cut", "No payload"),
        ("q=declined&queue=odd", "The payload of 2 finished jobs was cut", "No payload"),
        ("q=beyond&queue=imported", "No payload is stored for 1 finished job", "was cut"),
        ("q=beyond&queue=odd&state=Failed", "holds 4 failed jobs", "not fully"),
        (f"until_ms={10**12}", "ends before recording began", "expired. Counts"),
        (f"since_ms={9 * DAY}&queue=big", "History is recorded since", "ends before"),
        ("queue=nowhere", "Nothing is recorded of the queue nowhere", "complete"),
    ],
)
def test_a_search_says_what_it_could_not_look_at(console, query, said, unsaid):
    text = lacks(console, f"/console?{query}")
    assert said in text
    assert unsaid not in text


def test_a_count_of_cut_payloads_says_if_it_stopped_early(console):
    with closing(sqlite3.connect(console.db_path)) as db:
        coverage = sqlite_history(Connection(db)).coverage
        assert coverage.cut_payloads(Filters(), 10_000) == (2, None)
        assert coverage.cut_payloads(Filters(), 3) == (0, 3)


def test_an_empty_result_of_one_outcome_offers_the_others(console, page):
    page.goto(f"{console.url}/console?q=cut1&state=Failed")
    page.get_by_role("link", name="Search every outcome").click()
    expect(page.locator("a[data-row]")).to_have_text(["cut1"])


@pytest.mark.parametrize("url", ["/", "/console?q=cus", "/console?status=All"])
def test_pages_with_unfinished_jobs_say_if_those_are_incomplete(console, url):
    assert "Unfinished jobs of the queue orders may be missing: Redis refuses" in lacks(
        console, url
    )
    assert "Unfinished" not in lacks(console, url + "?&"["?" in url] + "queue=emails")


def test_a_run_of_unknown_outcome_is_not_called_a_failure(console, page):
    page.goto(f"{console.url}/job?queue=odd&id=put-back")
    timeline = page.get_by_role("region", name="Timeline")
    expect(timeline.locator(".badge")).to_have_text(["Put back", "Completed"])
    expect(timeline).to_contain_text("threw is not known")


def test_a_flow_leads_to_the_failure_before_a_manual_retry(console, page):
    page.goto(f"{console.url}/flow?trace_id=top")
    page.get_by_role("link", name="Failed before").click()
    expect(page.get_by_role("region", name="Error")).to_contain_text("Declined")


def test_the_csv_button_gives_what_a_spreadsheet_reads_rightly(console, page):
    page.goto(f"{console.url}/console?queue=odd")
    content = console.get(page.get_by_role("link", name="CSV").get_attribute("href")).content
    assert content.startswith(codecs.BOM_UTF8)
    rows = {row["id"]: row for row in csv.DictReader(io.StringIO(content.decode("utf-8-sig")))}
    assert rows["'007"]["data"] == r'{"name": "Zoë 😀", "path": "C:\\u00eb", "half": "\ud83d"}'
    assert (rows["'007"]["last_error"], rows["'007"]["stacktrace"]) == ("prüfen", STACK)
    large = rows["'1234567890123456789"]
    assert (large["name"], len(large["data"]) < 32_767) == ("'=1+1", True)
    assert "cut to fit a cell" in large["data"]
    assert rb"Zo\u00eb" in console.get("/console.csv", id="007").content
    assert console.json("/console.json", id="007", _all=1)[0]["stacktrace"] == [STACK]


def spreadsheet_cell(console, sql):
    content = console.get("/history.csv", sql=f"select {sql} as cell", _spreadsheet=1).content
    (row,) = csv.DictReader(io.StringIO(content.decode("utf-8-sig")))
    return row["cell"]


def test_text_that_a_spreadsheet_would_convert_gets_an_apostrophe(console):
    numbers = ["007", "1.10", "-1.50", "00.5", ".5", "1,000", "1e5", "1E-5", "-1234567890123456"]
    for text in [*numbers, "3/4", "3-4", "4.2.0", "12:30", "50%", "$5", "5 €", "(5)", " 5"]:
        assert spreadsheet_cell(console, f"'{text}'") == f"'{text}"


def test_numbers_dates_and_words_reach_a_spreadsheet_as_they_are(console):
    for number in (0, -5, 999_999_999_999_999, 2.0, -0.25, 1 / 3, 2.5e-07, 1e22):
        assert spreadsheet_cell(console, repr(number)) == repr(number)
    for text in ("2026-01-02", "2026-01-02 03:04:05", "2026-01-02 03:04:05.678Z", "v1.10", "..."):
        assert spreadsheet_cell(console, f"'{text}'") == text


def test_downloads_that_stop_reading_leave_the_api_alone(console):
    with ExitStack() as downloads:
        for _ in range(16):
            client = downloads.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            client.connect(("127.0.0.1", int(console.env["SERVER_PORT"])))
            client.sendall(b"GET /console.json?queue=big HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
            assert client.recv(12) == b"HTTP/1.1 200"
        assert console.get("/console.csv", id="007").status_code == 503
        assert console.get("/v1/search", q="cut1").status_code == 200
    console.wait_until(lambda: console.get("/console.csv", id="007").is_success)


@pytest.mark.parametrize("path", ["/", "/console"])
def test_a_typed_word_goes_along_with_a_time_range(console, page, path):
    page.goto(console.url + path)
    page.get_by_label("Search jobs").fill("cut1")
    page.get_by_role("link", name="24h").click()
    expect(page).to_have_url(f"{console.url}/console?since_ms={DAY}&query=cut1")
    page.get_by_label("Search jobs").fill("cut0")
    page.get_by_text("From… to…").click()
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("a[data-row]")).to_have_text(["cut0"])


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("selct '</textarea>'", "must be a SELECT"),
        ("with n as (select :a union all select 1 from n) select count(*) from n", "took too long"),
    ],
)
def test_a_query_that_fails_stays_under_its_message(console, page, sql, message):
    page.goto(str(console.get("/history", sql=sql, a="kept", _timelimit=20).url))
    expect(page.get_by_role("alert")).to_contain_text(message)
    expect(page.locator(".CodeMirror-code")).to_contain_text(sql)
    expect(page.get_by_label("a", exact=True)).to_have_value("kept")


def test_long_and_coloured_errors_and_a_phones_names_are_readable(console, page):
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(f"{console.url}/job?queue=odd&id=loud")
    assert "[3" not in page.locator("main").inner_text()
    expect(page.get_by_role("heading", name="Payload")).to_be_in_viewport()
    page.goto(f"{console.url}/?queue=odd")
    pattern = page.locator(".pattern", has_text="prisma")
    assert pattern.evaluate("text => text.scrollWidth <= text.clientWidth")
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(f"{console.url}/names")
    assert page.locator(".table-wrapper").evaluate("box => box.scrollWidth <= box.clientWidth")


def test_a_step_is_not_drawn_as_a_failure_because_the_job_has_thrown_at_another_time(start_console):
    console = start_console()
    runs = json.dumps([[10, 20, 30, "delayed"], [40, 50, 60, "completed"]])
    seed(console.db_path, [finish("1", runs=runs, attempts=2, last_error="Timed out")])
    assert "Run 1 Delayed" in words(console.get("/job", id="1").text)


def test_of_several_open_jobs_with_an_id_the_last_to_have_moved_is_shown(start_console):
    console = start_console()
    jobs = [unfinished(1, since=ms, queue=f"q{ms}", name=f"of-{ms}") for ms in (1000, 3000, 2000)]
    seed(console.db_path, unfinished=jobs)
    assert "<h1>of-3000</h1>" in console.get("/job", id="1").text
