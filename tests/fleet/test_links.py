"""A link leads to what it names, and a number agrees with its list, in a file and in a fleet."""

import csv
import json
import re
import sqlite3
from contextlib import closing, nullcontext
from pathlib import Path

import pytest
from playwright.sync_api import expect

from collector.core.clock import DAY, HOUR, MINUTE, now_ms
from tests.fleet.at_rest import at_rest
from tests.support import Hoofprint, assistant
from tests.support.clickhouse import Fleet
from tests.support.history import attempt, finish, seed, unfinished

NOW = now_ms()
AT = NOW - 20 * MINUTE
RANGE = f"since_ms={NOW - HOUR}"
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
NEW_ERRORS = ("Disk", "Card", "Mailbox", "Printer", "Ledger")


def failure(id, at, error="Timed out", **fields):
    return finish(id, at, state="Failed", last_error=error, worker="pod-a", **fields)


def _seed(path):
    below = {"trace_id": "top", "root_queue": "orders", "root_id": "top", "execution_depth": 1}
    below |= {"parent_queue": "orders", "parent_id": "top", "created_at": AT - 500}
    finishes = [
        failure("known", NOW - 3 * HOUR),
        finish("healed", AT, attempts=2, last_error="Timed out", name="remind", worker="pod-b"),
        *(failure(f"new{n}", AT + n, f"{what} is full") for n, what in enumerate(NEW_ERRORS)),
        failure("invoice", AT, data={"customer": "ann"}),
        finish("invoice", AT + 2000, data={"customer": "bob"}),
        finish("export", AT, queue="orders", data={"customer": "cy"}),
        finish("report", AT, queue="orders", unknown_runs=2),
        failure("twice", AT, **below),
        failure("twice", AT + 1000, attempts=2, **below),
        finish("top", AT + 3000, queue="orders", created_at=AT - 500),
        # An unrelated job, which shares the flow's trace id because it has the same id.
        failure("top", AT + 10),
    ]
    retrying = unfinished("again", "retrying", AT, attempts=1, last_error="Timed out")
    retrying.otel_trace_id = TRACE
    others = [
        retrying,
        unfinished("large", since=AT, queue="orders", payload="cut", data={"_hoofprint": "cut"}),
        unfinished("unseen", "removed", AT, queue="orders", payload="missed"),
    ]
    for kept, ids in (("export", ["second"]), ("report", ["third", "fourth"])):
        dropped = {"kept_id": kept, "count": len(ids), "dropped_ids": json.dumps(ids)}
        dropped |= {"queue": "orders", "payload": "missed", "deduplication_id": f"one-{kept}"}
        others.append(unfinished(ids[0], "deduplicated", AT - 10, **dropped))
    attempts = [
        attempt(job, job.attempts, job.finished_at, job.last_error, worker=job.worker)
        for job in finishes
        if job.last_error
    ]
    expired = finish("invoice", AT - MINUTE)
    attempts += [attempt(retrying, 1, AT), attempt(expired, 1, AT - MINUTE, "Its job has expired")]
    attempts += [attempt(retrying, 2, AT + 1, "Socket closed")]
    seed(path, finishes, recorded_since=NOW - DAY, unfinished=others, attempts=attempts)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("replace into meta values ('reading_at', ?)", (NOW + HOUR,))


