"""The search box, values of a payload, facets and "What stands out", on a seeded history."""

import json
import re
from urllib.parse import urlencode

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from collector.core.clock import HOUR, now_ms
from collector.core.errors import UsageError
from collector.core.settings import load
from collector.grouping.groups import group_of
from tests.support import Console
from tests.support.history import finish, seed, unfinished

START = now_ms() - HOUR
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
ODD = 'say "hi" <img src=x onerror=alert(1)> OR (x'
ERROR = "Bad gateway"
GROUP = group_of(ERROR, "").id
PHONE = {"width": 360, "height": 700}


def hook(n):
    """The oldest 7 have a third name. Acme's jobs fail, and those of region eu are slow."""
    tenant = "acme" if n % 13 == 0 else ("globex", "initech", "umbrella")[n % 3]
    region = "eu" if n % 23 == 0 else "us"
    fields = {"state": "Failed", "last_error": ERROR} if tenant == "acme" else {}
    return finish(
        n,
        START + n,
        queue="hooks",
        name="legacy" if n < 7 else ("deliver", "ping")[n % 2],
        data=json.dumps({"tenant": tenant, "region": region, "kind": "webhook"}),
        duration_ms=900 + n % 50 if region == "eu" else 10 + n % 7,
        **fields,
    )


def mail(id, **data):
    return finish(id, START + 2000, queue="mail", data=json.dumps(data))


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    records = [
        *map(hook, range(1307)),
        mail("ann", to="ann.lee@example.com", customer={"id": 42}, **{"a.b": [ODD, "long" * 900]}),
        mail("mary", to="mary-ann.lee@example.com", customer={"id": 420}),
        finish("traced", START + 2001, queue="mail", otel_trace_id=TRACE),
    ]
    records.append(replace(hook(13), state="Completed", finished_at=START + 1500, finished_on=1))
    seed(folder / "history.db", records, unfinished=[unfinished("80000", "waiting", START)])
    with Console(folder, CONSOLE_TRACE_URL="https://t.example/#{trace_id}") as console:
        yield console


def visit(page, console, path="/console", **parameters):
    page.goto(f"{console.url}{path}?{urlencode(parameters)}".rstrip("?"))


def box(page):
    return page.locator("main input[name=query][type=search]")


def search(page, text):
    box(page).fill(text)
    with page.expect_navigation():
        box(page).press("Enter")


def ids(page):
    return page.locator("a[data-row]")


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_box_and_the_parameter_q_find_only_that_address(console, page):
    visit(page, console, "/")
    search(page, "ann.lee@example.com")
    expect(ids(page)).to_have_text(["ann"])
    expect(page.locator("mark")).to_have_text("ann.lee@example.com")
    export = page.get_by_role("link", name="JSON").get_attribute("href")
    assert [row["id"] for row in page.request.get(console.url + export).json()] == ["ann"]
    visit(page, console, q="ann.lee@example.com")
    expect(ids(page)).to_have_text(["ann"])
    expect(page.locator(".chip")).to_contain_text("ann.lee@example.com")


@pytest.mark.parametrize("path", ["/console", "/attempts"])
def test_an_unreadable_query_shows_where_and_can_be_mended(console, page, path):
    assert console.get(path, query="a (b").status_code == 400
    visit(page, console, path, query="🐎 (acme", queue="hooks")
    expect(page.get_by_role("alert").locator("mark")).to_have_text("(")
    expect(box(page)).to_be_focused()
    page.keyboard.press("Delete")
    expect(box(page)).to_have_value("🐎 acme")
    search(page, "acme")
    expect(page).to_have_url(f"{console.url}{path}?query=acme&queue=hooks")


@pytest.mark.parametrize(
    ("query", "offer", "found"),
    [
        ("lee@example.com", "Search more loosely", ["mary", "ann"]),
        ("completed data.customer.id:42", "Try the corrected search", ["ann"]),
    ],
)
def test_an_empty_result_offers_another_search(console, page, query, offer, found):
    visit(page, console, query=query)
    page.get_by_role("link", name=offer).click()
    expect(ids(page)).to_have_text(found)


def test_a_bare_id_comes_first_and_only_once(console, page):
    visit(page, console, query="8", _size=100)
    expect(ids(page).first).to_have_text("8")
    page.get_by_role("link", name="Next page").click()
    expect(ids(page).last).to_have_text("80")


def test_still_failed_is_one_click_and_keeps_what_was_typed(console, page):
    visit(page, console, query="acme OR globex", state="Completed")
    page.get_by_role("link", name="Still failed").click()
    expect(page.get_by_role("status").first).to_have_text("100 jobs")
    page.get_by_role("link", name="Failed", exact=True).first.click()
    expect(page.get_by_role("status").first).to_have_text("101 jobs")
    box(page).fill("name:legacy")
    page.get_by_role("link", name="Still failed").click()
    expect(ids(page)).to_have_text(["0"])


