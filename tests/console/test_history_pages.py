"""The history pages beyond the happy path: many matches, no matches, large flows, bad input."""

import csv
import html
import io
import re
import sqlite3
from contextlib import closing

import httpx
import pytest
from playwright.sync_api import expect

from collector.core.clock import DAY, HOUR, now_ms
from collector.model.record import Gap
from collector.store.read.connection import Connection
from tests.support import Console
from tests.support.history import finish, random_finishes, seed, sweep

START = now_ms() - 8 * HOUR
FLOW_START = START - 2 * HOUR


def _child(id, at, root, parent=None, **fields):
    family = {"root_queue": "flows", "root_id": root, "parent_queue": "flows"}
    defaults = {"queue": "flows", "trace_id": root, "execution_depth": 1, "name": id}
    return finish(id, at, parent_id=parent or root, **family | defaults | fields)


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    path = folder / "history.db"
    seed(path, [finish("expired", START - 3 * DAY)])
    sweep(path, START)
    records = [
        *random_finishes(3000, START),
        finish("bare", START, queue="All", payload="missed", data=""),
        finish("big", FLOW_START + 20_000, queue="flows", name="big"),
        *(_child(f"part{n}", FLOW_START + n, "big") for n in range(10_000)),
        _child("egg", FLOW_START, "circle", parent="hen"),
        _child("hen", FLOW_START, "circle", parent="egg"),
        finish("doomed", FLOW_START + 10, queue="flows", name="doomed", state="Failed"),
        _child("culprit", FLOW_START + 9, "doomed", state="Failed"),
        _child("straggler", FLOW_START + 99, "doomed"),
        _child("one", FLOW_START, "first", trace_id="shared"),
        _child("other", FLOW_START, "second", trace_id="shared"),
    ]
    gaps = [Gap("All", START, START + HOUR, "dropped", 3)]
    seed(path, records, gaps, recorded_since=START - 3 * DAY)
    with Console(folder) as hoofprint:
        yield hoofprint


def whole(console, url):
    """The page as a browser ends up with it, however slow this machine is."""
    reply = console.get(url)
    rest = re.search(r'href="([^"]*)" data-goes-on', reply.text)
    return console.get(html.unescape(rest[1])) if rest else reply


def listed(page_html):
    return [int(key) for key in re.findall(r'data-row href="/job\?record=(\d+)"', page_html)]


def words(reply):
    assert reply.status_code == 200, reply.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", reply.text)).split())


def keys(console, where, order="seq desc"):
    return [
        row["seq"] for row in console.rows(f"select seq from jobs where {where} order by {order}")
    ]


def test_paging_passes_the_window_and_misses_nothing(console):
    found = []
    url = "/console?q=example&_size=400"
    while url:
        text = whole(console, url).text
        found += listed(text)
        url = (link := re.search(r'rel="next" href="([^"]*)"', text)) and html.unescape(link[1])
    assert found == keys(console, "id glob 'r[0-9]*'")


@pytest.mark.parametrize(
    ("option", "order"),
    [("_sort=wait_ms", "wait_ms, seq"), ("_sort_desc=wait_ms", "wait_ms desc, seq")],
)
def test_paging_in_another_order_misses_nothing(console, option, order):
    found = []
    url = f"/console?q=example&state=Failed&_size=37&{option}"
    while url:
        text = whole(console, url).text
        found += listed(text)
        url = (link := re.search(r'rel="next" href="([^"]*)"', text)) and html.unescape(link[1])
    assert found == keys(console, "id glob 'r[0-9]*' and state = 'Failed'", order)


def test_datasettes_own_table_searches_and_narrows_by_a_facet(console, page):
    page.goto(f"{console.url}/history/jobs?q=example&state=completed")
    expect(page.get_by_text("among the newest 1,000 matches")).to_be_visible()
    page.locator("input[name=_search]").fill("cus_17")
    page.keyboard.press("Enter")
    expect(page.get_by_text('q is "cus_17"')).to_be_visible()
    page.locator(".facet-info").get_by_role("link", name="orders").click()
    where = "data like '%cus_17%' and state = 'Completed' and queue = 'orders'"
    rows = console.rows(f"select id from job_records where {where} order by seq desc")
    expect(page.locator("td.col-id")).to_have_text([row["id"] for row in rows])


@pytest.mark.parametrize("size", ["max", "01000"])
def test_datasettes_json_pages_through_a_search(console, size):
    found = []
    url = f"/history/jobs.json?q=example&state=completed&_size={size}"
    while url:
        reply = console.json(url)
        found += [row[0] for row in reply["rows"]]
        url = reply["next_url"]
        assert "_wait" not in (url or "")
    assert found == keys(console, "id glob 'r[0-9]*' and state = 'Completed'")


