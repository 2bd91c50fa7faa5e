"""/incident, and the overview's ranking of incidents, on a seeded history."""

import json

import pytest
from playwright.sync_api import expect

from collector.core.clock import HOUR, MINUTE, now_ms
from collector.core.values import INCIDENT_KINDS
from collector.grouping.groups import group_of
from tests.support import Console
from tests.support.history import finish, seed, unfinished
from tests.support.watched import incident, seed_watched

NOW = now_ms()
START = (NOW - 3 * HOUR) // HOUR * HOUR
ERROR = "Card <b>*declined*</b> as it is"
GROUP = group_of(ERROR, "").id
CAUSE = {
    **{"field": "data.tenant", "value": "acme", "relation": "equals", "term": "data.tenant:acme"},
    **{"selected": 4, "selected_total": 5, "others": 0, "others_total": 40, "p_value": 0.001},
    **{"summary": "data.tenant = acme: 80% of failures, 0% of the rest", "payloads_missed": 0},
}
SPIKE, RELAPSE, BACKLOG = 1, 2, 3


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    path = tmp_path_factory.mktemp("incident") / "history.db"
    failed = {"queue": "billing", "state": "Failed", "last_error": ERROR}
    jobs = [
        finish(f"f{n}", START + n * MINUTE, data={"tenant": "acme" if n else "bolt"}, **failed)
        for n in range(5)
    ]
    jobs.append(finish("later", NOW - MINUTE, **failed))
    seed(path, jobs, unfinished=[unfinished("held", "waiting", NOW - HOUR)])
    spike = {"wording": f"513 jobs have failed on ⟦{ERROR}⟧", "jobs": 513, "subject": ERROR}
    spike |= {"error_group": GROUP, "selection": json.dumps({"error_group": GROUP})}
    spike |= {"severity": "critical"}
    past = {"last_at": START + 351_000, "peak_at": START + 2 * MINUTE, "cause": json.dumps(CAUSE)}
    waiting = {"selection": '{"status": "waiting"}', "severity": "critical", "jobs": 40}
    rows = [
        incident("failure_spike", START, "billing", START + 8 * MINUTE, **spike, **past),
        incident("failure_spike", NOW - 9 * MINUTE, "billing", follows=SPIKE, **spike),
        incident("backlog", NOW - 8 * MINUTE, **waiting),
        *(incident("new_error", NOW - 2 * MINUTE, "billing", jobs=900 + n) for n in range(18)),
        incident("job_stuck", NOW - 7 * MINUTE),
        incident("job_stuck", NOW - 7 * MINUTE, "answered"),
        *(incident(kind, START, "old", START + HOUR) for kind in INCIDENT_KINDS),
        incident("source_down", START, "", START + HOUR),
    ]
    seed_watched(path, rows)
    with Console(path.parent) as console:
        yield console


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def test_the_spike_comes_first_and_18_new_errors_take_one_row(console, page):
    page.goto(f"{console.url}/?queue=billing&queue=emails")
    rows = region(page, "Needs attention").locator("li")
    expect(rows).to_contain_text(["Failure spike", "Backlog", "18 new errors", "Job stuck"])
    expect(rows).to_have_count(4)
    page.get_by_role("link", name="18 new errors").click()
    expect(region(page, "Incidents").locator("li")).to_have_count(18)


def test_a_closed_incident_reads_in_the_past_and_in_the_viewers_zone(console, browser):
    with browser.new_context(timezone_id="Asia/Kolkata") as context:
        page = context.new_page()
        page.goto(f"{console.url}/incident?id={RELAPSE}")
        page.get_by_role("link", name="An earlier incident").click()
        head = region(page, "What is wrong")
        expect(head).to_contain_text(f"513 jobs failed on {ERROR}")
        for part in (head, region(page, "Facts"), region(page, "Timeline")):
            expect(part).to_contain_text("5 min 51 s")
            expect(part).to_contain_text(f"{(START // HOUR + 5) % 24:02}:30")
            expect(part).not_to_contain_text("UTC")


def test_its_jobs_and_its_cause_are_those_of_its_time(console, page):
    page.goto(f"{console.url}/incident?id={SPIKE}")
    expect(region(page, "Throws").locator("svg.chart")).to_be_visible()
    expect(page.locator("a[data-row]")).to_have_text([f"f{n}" for n in range(4, -1, -1)])
    page.get_by_role("link", name="data.tenant = acme").click()
    expect(page.locator("a[data-row]")).to_have_count(4)
    page.goto(f"{console.url}/incident?id={BACKLOG}")
    expect(page.locator("a[data-row]")).to_have_text(["held"])


def test_markdown_has_the_facts_and_the_timeline_with_job_text_as_text(console, page):
    page.goto(f"{console.url}/incident?id={SPIKE}")
    copied = page.get_by_role("button", name="Copy as Markdown").get_attribute("data-copy")
    assert copied.startswith(
        "# Failure spike in billing\n\n"
        "- **What:** 513 jobs failed on Card \\<b\\>\\*declined\\*\\</b\\> as it is\n"
    )
    assert f"<{console.url}/incident?id={SPIKE}>" in copied
    assert "05:51 UTC: The trouble ended, after 5 min 51 s\n" in copied


def test_a_person_acknowledges_adds_a_note_and_closes_it(console, page):
    [row] = console.json("/v1/incidents", queue="answered")
    page.goto(f"{console.url}/incident?id={row['incident_id']}")
    page.get_by_role("button", name="Acknowledge").click()
    page.get_by_label("Note").fill("Restarted <the> worker")
    page.get_by_role("button", name="Add a note").click()
    page.get_by_role("button", name="Close").click()
    entries = ["began", "opened", "Acknowledged", "Restarted <the> worker", "Closed by hand"]
    expect(region(page, "Timeline").locator("li")).to_contain_text(entries)
    expect(region(page, "What is wrong")).not_to_contain_text("Open")


def test_every_kind_has_a_page_that_says_what_to_do(console):
    rows = console.json("/v1/incidents", open="false")
    assert {row["kind"] for row in rows} == set(INCIDENT_KINDS)
    for row in rows:
        assert "What to do" in console.get("/incident", id=row["incident_id"]).text


def test_an_unknown_id_is_explained(console):
    for id, status, text in (("999", 404, "may have expired"), ("x", 400, "incident_id")):
        reply = console.http.get("/incident", params={"id": id})
        assert reply.status_code == status and text in reply.text