@pytest.mark.parametrize("text", ["42", "onerror", "longlong"])
def test_a_value_of_a_payload_filters_or_excludes_by_keyboard(console, page, text):
    page.set_viewport_size(PHONE)
    for presses, count in ((0, 1), (1, 0)):
        visit(page, console, "/job", queue="mail", id="ann")
        region(page, "Payload").get_by_role("link", name=text).press("Enter")
        expect(page.locator(".choices a").first).to_be_focused()
        assert fits(page)
        for _ in range(presses):
            page.keyboard.press("ArrowDown")
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(ids(page)).to_have_count(count or 51)
        expect(ids(page).filter(has_text="ann")).to_have_count(count)


def test_a_job_leads_to_its_trace_and_back(console, page):
    visit(page, console, query=f"trace:{TRACE}")
    ids(page).click()
    link = page.get_by_role("link", name="Open the trace")
    expect(link).to_have_attribute("href", f"https://t.example/#{TRACE}")


def test_counts_become_exact_and_no_name_drops_out(console, page):
    assert "Counts cover the newest 1,000" in console.get("/console", query="webhook").text
    visit(page, console, query="webhook")
    expect(page.get_by_role("status")).to_have_text("1,308 jobs")
    names = region(page, "Name facet").get_by_role("link")
    expect(names).to_have_text(["ping 651", "deliver 650", "legacy 7"])
    expect(page.get_by_text("Counts cover")).to_have_count(0)


def test_a_path_becomes_a_facet_and_a_column_by_keyboard(console, page):
    visit(page, console, name="legacy")
    page.get_by_role("combobox", name="Count by").fill("ten")
    expect(page.get_by_role("option")).to_have_text(["data.tenant:"])
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    facet = region(page, "data.tenant facet")
    facet.get_by_role("link", name="Show as a column").press("Enter")
    expect(page.locator("td a.value")).to_have_count(7)
    facet.get_by_role("link", name="acme 1").press("Enter")
    expect(page.locator("td a.value")).to_have_text(["acme"])
    facet.get_by_role("link", name="acme 1").press("Enter")
    page.locator("td a.value", has_text="acme").press("Enter")
    page.get_by_role("link", name="Exclude this value").press("Enter")
    expect(ids(page)).to_have_count(6)


def test_the_box_suggests_a_path_and_then_its_values(console, page):
    page.set_viewport_size(PHONE)
    visit(page, console)
    page.keyboard.press("/")
    page.keyboard.type("name:legacy -tena")
    for text in ("data.tenant:", "data.tenant:acme"):
        expect(page.get_by_role("option").last).to_have_text(text)
        assert fits(page)
        page.keyboard.press("ArrowUp")
        expect(box(page)).to_have_attribute("aria-activedescendant", re.compile("hints"))
        page.keyboard.press("Enter")
    page.keyboard.type("is:")
    properties = ["is:recovered", "is:stalled", "is:uncertain", "is:unresolved"]
    expect(page.get_by_role("option")).to_have_text(properties)
    page.keyboard.press("Escape")
    expect(box(page)).to_have_attribute("aria-expanded", "false")
    expect(box(page)).to_be_focused()
    expect(box(page)).to_have_value("name:legacy -data.tenant:acme is:")


@pytest.mark.parametrize(
    ("typed", "first"),
    [
        ("(a OR que", "queue:"),
        ("queue:M", "queue:mail"),
        ('data."a.b":"say ', f'data."a.b":{json.dumps(ODD)}'),
        ("https://example.com/a", None),
        ('data.:"\\', None),
    ],
)
def test_hints_complete_the_last_term(console, typed, first):
    found = console.json("/console/hints", typed=typed, queue="mail")
    assert typed.endswith(found["replaces"])
    assert next((option["text"] for option in found["options"]), None) == first


@pytest.mark.parametrize(
    ("path", "parameters", "cause"),
    [
        ("/console", {"queue": "hooks"}, "data.tenant = acme: 100% of failures"),
        ("/error", {"error_group": GROUP}, "data.tenant = acme: 100% of failures"),
        ("/console", {"name": "ping", "_sort_desc": "duration_ms"}, "data.region = eu"),
    ],
)
def test_what_stands_out_loads_after_its_page_and_leads_to_the_jobs(
    console, page, path, parameters, cause
):
    assert cause not in console.get(path, **parameters).text
    page.set_viewport_size(PHONE)
    visit(page, console, path, **parameters)
    first = region(page, "What stands out").locator("li a").first
    expect(first).to_contain_text(cause)
    assert fits(page)
    first.press("Enter")
    expect(box(page)).to_have_value(cause.split(":")[0].replace(" = ", ":"))
    expect(ids(page).first).to_be_visible()


def test_a_comparison_that_fails_does_not_pass_for_an_answer(console, page):
    page.route("**/console/suspects?*", lambda route: route.fulfill(status=503))
    visit(page, console, queue="hooks")
    expect(region(page, "What stands out")).to_contain_text("That failed")


def test_the_trace_address_may_hold_json_but_needs_its_placeholder():
    explore = 'https://g.example/explore?panes={"a":{"query":"%7Btrace_id%7D"}}'
    assert load({"CONSOLE_TRACE_URL": explore}).console_trace_url.endswith(':"{trace_id}"}}')
    with pytest.raises(UsageError, match="trace_id"):
        load({"CONSOLE_TRACE_URL": "https://jaeger.example/trace/{id}"})
