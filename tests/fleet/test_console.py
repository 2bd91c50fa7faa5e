"""`hoofprint serve --fleet` on two instances, as a read-only user: routes, pages and tools."""

import csv
import html
import re
from urllib.parse import urlsplit

import jsonschema
import pytest
from playwright.sync_api import expect

from collector.core.clock import HOUR, now_ms
from collector.model.record import Gap
from datasette_plugins.api import ROUTES
from tests.api.conftest import START, api, history  # noqa: F401
from tests.api.test_contract import taken
from tests.fleet.at_rest import at_rest
from tests.support import Hoofprint, assistant
from tests.support.clickhouse import Fleet
from tests.support.history import attempt, finish, seed, unfinished
from tests.support.watched import incident, scheduler, seed_watched

SILENT_SINCE = now_ms() - HOUR
_OF_THE_STORE = ("record", "key", "instance", "incident_id", "url")


def _seed_us(path):
    """It has the queues, job ids and trace ids of `eu`, for other jobs."""
    error = {"state": "Failed", "last_error": "Refund refused"}
    twice = finish("twice", START + 30, name="refund", data={"only": "american"}, **error)
    below = {"trace_id": "small", "root_queue": "orders", "root_id": "small", "execution_depth": 1}
    child = finish("us-part", START + 99, parent_queue="orders", parent_id="small", **below)
    seed(
        path,
        [twice, child, finish("small", START + 104, queue="orders")],
        [Gap("emails", START + 5, START + 900, "trimmed", 3)],
        recorded_since=START,
        unfinished=[unfinished("u1", "retrying", START + 1, attempts=1, name="refund")],
        attempts=[attempt(twice, 1, START + 30, "Refund refused", outcome="failed")],
    )
    stuck = incident("queue_stuck", START, wording="No worker in America")
    stuck["selection"] = '{"status": "waiting"}'
    seed_watched(path, [stuck], [scheduler("hourly", name="refund")])


@pytest.fixture(scope="module")
def shipped(engine, history, tmp_path_factory):  # noqa: F811
    """`eu` stays current for as long as the tests take, and `us` has been silent for an hour."""
    fleet, us = Fleet(engine), tmp_path_factory.mktemp("us") / "history.db"
    _seed_us(us)
    for name, path, heard in (("eu", history.path, now_ms() + HOUR), ("us", us, SILENT_SINCE)):
        fleet.ship(path, name)
        times = ", ".join(f"{heard} as {time}" for time in ("last_seen", "read_at", "watched_at"))
        fleet.store.execute(
            f"insert into claims select * replace (version + 1 as version, {times})"
            f" from latest_claims where instance = '{name}'"
        )
    with at_rest(fleet):
        yield fleet
    fleet.drop()


@pytest.fixture(scope="module")
def console(shipped, tmp_path_factory):
    settings = {"CLICKHOUSE_URL": shipped.reader_url, "STORE_ENABLED": "false"}
    settings["CONSOLE_JOB_URL"] = "https://board.test/{instance}/{queue}/{id}"
    with Hoofprint(tmp_path_factory.mktemp("console"), "serve", "--fleet", **settings) as server:
        yield server


def without_keys(value):
    if isinstance(value, list):
        return list(map(without_keys, value))
    if isinstance(value, dict):
        if "queues" in value:  # Of an error group, in no promised order.
            value = value | {"queues": sorted(value["queues"])}
        return {k: without_keys(v) for k, v in value.items() if k not in _OF_THE_STORE}
    return value


def text_of(reply, status=200):
    assert reply.status_code == status, f"{reply.url}: {reply.text[-600:]}"
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", reply.text)).split())


def links_of(reply):
    return {html.unescape(link) for link in re.findall(r'href="(/[^"]*)"', reply.text)}


