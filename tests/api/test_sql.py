"""Ad-hoc SQL: what it offers, and its bounds."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from collector.core.clock import DAY, MINUTE, now_ms
from datasette_plugins.site import read_metadata
from tests.support import Console, wait_for
from tests.support.altered_console import altered_console
from tests.support.history import finish, seed
from tests.support.processes import ROOT
from tests.support.watched import scheduler, seed_watched

HISTORY = read_metadata()["databases"]["history"]
EXAMPLES = [name for name, query in HISTORY["queries"].items() if "operation" not in query]
PUBLIC = {name: table for name, table in HISTORY["tables"].items() if "columns" in table}
COUNTING = "with recursive n(i) as (select 1 union all select i + 1 from n)"
ENDLESS = f"{COUNTING} select count(*) from n"
# A plugin whose SQL function hold(path) returns once that file exists.
HOLD = """
import os, time
from datasette import hookimpl
from datasette.plugins import pm

def hold(path):
    while not os.path.exists(path):
        time.sleep(0.01)

class Plugin:
    __name__ = "hold"

    @hookimpl
    def prepare_connection(self, conn):
        conn.create_function("hold", 1, hold)

pm.register(Plugin())
"""


def sql(api, text, format="json", **parameters):
    return api.get(f"/history.{format}", sql=text, **parameters)


@pytest.fixture(scope="module")
def api(history, tmp_path_factory):
    """A process, for its log, its metrics and its limit of memory."""
    folder = tmp_path_factory.mktemp("sql")
    with altered_console(folder, HOLD, STORE_DB_PATH=history.path) as server:
        yield server


@pytest.fixture(scope="module")
def recent(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recent")
    now = now_ms()
    failed = {"state": "Failed", "last_error": "No stock"}
    records = [
        finish("slow", now, duration_ms=9000, wait_ms=700, data={"text": "lorem " * 50}),
        finish("earlier", now - 300 * MINUTE),
        finish("retried", now, name="retry", attempts=5),
        *(finish(f"f{n}", now, data={"shop": {"id": n // 2}}, **failed) for n in range(3)),
        finish("plain", now),
        finish("unread", now - 200 * MINUTE, payload="missed", data="", **failed),
    ]
    seed(directory / "history.db", records)
    lost = {"status": "overdue", "problem": "job_missing", "last_run_at": now - 40 * DAY}
    lively = scheduler("yearly", last_run_at=now - 300 * DAY)
    seed_watched(directory / "history.db", schedulers=[lively, scheduler("monthly", **lost)])
    with Console(directory) as api:
        yield api


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_answers_its_question(recent, name):
    first_row = {
        "slowest_jobs": {"id": "slow"},
        "longest_waits": {"max_wait_ms": 700},
        "failures_by_payload_field": {"value": 0, "failures": 2},
        "quiet_schedulers": {"scheduler_id": "monthly", "problem": "job_missing"},
        "failure_rate_by_hour": {"percent_failed": 50},
        "got_slower": {"name": "send", "before_ms": 20},
        "most_retried": {"id": "retried"},
        "workers": {"jobs": 6, "failed": 3},
        "largest_payloads": {"id": "slow"},
        "payloads_with_words": {"id": "slow"},
    }[name]
    rows = recent.json(f"/history/{name}.json", _shape="array", field="shop.id", words="Lor-")
    assert rows[0].items() >= first_row.items()
    assert recent.get(f"/history/{name}").status_code == 200


@pytest.mark.parametrize(("field", "counts"), [("shop.id", {0: 2, 1: 1}), ("", {"shop": 3})])
def test_failures_without_a_payload_are_counted_too(recent, field, counts):
    rows = recent.json("/history/failures_by_payload_field.json", _shape="array", field=field)
    assert {row["value"]: row["failures"] for row in rows} == counts | {"(payload missed)": 1}


def test_only_described_tables_are_listed(api):
    listing = api.json("/history.json")
    tables = [table for table in listing["tables"] if not table["hidden"]]
    assert {item["name"] for item in tables + listing["views"]} == PUBLIC.keys()
    assert {table["count"] for table in listing["tables"]} == {None}


@pytest.mark.parametrize("name", PUBLIC)
def test_public_columns_exist_and_are_in_the_manual(api, name):
    columns = set(sql(api, f"select * from {name} limit 0").json()["columns"])
    private = {"root_queue", "root_id", "stream_id", "finished_on"} if name == "jobs" else set()
    assert columns - private == PUBLIC[name]["columns"].keys()
    manual = (ROOT / "docs/sql.md").read_text()
    assert {name, *columns} - private <= set(re.findall(r"`(\w+)`", manual))
    assert api.get(f"/history/{name}").status_code == 200


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("delete from jobs", "must be a SELECT"),
        ("with n as (select 1) delete from gaps", "readonly"),
        ("select hex(zeroblob(2e8))", "too big"),
        (f"{COUNTING} select zeroblob(200000) from n", "reply is over 8 MiB"),
        ("select " + ",".join(f"hex(zeroblob({900_000 + n}))" for n in range(150)), "memory"),
        ("select newest_matches('[', 1)", "newest_matches() cannot use"),
        ("select newest_matches(json_object('word', 'x'), 1)", "takes q, queue"),
        ("select seq_at('soon')", "seq_at() cannot use"),
        ("select nonsense", "no such column"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_run_says_why(api, text, cause):
    for format in ("json", "csv"):
        reply = sql(api, text, format)
        assert reply.status_code == 400
        assert cause in reply.text


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/history.csv", 400, "needs a query"),
        ("/history/search?_timelimit=1s", 400, "_timelimit takes"),
        ("/history/failures?_sort=name", 400, "Cannot sort table by name"),
        ("/history/failures.json?_next=x", 400, "malformed"),
        ("/history/job_records.csv?id__in=[", 400, "malformed"),
        (f"/history/job_records?seq__gt={10**30}", 400, "too large"),
        ("/-/allow-debug?actor=1", 404, "no page"),
        ("/static/base.css/more", 404, "no page"),
        ("/-/static/" + "a" * 300, 404, "no page"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_mistaken_url_is_told_why_and_logs_no_traceback(api, path, status, cause):
    logged = len(api.log)
    reply = api.get(path)
    assert (reply.status_code, cause in reply.text) == (status, True)
    assert reply.headers["x-content-type-options"] == "nosniff"
    assert "Traceback" not in api.log[logged:]


def test_an_unforeseen_failure_goes_to_the_log_and_not_to_the_page(make_hoofprint, tmp_path):
    seed(tmp_path / "history.db", [finish("damaged", runs='[["ready", 1, 2, "completed"]]')])
    api = make_hoofprint("serve", LOG_FORMAT="json").start()
    reply = api.get("/job", id="damaged")
    assert (reply.status_code, "Its log has the cause" in reply.text) == (500, True)
    assert "TypeError" in json.loads(api.log.splitlines()[-1])["trace"]


@pytest.mark.parametrize("path", ["/-/login", "/-/logout"])
@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "multipart/form-data"])
def test_a_form_that_cannot_be_read_is_a_400(api, kind, path):
    headers = {"content-type": kind, "cookie": "ds_csrftoken=a"}
    assert api.http.post(path, content=b"password=\xff", headers=headers).status_code == 400


def test_a_cut_reply_says_so(api):
    assert sql(api, "select seq from jobs", "csv").headers["hoofprint-truncated"] == "true"
    assert "hoofprint-truncated" not in sql(api, "select 1", "csv").headers


def test_time_that_runs_out_inside_a_function_is_a_time_out(api):
    # The outer query takes too few steps to be checked, so only the search can be interrupted.
    search = "newest_matches(json_object('min_duration_ms', 1 + column1), 10000)"
    reply = sql(api, f"select {search} from (values {'(0),' * 99}(0))", _timelimit=1)
    assert reply.status_code == 400
    assert "took too long" in reply.text


@pytest.mark.parametrize("path", ["/history", "/history.json", "/history.csv"])
def test_a_time_out_names_a_remedy_that_hoofprint_has(api, path):
    reply = api.get(path, sql=ENDLESS, _timelimit=20)
    assert (reply.status_code, "seq_at(" in reply.text) == (400, True)
    assert "sql_time_limit_ms" not in reply.text


def test_the_api_answers_while_ad_hoc_sql_fills_its_pool(api, tmp_path):
    release = tmp_path / "release"
    with ThreadPoolExecutor(12) as pool:
        heavy = [pool.submit(sql, api, "select hold(:file)", file=release) for _ in range(12)]
        try:
            wait_for(lambda: sum(query.done() for query in heavy) == 8)
            assert api.json("/v1/search", q="creme")
            assert api.get("/console").status_code == 200
            assert sum(query.done() for query in heavy) == 8
        finally:
            release.touch()
        replies = [query.result() for query in heavy]
        assert sorted(reply.status_code for reply in replies) == [200] * 4 + [503] * 8
        assert all("retry-after" in reply.headers for reply in replies if reply.status_code == 503)
        assert api.metric("hoofprint_requests_rejected_total", reason="sql_concurrency") == 8
        assert sql(api, "select 1").status_code == 200


def test_a_wide_result_is_cut_as_a_page_but_not_as_data(api):
    wide = f"{COUNTING} select {','.join('i' * 100)} from n limit 400"
    page = api.get("/history", sql=wide)
    assert page.text.count("<td ") == 30_000
    assert "more than 300 rows" in page.text
    assert page.headers["hoofprint-truncated"] == "true"
    assert len(sql(api, wide).json()["rows"]) == 400


def test_a_setting_turns_sql_off(serve):
    api = serve(CONSOLE_SQL_ENABLED="false")
    assert sql(api, "select 1").status_code == 403
    assert api.get("/history/failures.json", _where="1").status_code == 403
    assert api.json("/history/search.json", q="creme")["rows"]
