"""Needs attention, /incidents, /schedulers, /errors and a group's page, on a seeded history."""

import json
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from collector.core.clock import DAY, HOUR, MINUTE, now_ms
from collector.grouping.groups import group_of
from collector.model.record import Gap
from tests.support import Console
from tests.support.history import attempt, finish, seed, unfinished
from tests.support.watched import incident, scheduler, seed_watched

NOW = now_ms()
MARKUP = "<img src=x onerror=alert(1)>"
REFUSED = "connect ECONNREFUSED 10.0.0.{}:443"
STACK = f"Error: {REFUSED.format(7)}\n    at deliver (/app/hooks.js:12:9)"
GROUP = group_of(REFUSED.format(7), STACK).id
LONG = "Could not render the invoice because " + "the template failed and " * 6 + "fonts are absent"


def failure(id, at, queue, error):
    stacks = json.dumps([STACK.replace(REFUSED.format(7), error)])
    fields = {"state": "Failed", "last_error": error, "stacktrace": stacks, "attempts": 1}
    return finish(id, at, queue=queue, **fields)


def seed_jobs(path):
    records = [
        failure("old", NOW - 20 * DAY, "billing", REFUSED.format(1)),
        failure("known", NOW - HOUR, "billing", REFUSED.format(2)),
        failure("midweek", NOW - 3 * DAY, "emails", "Mailbox is full"),
        failure("long", NOW - HOUR, "emails", LONG),
        finish("repeat:nightly:1", NOW - HOUR, scheduler_id="nightly"),
        finish("unscheduled", NOW - HOUR),
    ]
    seed(path, records, [Gap("billing", NOW - 3 * HOUR, NOW - 2 * HOUR, "trimmed", 9)], NOW - DAY)
    error = REFUSED.format(7)
    again = {"queue": "hooks", "name": "deliver", "attempts": 1, "last_error": error}
    again |= {"stacktrace": json.dumps([STACK]), "max_attempts": 25, "due_at": NOW + HOUR}
    jobs = [unfinished(f"h{n}", "retrying", NOW - MINUTE, **again) for n in range(3)]
    attempts = [
        attempt(job, 1, NOW - MINUTE, error, stack=STACK, worker=worker)
        for job, worker in zip(jobs, ("pod-a", "pod-c", "pod-c"), strict=True)
    ]
    seed(path, unfinished=jobs, attempts=attempts)


def seed_trouble(path):
    storm = {"wording": f"3 jobs are retrying on ⟦{MARKUP}⟧"}
    storm |= {"selection": f'{{"error_group": "{GROUP}"}}', "error_group": GROUP}
    storm |= {"subject": "connect ECONNREFUSED <address>:443"}
    storm |= {"seen_at": NOW + HOUR}  # It goes on for as long as the tests run.
    incidents = [
        incident("retry_storm", NOW - 5 * MINUTE, "hooks", **storm),
        incident("queue_stuck", NOW - 2 * DAY, closed_at=NOW - DAY - HOUR),
    ]
    runs = [
        {"id": f"repeat:nightly:{n}", "state": "Completed" if n % 7 else "Failed"}
        | {"finished_at": NOW - n * DAY, "duration_ms": 20}
        for n in range(1, 21)
    ]
    late = {"status": "overdue", "problem": "late", "next_run_at": NOW - 3 * HOUR}
    schedulers = [
        scheduler("nightly", runs, pattern="0 3 * * *", tz="Europe/Oslo", **late),
        scheduler("monthly", status="overdue", problem="job_missing"),
        scheduler("unexplained", status="overdue"),
        scheduler("sync", runs[:3], queue="hooks", pattern=None, every_ms=5 * MINUTE),
        scheduler(MARKUP, status="removed", next_run_at=None, removed_at=NOW - HOUR),
    ]
    seed_watched(path, incidents, schedulers, watched_at=now_ms())


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    path = tmp_path_factory.mktemp("trouble") / "history.db"
    seed_jobs(path)
    seed_trouble(path)
    with Console(path.parent) as console:
        yield console


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def test_the_overview_leads_from_an_open_incident_to_its_jobs(console, page):
    page.goto(console.url)
    expect(region(page, "Needs attention").locator("li")).to_have_count(1)
    region(page, "Needs attention").get_by_role("link", name=MARKUP).click()
    expect(region(page, "What is wrong")).to_contain_text(MARKUP)
    expect(page.locator("a[data-row]")).to_have_count(3)


