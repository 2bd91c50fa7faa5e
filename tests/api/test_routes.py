"""What /v1 replies, for parameters as people type them."""

import json
from collections import Counter
from urllib.parse import quote

import pytest

from collector.core.clock import HOUR, now_ms
from tests.support.history import finish, seed

LISTS = ("search", "stats/job-names", "stats/durations", "errors", "queues", "gaps")
ODD = ("\0", "-1", "1e400", "9" * 30, str(10**15), "0", "NaN", '"', "[", "[1]", "{,}", "%", "²")


def ids(api, **parameters):
    return [row["id"] for row in api.json("/v1/search", **{"limit": 1000} | parameters)]


def all_pages(api, path, **parameters):
    reply = api.get(path, **parameters)
    rows = reply.json()
    while "next" in reply.links:
        reply = api.get(reply.links["next"]["url"])
        rows += reply.json()
    return rows


@pytest.mark.parametrize(
    "words", ["creme BRULEE", "https://shop.test/p?id=9", "break", "dess", '"crème brûlée"']
)
def test_search_finds_what_a_person_would_paste(api, words):
    assert ids(api, q=words) == ["twice"]


@pytest.mark.parametrize(
    ("parameters", "keeps"),
    [
        ({"queue": "a,b"}, lambda job: job.queue == "a,b"),
        ({"queue": ["a,b", "bare"]}, lambda job: job.queue in ("a,b", "bare")),
        ({"queue": '["a,b","bare"]'}, lambda job: job.queue in ("a,b", "bare")),
        ({"queue": "{parts,bare}"}, lambda job: job.queue in ("parts", "bare")),
        ({"queue": "All", "name": "{odd} name"}, lambda job: job.name == "{odd} name"),
        ({"name": ".*", "state": " failed ", "q": ""}, lambda job: job.state == "Failed"),
        (
            {"errored": "Yes", "state": "COMPLETED"},
            lambda job: job.attempts > 1 and job.state == "Completed",
        ),
        ({"min_duration_ms": "1e3"}, lambda job: (job.duration_ms or 0) >= 1000),
        ({"trace_id": "small"}, lambda job: job.trace_id == "small"),
    ],
)
def test_search_filters(api, history, parameters, keeps):
    newest_first = sorted(history.records, key=lambda job: job.finished_at)[::-1]
    expected = [job.id for job in newest_first if keeps(job)]
    assert expected
    assert ids(api, **parameters) == expected


def test_since_is_inclusive_and_until_exclusive(api, history):
    found = api.json("/v1/search", since_ms=history.start + 10, until_ms=history.start + 30)
    assert [row["finished_at"] - history.start for row in found] == [20, 10]


def test_search_needs_a_filter(api):
    reply = api.get("/v1/search", q=" ", queue="All", limit=5)
    assert reply.status_code == 400
    assert "at least one filter" in reply.json()["error"]


def test_search_limit_has_a_default_and_a_maximum(api):
    sizes = [len(ids(api, since_ms=1, limit=limit)) for limit in ("", 0, 7, 5000)]
    assert sizes == [100, 100, 7, 1000]


@pytest.mark.parametrize("route", LISTS)
def test_pages_add_up_to_the_whole(api, route):
    filters = {
        "queue": ["emails", "orders"],
        "state": "" if route in ("queues", "gaps") else "Failed",
    }
    whole = api.get(f"/v1/{route}", limit=1000, **filters)
    assert "next" not in whole.links
    assert len(whole.json()) > 1
    limit = len(whole.json()) // 3 or 1
    assert all_pages(api, f"/v1/{route}", limit=limit, **filters) == whole.json()


def test_a_full_last_page_announces_no_other(api):
    assert "next" not in api.get("/v1/search", trace_id="small", limit=4).links


def test_the_next_page_pins_a_relative_time(api):
    before = now_ms()
    link = api.get("/v1/search", since_ms=5 * HOUR, limit=1).links["next"]["url"]
    pinned = int(api.http.build_request("GET", link).url.params["since_ms"])
    assert before <= pinned + 5 * HOUR <= now_ms()