@pytest.mark.parametrize("route", ROUTES)
def test_one_instance_of_a_fleet_answers_like_its_file(api, console, route):  # noqa: F811
    path = route.format(id="twice", trace_id="small", incident_id=1)
    asked = {"instance": "eu", "since_ms": START - HOUR, "until_ms": START + 5 * HOUR, "limit": 3}
    asked = taken(route, asked)
    of_file, of_fleet = api.get(path, **asked), console.get(path, **asked)
    assert of_file.json()
    assert without_keys(of_fleet.json()) == without_keys(of_file.json())

    openapi = console.json("/v1/openapi.json")
    schema = openapi["paths"][route]["get"]["responses"]["200"]["content"]["application/json"]
    jsonschema.validate(of_fleet.json(), schema["schema"] | {"components": openapi["components"]})

    assert of_fleet.links.keys() == of_file.links.keys()
    if of_file.links:
        following = console.json(of_fleet.links["next"]["url"])
        assert without_keys(following) == without_keys(api.json(of_file.links["next"]["url"]))


def test_instances_are_listed_and_a_file_has_none(api, console):  # noqa: F811
    assert [row["instance"] for row in console.json("/v1/instances")] == ["eu", "us"]
    [us] = console.json("/v1/instances", instance="us")
    assert us == {"instance": "us", "last_seen": SILENT_SINCE, "lag_ms": 0}
    assert api.json("/v1/instances") == []


def test_a_key_is_past_64_bits_and_a_file_refuses_it(api, console):  # noqa: F811
    [row] = console.json("/v1/search", id="twice", instance="us")
    assert int(row["record"]) > 2**64
    assert console.json("/v1/jobs/twice", record=row["record"])["name"] == "refund"
    for server, key in ((api, row["record"]), (console, "9" * 29)):
        assert server.get("/v1/search", id="twice", before=key).status_code == 400
        assert server.get("/job", record=key).status_code == 400
        assert server.get("/console", _next=f"{key},{key}").status_code == 400


@pytest.mark.parametrize("order", [{}, {"_sort": "seq"}, {"_sort_desc": "duration_ms"}])
def test_the_list_of_jobs_goes_on_to_its_next_page(console, order):
    first = console.get("/console", queue="parts", _size=4, _wait=1, **order)
    [following] = re.findall(r'rel="next" href="([^"]*)"', first.text)
    pages = first, console.get(f"{html.unescape(following)}&_wait=1")
    records = [set(re.findall(r"/job\?record=(\d+)", each.text)) for each in pages]
    assert list(map(len, records)) == [4, 2]
    assert not records[0] & records[1]


def test_the_same_queue_and_id_in_two_instances_are_two_jobs(console):
    choice = console.get("/job", queue="emails", id="twice")
    assert "2 instances have a job with the id twice" in text_of(choice)
    eu, us = (console.get(link) for link in sorted(links_of(choice)) if link.startswith("/job?"))
    assert "Crème" in text_of(eu)
    assert not re.search("american|Refund", text_of(eu))
    assert "american" in text_of(us)
    assert not re.search("Crème|First try|Other finishes", text_of(us))
    assert "https://board.test/us/emails/twice" in us.text
    assert "2 instances have" in text_of(console.get("/job", queue="emails", id="u1"))
    assert "in bare on eu" in text_of(console.get("/job", queue="bare", id="kept"))
    missing = console.get("/job", queue="bare", id="kept", instance="us")
    assert "Look in every instance" in text_of(missing, 404)


def test_the_same_flow_in_two_instances_is_a_choice(console):
    conflict = console.get("/v1/flows/small", queue="orders", root_id="small")
    assert conflict.status_code == 409
    assert sorted(choice["instance"] for choice in conflict.json()["choices"]) == ["eu", "us"]
    choice = console.get("/flow", trace_id="small", queue="orders")
    flows = [console.get(link) for link in links_of(choice) if "record=" in link]
    drawn = [("us-part" in flow.text, "small-0" in flow.text) for flow in flows]
    assert sorted(drawn) == [(False, True), (True, False)]


def test_a_silent_instance_is_missing_coverage_and_no_all_clear(console):
    warning = "The instance us is silent, so its history is complete only up to"
    calm = text_of(console.get("/", queue="bare"))
    assert warning in calm
    assert "history of us is missing, so it is not known whether anything needs" in calm
    assert "Nothing needs attention" not in calm
    assert "Nothing needs attention" in text_of(console.get("/", queue="bare", instance="eu"))
    assert warning in text_of(console.get("/console", query="nowhere"))
    assert warning not in text_of(console.get("/console", until_ms=SILENT_SINCE - 1))
    misspelt = text_of(console.get("/", instance="ue"))
    assert "No collector ships as the instance ue" in misspelt
    assert "Nothing needs attention" not in misspelt