@pytest.mark.parametrize(
    ("watched", "read", "is_clear"),
    [(0, 0, True), (5 * MINUTE, 0, False), (0, 5 * MINUTE, False), (None, 0, False)],
)
def test_there_is_no_all_clear_without_a_collector(console, watched, read, is_clear):
    watched_at = 0 if watched is None else now_ms() - watched
    seed_watched(console.db_path, watched_at=watched_at, reading_at=now_ms() - read)
    text = console.get("/", queue="emails").text
    assert ("Nothing needs attention" in text) == is_clear
    assert ("it is not known whether anything needs attention" in text) != is_clear
    for path in ("/incidents", "/schedulers"):
        assert ("may be out of date" in console.get(path).text) != is_clear


def test_schedulers_that_open_no_incident_get_a_line_on_the_overview(console, page):
    gone = {"queue": "hooks", "status": "removed", "next_run_at": None, "removed_at": NOW - 2 * DAY}
    held = scheduler("digest", queue="held", status="overdue", problem="paused")
    seed_watched(console.db_path, schedulers=[held, scheduler("long gone", **gone)])
    try:
        page.goto(console.url)
        lines = page.locator(".message-warning", has_text="scheduler")
        expect(lines).to_contain_text(["digest of held.", f"{MARKUP} of emails."])
        lines.first.get_by_role("link").click()
        expect(region(page, "Schedulers")).to_contain_text("Its queue is paused")
    finally:
        with closing(sqlite3.connect(console.db_path)) as db, db:
            db.execute("delete from schedulers where scheduler_id in ('digest', 'long gone')")


def test_past_incidents_are_listed_after_open_ones(console, page):
    page.goto(f"{console.url}/incidents")
    rows = region(page, "Incidents").locator("li")
    expect(rows).to_contain_text(["Open, since", "for 23 h"])
    page.get_by_role("link", name="24h").click()
    expect(rows).to_have_count(1)
    page.get_by_role("link", name="The error").click()
    expect(page.locator("h1")).to_contain_text("ECONNREFUSED")


def test_what_stands_out_names_the_incidents_error(console, page):
    page.goto(console.url)
    page.get_by_role("link", name="What stands out").click()
    expect(page.locator(".chip").filter(has_text="error group")).to_contain_text("ECONNREFUSED")


@pytest.fixture(scope="module")
def aftermath(tmp_path_factory):
    """A storm that has passed, a flow that is still blocked, and a run that is a little late."""
    path = tmp_path_factory.mktemp("aftermath") / "history.db"
    seed_jobs(path)
    incidents = [
        incident("retry_storm", NOW - 5 * MINUTE, "hooks", seen_at=NOW - MINUTE),
        incident("flow_blocked", NOW - HOUR, "books", seen_at=NOW + HOUR, error_group=GROUP),
    ]
    seed_watched(path, incidents, [scheduler("late", next_run_at=NOW - MINUTE), scheduler("soon")])
    with Console(path.parent) as console:
        yield console


@pytest.mark.parametrize("path", ["/", "/incidents"])
def test_an_open_incident_says_if_a_collector_has_found_its_trouble_gone(aftermath, page, path):
    for read_ago, storm in ((0, "Open, but last seen"), (5 * MINUTE, "Open, since")):
        seed_watched(aftermath.db_path, watched_at=now_ms(), reading_at=now_ms() - read_ago)
        page.goto(aftermath.url + path)
        expect(page.locator(".incidents li")).to_contain_text([storm, "Open, since"])


def test_a_blocked_flow_leads_to_the_error_of_its_child_in_another_queue(aftermath, page):
    page.goto(f"{aftermath.url}/incidents?queue=books")
    expect(page.get_by_role("link", name="What stands out")).to_have_count(0)
    page.get_by_role("link", name="The error").click()
    expect(region(page, "Finished jobs").locator("a[data-row]")).to_have_text(["known"])


def test_an_incident_of_various_errors_leads_to_all_of_them(tmp_path, page):
    errors = [f"No {word} here" for word in ("ink", "paper", "toner", "tray", "power")]
    failed = [
        finish(f"f{n}", NOW - MINUTE, state="Failed", last_error=errors[n % 5], data='{"v":2}')
        for n in range(30)
    ]
    completed = [finish(f"c{n}", NOW - MINUTE, data='{"v":1}') for n in range(60)]
    seed(tmp_path / "history.db", failed + completed)
    spike = incident("failure_spike", NOW - HOUR, error_group=group_of(errors[0], "").id)
    seed_watched(tmp_path / "history.db", [spike])
    with Console(tmp_path) as console:
        page.goto(f"{console.url}/incidents")
        page.get_by_role("link", name="What stands out").click()
        expect(region(page, "What stands out")).to_contain_text("30 of 30")
        page.go_back()
        page.get_by_role("link", name="The errors").click()
        for error in errors:
            expect(page.locator("main")).to_contain_text(error)