def test_a_job_is_its_latest_finish(api, history):
    job = api.json("/v1/jobs/twice")
    assert json.loads(job["data"])["dessert"] == "Crème brûlée"
    assert (job["result"], job["stacktrace"]) == ('{"sent":true}', ["Error: first"])
    assert job["runs"][0] == {
        "ready_at": None,
        "started_at": history.start,
        "ended_at": history.start + 5,
        "outcome": "failed",
        "worker": "",
        "error": "",
    }
    assert (job["runs"][1]["worker"], job["logs"], job["progress"]) == ("mailer-1", [], "")
    latest, in_orders, first = api.json("/v1/search", trace_id="twice")
    assert job.items() >= latest.items()
    assert job["other_finishes"] == [first, in_orders]
    assert api.json("/v1/jobs/twice", queue="orders")["record"] == in_orders["record"]
    assert api.json("/v1/jobs/twice", record=first["record"])["state"] == "Failed"


def test_a_job_id_may_hold_anything(api):
    id = "a/b c%2F?é#.json"
    assert api.json(f"/v1/jobs/{quote(id, safe='')}")["id"] == id


@pytest.mark.parametrize("path", ["jobs/none", "jobs/twice?queue=x", "jobs/twice?record=1", "x"])
def test_what_does_not_exist_is_a_404_in_json(api, path):
    reply = api.get(f"/v1/{path}")
    assert (reply.status_code, list(reply.json())) == (404, ["error"])


def test_the_api_only_reads(api):
    assert api.http.delete("/v1/jobs/twice").status_code == 405


def test_a_flow_lists_parents_first(api):
    root, *children = api.json("/v1/flows/small")
    assert (root["id"], root["parent"]) == ("small", None)
    assert api.json("/v1/jobs/small-0")["root"] == {"queue": root["queue"], "id": "small"}
    assert [child["parent"] for child in children] == [{"queue": "orders", "id": "small"}] * 3
    assert api.json("/v1/flows/none") == []


def test_unrelated_flows_with_one_id_are_a_choice(api):
    reply = api.get("/v1/flows/7")
    assert reply.status_code == 409
    choices = reply.json()["choices"]
    assert [(choice["queue"], choice["count"]) for choice in choices] == [
        ("emails", 2),
        ("orders", 3),
    ]
    for choice in choices:
        flow = api.json("/v1/flows/7", queue=choice["queue"], root_id=choice["root_id"])
        assert (flow[0]["queue"], len(flow)) == (choice["queue"], choice["count"])


def test_large_replies_are_paged_and_whole(serve, history, tmp_path):
    path = tmp_path / "large.db"
    wordy = [finish(f"w{n}", queue="wordy", last_error="." * 250_000) for n in range(40)]
    seed(path, history.make_flow("orders", "big", 10_000, history.start) + wordy)
    api = serve(STORE_DB_PATH=path)
    flow = all_pages(api, "/v1/flows/big", limit=4000)
    assert (flow[0]["id"], len({row["record"] for row in flow})) == ("big", 10_001)
    assert len(api.json("/v1/search", queue="wordy")) < 40
    assert len(all_pages(api, "/v1/search", queue="wordy")) == 40
    assert len(api.json("/history/flow.json", trace_id="big", limit=20_000)["rows"]) == 10_001


def test_queues(api, history):
    queues = {row["queue"]: row for row in api.json("/v1/queues")}
    counts = Counter(job.queue for job in history.records)
    assert {name: row["rows"] for name, row in queues.items()} == counts
    assert queues["bare"] == {
        "queue": "bare",
        "recorded_since": history.start,
        "rows": 2,
        "newest_finished_at": history.start + 60,
        "payload_share": 0.5,
        "unfinished_problem": None,
    }


def test_gaps_that_overlap_the_range(api, history):
    def lost(**parameters):
        return [gap["events_lost"] for gap in api.json("/v1/gaps", **parameters)]

    assert lost() == [None, 12]
    assert lost(queue="emails") == [12]
    assert lost(since_ms=history.start + 1000, until_ms=history.start + HOUR) == [12]
    assert lost(since_ms=history.start + 1001, until_ms=history.start + HOUR + 1) == [None]