def test_counts_that_cover_only_the_newest_matches_say_so(console):
    assert "Counts cover the newest 1,000" in words(whole(console, "/console?q=example"))
    few = words(whole(console, "/console?q=example&state=Failed"))
    assert f"""{len(keys(console, "state = 'Failed' and id glob 'r[0-9]*'"))} jobs""" in few
    assert "Counts cover" not in few


@pytest.mark.parametrize(
    ("query", "where"),
    [
        ('queue=["a,b","orders"]&name=.*&errored=true', "queue in ('a,b', 'orders') and errored"),
        ("queue=All&state=failed&name=&q=", "state = 'Failed'"),
        (
            "min_duration_ms=900&until_ms=LATER",
            "duration_ms >= 900 and finished_at < LATER",
        ),
        ("id=r7", "id = 'r7'"),
        (r'id__in=["r7","\ud800"]', "id = 'r7'"),
        ("q=example&wait_ms__gt=400", "wait_ms > 400"),
        ("queue=orders&attempts__gt=1", "queue = 'orders' and attempts > 1"),
    ],
)
def test_search_parameters_and_column_filters_select_the_right_rows(console, query, where):
    query, where = (text.replace("LATER", str(START + HOUR)) for text in (query, where))
    expected = keys(console, where)
    assert expected
    assert listed(whole(console, f"/console?{query}").text) == expected[:50]
    exported = console.json(f"/console.json?{query}")
    assert [int(row["record"]) for row in exported] == expected


@pytest.mark.parametrize(("query", "where"), [("", "true"), ("queue=flows", "queue = 'flows'")])
def test_the_slowest_are_those_of_all_matches(console, query, where):
    shown = listed(whole(console, f"/console?{query}&_sort_desc=duration_ms").text)
    durations = {
        row["seq"]: row["duration_ms"] for row in console.rows(f"select * from jobs where {where}")
    }
    assert [durations[key] for key in shown] == sorted(filter(None, durations.values()))[:-51:-1]


def test_a_released_export_address_stops_at_ten_thousand_and_says_so(console):
    reply = console.get("/console.csv")
    assert reply.content.startswith(b"finished,queue,")
    assert reply.headers["hoofprint-truncated"] == "true"
    exported = list(csv.DictReader(io.StringIO(reply.text)))
    assert [int(row["record"]) for row in exported] == keys(console, "true")[:10_000]
    assert "stacktrace" not in exported[0]
    assert "hoofprint-truncated" not in console.get("/console.csv", queue="orders").headers


def test_the_buttons_export_every_match(console):
    links = re.findall(r'href="([^"]*)" download', whole(console, "/console").text)
    as_csv, as_json = (console.get(html.unescape(link)) for link in links)
    rows = csv.DictReader(io.StringIO(as_csv.text))
    assert [int(row["record"].lstrip("'")) for row in rows] == keys(console, "true")
    assert [int(row["record"]) for row in as_json.json()] == keys(console, "true")


@pytest.mark.parametrize(
    ("page", "rows"),
    [
        ("/history?sql=select id from jobs limit 1371", 1000),
        ("/history/job_records", 1000),
        ("/history/jobs", 999),
        ("/history/search?limit=7", 7),
    ],
)
def test_a_cut_result_ends_on_a_mark_in_the_file_that_its_link_downloads(console, page, rows):
    link = re.search(r'href="([^"]*)">CSV<', console.get(page).text)[1]
    reply = console.get(html.unescape(link))
    assert reply.headers["content-disposition"].startswith("attachment")
    _, *found, mark = csv.reader(io.StringIO(reply.text))
    assert (len(found), mark[0][:9]) == (rows, "[Cut here")


def test_a_facet_means_exactly_its_value(console, page):
    page.goto(f"{console.url}/console")
    facet = page.get_by_role("region", name="Queue facet")
    facet.get_by_role("link", name="All").click()
    expect(page.locator("a[data-row]")).to_have_text(["bare"])
    expect(page.get_by_text("Some jobs may be missing")).to_be_visible()
    facet.get_by_role("link", name="All").click()
    expect(page.get_by_role("status")).to_have_text(f"{console.count():,} jobs")


def test_an_empty_result_says_what_the_history_covers(console):
    text = words(console.get("/console", q="nowhere"))
    assert "History is recorded since" in text
    assert re.search("Completed jobs up to .* have expired", text)
    assert f"holds {console.count():,} finished jobs" in text
    assert "No payload is stored for 1 finished job" in text
    assert re.search("In the queue All, .* the write buffer was full. 3 events lost", text)

    since = START + 2 * HOUR + 1234
    text = words(console.get("/console", q="nowhere", since_ms=since, queue=["orders", "oders"]))
    in_range = console.count("queue = 'orders' and finished_at >= ?", since)
    assert f"holds {in_range:,} finished jobs" in text
    assert not re.search("No payload is stored|gap in the history", text)
    assert "Nothing is recorded of the queue oders" in text
    assert "expired" not in text