def test_a_run_that_is_due_says_so_before_its_scheduler_is_overdue(aftermath, page):
    seed_watched(aftermath.db_path, watched_at=now_ms(), reading_at=now_ms())
    page.goto(f"{aftermath.url}/schedulers")
    due = page.locator("tbody tr").filter(has_text="min ago")
    expect(due.locator("a[data-row]")).to_have_text(["late"])


def test_schedulers_say_what_is_wrong_and_lead_to_their_jobs(console, page):
    page.goto(f"{console.url}/schedulers?queue=emails")
    badges = ["Next job lost", "Overdue", "Overdue", "Vanished"]
    expect(page.locator("tbody .badge")).to_have_text(badges)
    nightly = page.locator("tbody tr").filter(has_text="nightly")
    expect(nightly).to_contain_text("0 3 * * * Europe/Oslo")
    expect(nightly.locator(".outcomes .failed")).to_have_count(2)
    nightly.get_by_role("link", name="nightly").click()
    expect(page.locator("a[data-row]")).to_have_text(["repeat:nightly:1"])


@pytest.mark.parametrize("query", ["", "?since_ms=86400000"])
def test_new_since_a_week_covers_the_week_after_a_sort(console, page, query):
    page.goto(f"{console.url}/errors{query}")
    page.get_by_role("link", name="Last seen").click()
    page.get_by_role("navigation", name="New since").get_by_role("link", name="7d").click()
    expect(page.locator(".pattern")).to_contain_text(["New in hooks connect", "fonts", "Mailbox"])


def test_errors_of_one_queue_have_its_sample_and_its_age(console, page):
    for queue, sample, badges in (("billing", 2, []), ("hooks", 7, ["New"])):
        page.goto(f"{console.url}/errors?queue={queue}")
        expect(page.locator("td.fill small")).to_contain_text(REFUSED.format(sample))
        expect(page.locator(".pattern .badge")).to_have_text(badges)


def test_errors_warn_of_a_gap_in_their_own_queues(console):
    for path in ("/errors", "/error"):
        for queue in ("billing", "emails"):
            text = console.get(path, error_group=GROUP, queue=queue).text
            assert ("These numbers may be wrong" in text) == (queue == "billing")


def test_a_group_has_a_page_with_its_stack_workers_and_jobs(console, page):
    page.goto(f"{console.url}/errors?contains=ECONNREFUSED")
    page.get_by_role("link", name="Stack and details").click()
    expect(region(page, "Stack")).to_contain_text("at deliver (/app/hooks.js:12:9)")
    expect(region(page, "Queues").locator("dt")).to_have_text(["hooks", "billing"])
    expect(region(page, "Workers").locator("td")).to_have_text(["pod-c", "2", "pod-a", "1"])
    expect(region(page, "Retrying now").locator("a[data-row]")).to_have_count(3)
    expect(region(page, "Finished jobs").locator("a[data-row]")).to_have_text(["known"])
    region(page, "Trend").locator("svg a:has(.bar)").click()
    expect(region(page, "Attempts").locator("tbody tr")).to_have_count(3)


def test_a_group_without_attempts_takes_its_stack_from_a_finish(console):
    text = console.get("/error", error_group=GROUP, queue="billing").text
    assert f"Error: {REFUSED.format(2)}\n    at deliver" in text
    assert "No throw is recorded" in console.get("/error", error_group=GROUP, queue="emails").text
    assert console.get("/error", error_group="none").status_code == 404


@pytest.mark.parametrize("width", [1280, 390])
def test_nothing_is_pushed_out_of_sight(console, page, width):
    page.set_viewport_size({"width": width, "height": 800})
    overflow = "nodes => Math.max(...nodes.map(node => node.scrollWidth - node.clientWidth))"
    for path in ("/errors", "/incidents", "/schedulers", f"/error?error_group={GROUP}"):
        page.goto(console.url + path)
        boxes = page.locator("html, .top nav, .table-wrapper, .pattern")
        assert boxes.evaluate_all(overflow) == 0, path
