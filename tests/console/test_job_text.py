"""Script and formula text in a job stays text on every page and in every CSV."""

import csv
import io
import json
import re
from urllib.parse import urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.core.clock import now_ms
from collector.model.record import Gap
from datasette_plugins.console.parts.json_tree import json_tree
from datasette_plugins.console.search.snippets import Matcher, readable
from datasette_plugins.console.stock.csv_escape import escape_formulas
from tests.support import BullMQ, Console, Hoofprint, RedisServer, wait_for
from tests.support.history import attempt, finish, seed, unfinished

TEXT = (
    "=1+1\"'></title></textarea></script><img src=x onerror=alert(1) class=ran>{{7*7}}" + "w" * 80
)
ELSEWHERE = f"{TEXT}2"


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    now = now_ms()
    stray = finish("stray", queue=TEXT, trace_id=TEXT, scheduler_id=TEXT)
    texts = dict.fromkeys(("name", "worker", "last_error", "trace_id"), TEXT) | {"queue": ELSEWHERE}
    kept = {"logs": json.dumps([TEXT]), "progress": json.dumps(TEXT), "data": TEXT, "attempts": 1}
    dropped = {"kept_id": TEXT, "deduplication_id": TEXT, "dropped_ids": json.dumps([ELSEWHERE])}
    jobs = [
        unfinished(TEXT, "active", **texts, **kept),
        unfinished(ELSEWHERE, "deduplicated", **texts, **dropped),
    ]
    attempts = [attempt(jobs[0], 1, now, TEXT, worker=TEXT, stack=TEXT)]
    gaps = [Gap(TEXT, now - 9, now, "trimmed", None)]
    seed(folder / "history.db", [stray], gaps, unfinished=jobs, attempts=attempts)
    with (
        RedisServer(folder) as redis,
        BullMQ(redis) as bullmq,
        Hoofprint(folder, "collect", REDIS_URL=redis.url),
        Console(folder, REDIS_URL=redis.url, CONSOLE_JOB_URL="https://b.test/{id}") as hoofprint,
    ):
        job = {"name": TEXT, "queueName": TEXT, "data": {TEXT: [TEXT], "result": TEXT}}
        children = [job, job | {"data": {"fail": TEXT}, "opts": {"failParentOnFailure": True}}]
        bullmq.work(TEXT, name=TEXT)
        bullmq.add_flow(job | {"opts": {"jobId": TEXT}, "children": children})
        wait_for(lambda: hoofprint.count() == 4)
        wait_for(lambda: "onerror" in hoofprint.get("/queues").text)
        yield hoofprint


def pages(hoofprint):
    def url(path, **parameters):
        return f"{path}?{urlencode(parameters)}"

    records = [row["seq"] for row in hoofprint.rows("select seq from jobs")]
    return [
        *("/", "/console", "/errors", "/names", "/queues", "/history/job_records"),
        *(url("/job", record=record) for record in records),
        *(url(path, q=TEXT) for path in ("/console", "/-/search")),
        url("/console", q=f"absent {TEXT}", queue=TEXT, name=TEXT),
        url("/console", since_ms=TEXT),
        url("/console", q='queue:"<img src=x class=ran>"'),
        *(url(path, contains=TEXT) for path in ("/names", "/errors")),
        *("/attempts", "/console?status=All"),
        *(url("/job", queue=ELSEWHERE, id=id) for id in (TEXT, ELSEWHERE)),
        url("/flow", trace_id=TEXT, queue=ELSEWHERE),
        url("/flow", trace_id=TEXT),
        url("/flow", trace_id=TEXT, record=records[-1]),
        *(url("/queue/jobs", queue=TEXT, state=state) for state in ("completed", "failed")),
        *(url("/job/live", queue=TEXT, id=id) for id in (TEXT, f"no{TEXT}")),
        url("/history", sql="select * from job_records"),
        url("/history/job", id=TEXT),
        f"/history/jobs/{records[-1]}",
    ]


def test_no_page_runs_job_text_or_outgrows_a_phone(hostile, page):
    page.set_viewport_size({"width": 375, "height": 700})
    for url in pages(hostile):
        assert page.goto(hostile.url + url).status < 500, url
        found = page.evaluate(
            """() => ({
              shown: document.body.textContent.includes("<img src=x"),
              ran: document.querySelectorAll(".ran").length,
              overflow: document.documentElement.scrollWidth - innerWidth,
            })"""
        )
        assert found == {"shown": True, "ran": 0, "overflow": 0}, url


@pytest.mark.parametrize(
    "url",
    [
        "/console.csv",
        "/history/jobs.csv",
        "/history/jobs.csv?_dl=1",
        "/history/job_records.csv",
        "/history/job_names.csv",
        "/history.csv?sql=select name as '@name' from jobs",
    ],
)
def test_no_csv_holds_a_formula(hostile, url):
    cells = [cell for row in csv.reader(io.StringIO(hostile.get(url).text)) for cell in row]
    assert f"'{TEXT}" in cells
    assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.lists(st.text('=+-@\t\r\n ,;"aé'), min_size=2, max_size=3), max_size=3))
def test_defusing_adds_an_apostrophe_and_nothing_else(rows):
    def expected(cell):
        is_formula = cell.lstrip().startswith(tuple("=+-@")) or cell.startswith(tuple("\t\r\n"))
        return "'" * is_formula + cell

    written = io.StringIO()
    csv.writer(written).writerows(rows)
    defused = io.StringIO(escape_formulas(written.getvalue().encode()).decode(), newline="")
    assert list(csv.reader(defused)) == [list(map(expected, row)) for row in rows]


def test_negative_numbers_stay_numbers():
    assert escape_formulas(b"-1,-2.5e-07,-1+1\r\n") == b'-1,-2.5e-07,"\'-1+1"\r\n'


@pytest.mark.parametrize(
    ("query", "data", "excerpt"),
    [
        ("creme", r'{"a":"Cr\u00e8me <b>"}', "a: <mark>Crème</mark> &lt;b&gt;"),
        ("brea", r'{"a":"line\nbreak"}', "a: line <mark>brea</mark>k"),
        ("東京", '{"a":"ßは東京都"}', "a: ßは<mark>東京</mark>都"),
        ("ann@x.io an", '["Joann","ann@x.io"]', "[Joann, <mark>ann@x.io</mark>]"),
        ("needle", f'"{"hay " * 2000}needle"', "…hay hay hay <mark>needle</mark>"),
        ("eedle", f'"{"n" * 2000}eedle"', None),
    ],
)
def test_a_match_is_marked_where_the_index_found_it(query, data, excerpt):
    assert Matcher(query).excerpt(readable(data)) == excerpt


@pytest.mark.parametrize(
    ("stored", "keys"),
    [
        ('{"_hoofprint":"cut","_hoofprint_bytes":900,"bytes":3}', ["bytes"]),
        ('{"_hoofprint":"cut","bytes":900,"head":"{"}', ["head"]),  # As 0.2.0 stored it.
    ],
)
def test_a_cut_payload_shows_no_field_of_its_mark(stored, keys):
    shown = json_tree(stored)
    assert "Cut from 900 bytes" in shown
    assert re.findall("<b>(.*?)</b>", shown) == keys


def test_json_is_shown_as_it_was_written():
    shown = json_tree(r'{"big":12345678901234567890123,"exact":1.10,"half":"\ud800"}')
    for text in ("12345678901234567890123", "1.10", r"\ud800"):
        assert text in shown
    assert "leaf" in json_tree("[" * 200 + '"leaf"' + "]" * 200)