def test_a_silent_instance_s_rows_are_marked_and_not_found_names_it(console):
    def rows(path, **filters):
        table = console.get(path, **filters).text.partition("<tbody>")[2]
        return " ".join(re.sub(r"<[^>]*>", " ", table).split())

    assert "Not known hourly us Silent" in rows("/schedulers", instance="us")
    assert "us Silent" in rows("/console", instance="us", status="retrying")
    assert "Silent" not in rows("/schedulers", instance="eu") + rows("/console", instance="eu")
    for path, name in (("/job", "id"), ("/flow", "trace_id")):
        asked = {name: "nowhere"}
        assert "The instance us is silent" in text_of(console.get(path, **asked), 404)
        assert "is silent" not in text_of(console.get(path, instance="eu", **asked), 404)
    assert "to be shipped from us" in text_of(console.get("/job", id="nowhere"), 404)


def test_every_section_keeps_the_chosen_instance_and_can_change_it(console):
    def header(url):
        found = re.findall(r'href="(/[^"]*)"', console.get(url).text.partition("</header>")[0])
        return [html.unescape(link) for link in found if "/static/" not in link]

    sections = [link for link in header("/?instance=us") if urlsplit(link).path != "/"]
    assert len(sections) > 5
    for url in [
        *sections,
        "/?instance=us",
        "/job?id=twice&instance=us",
        "/flow?trace_id=small&instance=us",
    ]:
        everywhere, other = [link for link in header(url) if "instance=us" not in link]
        assert "instance" not in everywhere
        assert "instance=eu" in other
        text_of(console.get(other))


def test_parent_and_trace_lead_to_the_job_s_own_flow(console, fleet, tmp_path):
    def link(reply, label):
        return html.unescape(re.search(f'<dt>{label}</dt><dd><a [^>]*href="(.+?)"', reply.text)[1])

    regional = console.get("/job", id="us-part")
    listed = console.json(link(regional, "Trace").replace("/console", "/v1/search"))
    assert {row["instance"] for row in listed} == {"us"}
    assert "instance=us" in link(regional, "Parent")

    # Two collectors divide the queues of one Redis.
    below = {"parent_queue": "orders", "parent_id": "7", "root_queue": "orders", "root_id": "7"}
    now = now_ms()
    jobs = {"mail": finish("c", now, trace_id="7", execution_depth=1, **below)}
    jobs["shop"] = finish("7", now + 5, queue="orders", created_at=now - 30, data={"is": "parent"})
    for name, job in jobs.items():
        seed(tmp_path / name, [job], recorded_since=START)
        fleet.ship(tmp_path / name, name)
    with Hoofprint(tmp_path, "serve", "--fleet", CLICKHOUSE_URL=fleet.reader_url) as divided:
        child = divided.get("/job", id="c", instance="mail")
        assert "Instanceshop" in text_of(divided.get(link(child, "Parent")))
        listed = divided.json(link(child, "Trace").replace("/console", "/v1/search"))
        assert sorted(row["id"] for row in listed) == ["7", "c"]


def test_an_incident_leads_to_the_jobs_of_its_instance(console):
    [stuck] = console.json("/v1/incidents", instance="us")
    jobs = console.get(stuck["url"])
    assert stuck["url"] in links_of(console.get("/incidents"))
    assert "instance=us" in stuck["url"]
    assert "instance=eu" not in jobs.text.partition("<main")[2]
    text_of(jobs)