@pytest.fixture(scope="module", params=["file", "fleet"])
def console(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("links")
    _seed(folder / "history.db")
    command, resting = ["serve"], nullcontext()
    settings = {"RATE_LIMIT_PER_SECOND": 0, "CONSOLE_TRACE_URL": "https://traces.test/{trace_id}"}
    if request.param == "fleet":
        fleet = Fleet(request.getfixturevalue("engine"))
        request.addfinalizer(fleet.drop)
        fleet.ship(folder / "history.db", "eu")
        fleet.store.execute(  # So that it is not silent, however long the tests take.
            f"insert into claims select * replace (version + 1 as version, {NOW + HOUR} as"
            " last_seen) from latest_claims"
        )
        command, resting = ["serve", "--fleet"], at_rest(fleet)
        settings["CLICKHOUSE_URL"] = fleet.reader_url
    with resting, Hoofprint(folder, *command, **settings) as server:
        server.search_flags = command[1:]
        yield server


def test_every_counted_link_leads_to_as_many_rows(console, page):
    page.goto(f"{console.url}/schedulers")
    starts = [f"{path}?{RANGE}" for path in ("/", "/console", "/errors", "/names", "/attempts")]
    starts += ["/flow?trace_id=top&queue=orders", "/job?queue=orders&id=export"]
    [known] = console.json("/v1/errors", name="remind")
    starts += [f"/error?{RANGE}&error_group={known['error_group']}", f"/?{RANGE}&queue=orders"]

    found = page.evaluate(Path(__file__).with_name("counted_links.js").read_text(), starts)

    assert [link for link in found["links"] if link["promised"] != link["listed"]] == []
    assert {link["page"] for link in found["links"]} >= set(starts) - {f"/attempts?{RANGE}"}
    assert {"/incidents", "/schedulers", "/console/suspects"} <= set(found["paths"])


@pytest.mark.parametrize("recovered", ["state=Completed&errored=true", "query=is:recovered"])
def test_the_recovered_list_counts_the_jobs_that_it_may_lack(console, page, recovered):
    page.goto(f"{console.url}/console?{recovered}&queue=emails")
    expect(page.get_by_text("uncertain job")).to_have_count(0)
    page.goto(f"{console.url}/console?{recovered}")
    page.get_by_role("link", name="1 uncertain job").click()

    expect(page.get_by_role("region", name="Results")).to_contain_text("Uncertain")
    page.locator("a[data-row]").click()
    expect(page.get_by_role("region", name="Details")).to_contain_text("2 runs that may or may not")
    [row] = console.json("/v1/search", query="is:uncertain")
    assert (row["id"], row["unknown_runs"]) == ("report", 2)
    for route in ("/v1/attempts", "/v1/unfinished"):
        assert console.json(route, query="is:uncertain") == []
    with assistant.connect(console.url) as client:
        [row] = client.data("search", query="is:uncertain")["finished"]
    assert row["unknown_runs"] == 2


def test_an_attempt_opens_its_own_job_though_the_id_was_reused(console, page):
    page.goto(f"{console.url}/attempts?id=invoice")
    own, expired = (row.get_attribute("href") for row in page.locator("a[data-row]").all())

    page.goto(console.url + own)
    expect(page.get_by_role("region", name="Payload")).to_contain_text("ann")
    assert console.get(expired).status_code == 404
    as_in_grafana = [
        console.get("/job", queue="emails", id="invoice", attempt=row["key"])
        for row in console.json("/v1/attempts", id="invoice")
    ]
    assert "&quot;ann&quot;" in as_in_grafana[0].text
    assert as_in_grafana[1].status_code == 404
    with assistant.connect(console.url) as client:
        [row, _] = client.data("search", query="id:invoice", among="attempts")["attempts"]
    assert "&quot;ann&quot;" in console.get(row["url"].removeprefix(console.url)).text


@pytest.mark.parametrize(("at", "customer"), [(AT, "ann"), (AT + 1980, "bob")], ids=["ann", "bob"])
def test_a_time_picks_the_job_that_had_the_id_then(console, at, customer):
    assert (
        f"&quot;{customer}&quot;" in console.get("/job", queue="emails", id="invoice", at=at).text
    )


def test_a_dropped_duplicate_shows_beside_the_job_that_stayed(console, page):
    page.goto(f"{console.url}/console?query=data.customer:cy")
    page.get_by_role("link", name="1 duplicate dropped").click()
    expect(page.get_by_role("region", name="Dropped jobs").locator("p")).to_have_text("second")
    page.get_by_role("link", name="job export").click()
    page.get_by_role("link", name="1 later job").click()
    expect(page.get_by_role("region", name="Dropped jobs").locator("p")).to_have_text("second")


def test_a_job_that_failed_again_is_still_failed_once(console):
    asked = {"query": "is:unresolved", "trace_id": "top"}
    rows = [(row["id"], row["attempts"]) for row in console.json("/v1/search", **asked)]
    assert rows == [("twice", 2), ("top", 1)]
    assert len(list(csv.DictReader(console.get("/console.csv", **asked).iter_lines()))) == 2
    assert len(console.json("/v1/search", query="is:unresolved id:invoice")) == 1
    assert len(console.json("/v1/attempts", query="is:unresolved id:twice")) == 2


def test_a_retrying_job_leads_to_its_trace(console):
    assert f"https://traces.test/{TRACE}" in console.get("/job", queue="emails", id="again").text


def test_a_value_of_a_job_narrows_the_list_that_led_to_it(console, page):
    page.goto(f"{console.url}/console?queue=emails&state=Failed&{RANGE}&query=ann")
    page.locator("a[data-row]").click()
    page.get_by_role("link", name='"ann"').click()
    page.get_by_role("link", name="Only jobs with this value").click()
    expect(page).to_have_url(re.compile(f"queue=emails&state=Failed&{RANGE}&query=ann.*customer"))


def test_every_interface_says_what_an_empty_search_could_not_see(console):
    with assistant.connect(console.url) as client:
        notes = client.notes("search", query="nobody")
    for said in (
        notes,
        console.get("/console", query="nobody").text,
        console.get("/v1/search", q="nobody").headers["hoofprint-note"],
        console.call("search", "nobody", *console.search_flags).stderr,
    ):
        assert "No payload is stored for 1 unfinished job" in said
        assert "The payload of 1 unfinished job was cut" in said
        assert "3 jobs were dropped by deduplication" in said
        assert "is otherwise complete up to" in said


def test_an_empty_search_that_lacks_nothing_says_so_in_one_line(console, page):
    page.goto(f"{console.url}/console?query=nobody&queue=emails")
    expect(page.get_by_role("region", name="What this range lacks").locator("li")).to_have_text(
        [re.compile("holds 12 finished jobs and 1 unfinished job.* and is complete up to")]
    )
    note = console.get("/v1/search", q="again").headers["hoofprint-note"]
    assert note.startswith("An unfinished job matches")