def test_a_flow_of_ten_thousand_children_stays_usable(console, page):
    page.goto(f"{console.url}/flow?trace_id=big&queue=flows")
    expect(page.locator(".critical a")).to_have_text(["big", "part9999"])
    expect(page.locator("tbody tr")).to_have_count(51)
    expect(page.get_by_text("10,000 children, the last to finish first")).to_be_visible()
    page.get_by_role("link", name="Next").click()
    expect(page.locator("a[data-row]").nth(1)).to_have_text("part9949")


def test_a_child_that_outlived_its_failed_parent_did_not_hold_it_up(console, page):
    page.goto(f"{console.url}/flow?trace_id=doomed")
    expect(page.locator(".critical a")).to_have_text(["doomed", "culprit"])


def test_a_very_deep_flow_is_drawn_a_part_at_a_time(start_console):
    hoofprint = start_console()
    steps = [_child(str(n), START - n, "0", parent=str(n - 1)) for n in range(1, 1200)]
    seed(hoofprint.db_path, [finish("0", START, queue="flows"), *steps])
    drawn, url = [], "/flow?trace_id=0"
    while url:
        reply = hoofprint.get(url)
        assert reply.status_code == 200
        drawn += listed(reply.text)
        url = (link := re.search(r'href="([^"]*)">1 more', reply.text)) and html.unescape(link[1])
    assert list(dict.fromkeys(drawn)) == keys(hoofprint, "true")


def test_a_missing_file_is_a_503_that_logs_no_warning(make_hoofprint):
    hoofprint = make_hoofprint("serve").start(wait=False)
    for path in ("/console", "/history/failures"):
        hoofprint.wait_until(
            lambda path=path: hoofprint.get(path).status_code == 503, ignoring=httpx.TransportError
        )
    seed(hoofprint.db_path, [finish("1")])
    assert listed(hoofprint.get("/console").text)
    assert "Warning" not in hoofprint.log


def test_a_view_that_is_added_or_dropped_shows_at_once(start_console):
    hoofprint = start_console()
    seed(hoofprint.db_path, [finish("1")])
    for columns in ("id", "id, queue"):
        assert hoofprint.get("/history/mine.json").status_code == 404
        with closing(sqlite3.connect(hoofprint.db_path)) as db:
            db.execute(f"create view mine as select {columns} from jobs")
            assert hoofprint.json("/history/mine.json")["columns"] == columns.split(", ")
            db.execute("drop view mine")


def test_the_same_id_in_another_queue_is_no_other_finish(start_console):
    hoofprint = start_console()
    queues = ("emails", "orders", "emails")
    seed(hoofprint.db_path, [finish("7", START + n, queue=name) for n, name in enumerate(queues)])
    first, elsewhere, again = keys(hoofprint, "true", "seq")
    for record, others in ((first, {again}), (elsewhere, set()), (again, {first})):
        linked = re.findall(r'href="/job\?record=(\d+)"', hoofprint.get("/job", record=record).text)
        assert set(map(int, linked)) == others


def test_a_damaged_file_is_a_503_on_every_page(start_console):
    hoofprint = start_console()
    seed(hoofprint.db_path, [finish("1")])
    with closing(sqlite3.connect(hoofprint.db_path)) as db:
        db.execute("drop table jobs")
    for path in ("/", "/errors", "/names", "/job?record=1", "/flow?trace_id=1", "/console.csv"):
        reply = hoofprint.get(path)
        assert (reply.status_code, "cannot be read" in reply.text) == (503, True), path


def test_a_search_that_runs_out_of_time_does_not_blame_sql(start_console, monkeypatch):
    limited = Connection.limited
    monkeypatch.setattr(Connection, "limited", lambda self, ms: limited(self, min(ms, 200)))
    hoofprint = start_console()
    seed(hoofprint.db_path, [finish("1")])
    with closing(sqlite3.connect(hoofprint.db_path)) as db:
        db.executescript("""
            alter table jobs rename to stored;
            create view jobs as select * from stored where (
              with recursive endless (n) as (select 1 union all select n + 1 from endless)
              select count(*) from endless
            )
        """)
    reply = hoofprint.get("/history/jobs.json", source="none")
    assert (reply.status_code, "Narrow its time range" in reply.text) == (503, True)


def test_odd_flows_are_drawn(console):
    assert len(listed(console.get("/flow?trace_id=circle").text)) == 2
    assert "2 flows share the trace id" in words(console.get("/flow?trace_id=shared"))
    [other] = keys(console, "id = 'other'")
    assert listed(console.get("/flow", trace_id="shared", record=other).text) == [other]