def test_links_lead_somewhere_and_keep_the_instance(console):
    """Of links that differ only in their values, one is followed."""
    seen, unread = set(), ["/?instance=us", "/flow?trace_id=small&instance=us"]
    for link in unread:
        reply = console.get(link)
        text_of(reply)
        for found in sorted(links_of(reply)):
            path, query = urlsplit(found)[2:4]
            if "since_ms" in query and "instance=us" in link and path != reply.url.path:
                assert "instance=" in query, f"{link} leads to {found}"
            shape = (path, *sorted(re.findall(r"(\w+)=", query)) * (link == unread[0]))
            if shape not in seen:
                seen.add(shape)
                unread.append(found)
    pages = {"/attempts", "/error", "/errors", "/incidents", "/job", "/names", "/schedulers"}
    assert {path for path, *_ in seen} >= pages | {"/console", "/console/suspects", "/history"}


def test_exports_hints_and_the_dashboards_slowest_jobs(console, api):  # noqa: F811
    rows = list(csv.DictReader(console.get("/console.csv", id="twice", _all=1).iter_lines()))
    assert {(row["instance"], row["name"]) for row in rows} == {("eu", "send"), ("us", "refund")}
    hints = console.json("/console/hints", typed="instance:u")
    assert [option["text"] for option in hints["options"]] == ["instance:us"]
    asked = {"sort": "slowest", "limit": 5, "instance": "eu"}
    slowest = [server.json("/v1/search", **asked) for server in (api, console)]
    assert [row["id"] for row in slowest[0]] == [row["id"] for row in slowest[1]]
    text_of(console.get("/job", record=slowest[1][0]["record"]))


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        *((path, "what BullMQ holds") for path in ("/queues", "/job/live")),
        *((path, "a history file") for path in ("/history/jobs", "/history/search.json")),
    ],
)
def test_what_needs_redis_or_the_file_says_so(console, path, reason):
    assert reason in text_of(console.get(path), 404)
    assert not list(console.directory.glob("history.db*"))


def test_an_assistant_can_choose_an_instance_and_learns_of_silence(console):
    with assistant.connect(console.url) as client:
        tools = client.tools()
        for tool in tools:
            assert "instance" in tool.input_schema["properties"]
            arguments = {"job": {"id": "twice"}, "flow": {"trace_id": "small"}}.get(tool.name, {})
            reply = client.text(tool.name, instance="eu", **arguments)
            assert tool.name in ("coverage", "flow") or not re.search('(?i)refund|"us"', reply)
        both = client.data("job", queue="emails", id="twice")["same_id"]
        assert [row["instance"] for row in both] == ["eu", "us"]
        assert "american" in client.data("job", record=both[1]["record"])["finished"]["data"]
        older = client.data("search", among="finished", before=both[0]["record"], limit=1)
        assert older["finished"]
        silent, current = client.data("coverage")["instances"]
        assert (silent["instance"], silent["problem"]) == ("us", "silent")
        assert "problem" not in current
        for tool in ("coverage", "incidents", "search"):
            assert "1 instance is silent, so its history is complete only" in client.notes(tool)


def test_search_in_a_terminal(console):
    found = console.call("search", "--fleet", "american")
    heading, row = (line.split() for line in found.stdout.splitlines())
    assert (heading[0], row[0]) == ("INSTANCE", "us")


def test_from_the_overview_to_a_job_in_a_browser(console, page):
    page.goto(console.url)
    instances = page.get_by_role("region", name="Instances")
    expect(instances.get_by_role("row").nth(1)).to_contain_text("Silent")
    instances.get_by_role("link", name="us", exact=True).click()
    page.get_by_label("Search jobs").fill("twice")
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Instance facet").get_by_role("link")).to_have_count(1)
    page.get_by_role("link", name="twice", exact=True).click()
    expect(page.get_by_role("region", name="Payload")).to_contain_text("american")
    page.get_by_role("link", name="SQL").click()
    page.get_by_role("button", name="Run SQL").click()
    expect(page.get_by_role("region", name="Result")).to_contain_text("us")

    chooser = page.get_by_title("Choose an instance")
    page.get_by_role("link", name="Schedulers").click()
    expect(chooser).to_have_text("us")
    chooser.click()
    page.get_by_role("banner").get_by_role("link", name="eu").click()
    expect(page).to_have_url(f"{console.url}/schedulers?instance=eu")
    page.get_by_label("Search jobs").fill("twice")
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="twice", exact=True).first).to_be_visible()
    expect(chooser).to_have_text("eu")