@pytest.mark.parametrize(
    ("path", "name", "value"),
    [
        ("search?q=x", "state", "done"),
        ("search?q=x", "limit", "ten"),
        ("search?q=x", "limit", ["1", "2"]),
        ("search?q=x", "errored", "maybe"),
        ("search?q=x", "before", "x"),
        ("jobs/none?", "record", "x"),
        ("stats/job-names?since_ms=5&until_ms=5", "state", "done"),
        ("stats/timeseries?", "step_ms", "5m"),
        ("stats/durations?", "since_ms", "2026-01-01"),
        ("errors?queue=none", "new_since_ms", "-5"),
        ("gaps?", "until_ms", "now"),
    ],
)
def test_a_malformed_parameter_is_a_400_that_names_it(api, path, name, value):
    reply = api.http.get(api.http.base_url.join(f"/v1/{path}").copy_merge_params({name: value}))
    assert reply.status_code == 400
    assert reply.json()["error"].startswith(f"{name} ")


@pytest.mark.parametrize(
    ("url", "remedy"),
    [
        ("search?q=x&status=failed", "Did you mean state?"),
        ("search?q=x&since=1h", "Did you mean since_ms?"),
        ("search?q=x&to=5", "Did you mean until_ms?"),
        ("search?q=x&queue[]=emails", "Did you mean queue?"),
        ("search?traceId=7", "Did you mean trace_id?"),
        ("search?search=x", "Did you mean q?"),
        ("stats/timeseries?step=60000", "Did you mean step_ms?"),
        ("search?q=x&offset=100", "Link header"),
        ("errors?page=2", "Link header"),
    ],
)
def test_a_nearly_right_parameter_is_not_ignored(api, url, remedy):
    reply = api.get(f"/v1/{url}")
    assert (reply.status_code, remedy in reply.json()["error"]) == (400, True)


def test_cache_busters_and_empty_filters_are_ignored(api):
    extra = {"_": 1, "t": 2, "nocache": 3, "state": "All", "name": ".*", "since_ms": ""}
    assert api.json("/v1/queues", **extra) == api.json("/v1/queues")


def test_since_ms_in_epoch_seconds_is_refused_and_an_age_in_days_is_not(api):
    seconds = now_ms() // 1000 | 1
    assert f"give {seconds}000" in api.get("/v1/search", since_ms=seconds).json()["error"]
    assert api.json("/v1/search", since_ms=21 * 86_400_000)


def test_a_search_can_give_the_slowest_first(api):
    sql = "select cast(seq as text) from jobs order by duration_ms desc, seq desc limit 5"
    reply = api.get("/v1/search", sort="slowest", limit=5)
    assert [[row["record"]] for row in reply.json()] == api.json("/history.json", sql=sql)["rows"]
    assert not reply.links
    assert api.get("/v1/search", sort="slowest", before=1).status_code == 400


def test_odd_parameters_never_fail_the_server(api):
    for template, operations in api.json("/v1/openapi.json")["paths"].items():
        if "get" not in operations:
            continue
        path = template.format(id="twice", trace_id="small", incident_id=1)
        others = {"state": "Failed"} if path == "/v1/search" else {}
        for parameter in operations["get"]["parameters"]:
            name = parameter.get("name") or parameter["$ref"].rpartition("/")[2]
            for value in ODD:
                reply = api.get(path, **{"limit": 2, **others, name: value})
                assert reply.status_code in (200, 400, 404), (reply.url, reply.text)
                assert "cannot use" not in reply.text, reply.url
    for path in ("jobs/%00", "jobs/%ff", "flows/%00", "flows/%20", "search?q=%ed%a0%80&%=%"):
        assert api.get(f"/v1/{path}").status_code in (200, 404), path


def test_unfinished_jobs_are_paged_and_no_time_range_hides_an_open_one(api):
    first = api.get("/v1/unfinished", status="waiting", since_ms=60_000, limit=2)
    rest = api.http.get(first.links["next"]["url"]).json()
    assert [row["id"] for row in first.json() + rest] == ["u2", "u1", "u0"]


@pytest.mark.parametrize(
    ("path", "remedy"),
    [
        ("/v1/unfinished?state=active", "Did you mean status?"),
        ("/v1/unfinished?status=failed", "Did you mean state=failed?"),
        ("/v1/unfinished?status=stuck", "status takes waiting"),
    ],
)
def test_a_status_is_not_taken_for_a_state(api, path, remedy):
    reply = api.http.get(path)
    assert (reply.status_code, remedy in reply.json()["error"]) == (400, True)


def test_the_key_of_an_attempt_links_to_its_job(api):
    page = api.get("/history/failed_attempts").text
    assert "/job?queue=orders&amp;id=twice" in page
    assert "/job?record=" not in page