@pytest.mark.parametrize(
    ("url", "status", "message"),
    [
        ("/console?since_ms=soon", 400, "since_ms takes"),
        ("/console?state=done", 400, "state takes"),
        ("/console?colour=red", 400, "is no filter"),
        ("/console?id__in=[1", 400, "malformed"),
        ("/console?id__in=[1,[2]]", 400, "malformed"),
        ("/console.csv?id__in=[1", 400, "malformed"),
        (f"/console?stalls__gt={10**30}", 400, "too large"),
        ("/console?_next=x", 400, "_next takes"),
        ("/console?_facet=colour", 400, "_facet takes"),
        ("/history/jobs.json?colour=red", 400, "is no filter"),
        ("/history/jobs.json?id__in=[1", 400, "malformed"),
        ("/history/jobs.json?_where=1", 400, "does not take _where"),
        ("/history/jobs.csv?state=done", 400, "state takes"),
        ("/console?_size=0", 400, "_size takes"),
        ("/console?_where=1", 400, "does not take _where"),
        ("/console?_sort=name", 400, "_sort takes"),
        ("/console?_sort=seq&_sort_desc=seq", 400, "one order"),
        ("/console.csv?errored=perhaps", 400, "errored takes"),
        ("/?until_ms=-1", 400, "until_ms takes"),
        ("/errors?new_since_ms=deploy", 400, "new_since_ms takes"),
        ("/errors?sort=luck", 400, "sort takes"),
        ("/errors?q=VAT", 400, "is no filter here. Use contains"),
        ("/names?since=1h", 400, "is no filter here. Use contains"),
        ("/names?page=0", 400, "page takes"),
        ("/job", 400, "Name a job"),
        ("/job?record=x", 400, "record takes"),
        ("/job?record=1", 404, "Nothing of this job"),
        ("/job?queue=orders&id=none", 404, "Look in Redis"),
        ("/flow", 400, "Name a flow"),
        ("/flow?trace_id=none", 404, "No job of this flow"),
        ("/queues?_wait=1", 503, "Redis cannot be read"),
    ],
)
def test_a_request_that_cannot_be_answered_is_told_why(console, url, status, message):
    reply = console.get(url)
    assert reply.status_code == status
    assert message in reply.text


@pytest.mark.parametrize(
    ("path", "nothing"),
    [
        ("/", "No job finished in this range"),
        ("/console", "No finished job matches"),
        ("/errors", "No errors in this range"),
        ("/names", "No such job finished in this range"),
    ],
)
def test_a_range_that_can_hold_nothing_is_empty_or_refused(console, path, nothing):
    assert nothing not in words(console.get(path, since_ms=START))
    assert nothing in words(console.get(path, until_ms=0))
    backwards = words(console.get(path, since_ms=START + HOUR, until_ms=START))
    assert nothing in backwards
    assert "This range ends before it starts" in backwards
    too_late = console.get(path, since_ms=2**53)
    assert (too_late.status_code, "since_ms takes a time" in too_late.text) == (400, True)


@pytest.mark.parametrize(
    ("path", "said"), [("/console", "No finished job matches"), ("/-/search", "No job matches")]
)
def test_search_syntax_among_words_is_only_text(console, path, said):
    assert said in words(console.get(path, q='"\0(*'))


@pytest.mark.parametrize("path", ["/console", "/errors", "/names", "/attempts"])
def test_a_parameter_that_a_list_would_ignore_is_refused(console, path):
    reply = console.get(f"{path}?self=1")
    assert (reply.status_code, "is no filter" in reply.text) == (400, True)


def test_the_login_page_leads_on_to_the_page_asked_for(start_console, page):
    hoofprint = start_console(CONSOLE_PASSWORD="open sesame", BASE_URL="/hp/")
    seed(hoofprint.db_path)
    page.goto(f"{hoofprint.url}/hp/errors?since_ms=3600000")
    for password, heading in (("wrong", "Log in"), ("open sesame", "Errors")):
        page.get_by_label("Password").fill(password)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text(heading)
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Log in")


def test_a_browser_keeps_a_style_sheet_only_under_its_own_version(console):
    url = re.search(r'href="(/static/base.css[^"]*)"', console.get("/console").text)[1]
    current, other = console.get(url), console.get("/static/base.css", v="1")
    assert current.headers["content-type"] == "text/css" and current.text == other.text
    assert "immutable" in current.headers["cache-control"]
    assert other.headers["cache-control"] == "no-cache"


def test_namesakes_in_other_queues_do_not_hide_that_a_job_finished_again(start_console):
    console = start_console()
    own = [finish("7", START, state="Failed"), finish("7", START + 1)]
    seed(console.db_path, own + [finish("7", START + 2 + n, queue=f"q{n}") for n in range(60)])
    [failure] = keys(console, "state = 'Failed'")
    assert "This id finished again" in console.get("/job", record=failure).text
