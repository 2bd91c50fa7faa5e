"""Writing through /v1 and the forms: who may, what is stored, and what is refused."""

import re

import jsonschema
import pytest

from collector.core.clock import DAY, HOUR, MINUTE, now_ms
from collector.core.errors import UsageError
from tests.api.guarded import BEARER, BROWSER, PASSWORD, TOKEN, log_in
from tests.support import Console, wait_for
from tests.support.assistant import connect
from tests.support.history import finish, seed
from tests.support.watched import incident, seed_watched

WRITER = {"authorization": "Bearer write-4714"}
START = now_ms() - HOUR


def fill(path):
    errors = {"emails": ("Mailbox full", "No route"), "orders": ("Mailbox full", "Out of stock")}
    failures = [
        finish(f"{queue}{n}", START + n, queue=queue, state="Failed", last_error=error)
        for queue in errors
        for n, error in enumerate(errors[queue])
    ]
    seed(path, [*failures, finish(1, START, queue="a")], recorded_since=START - HOUR)
    seed_watched(path, [incident("queue_stuck", START, queue) for queue in ("a", "b", "c")])


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    fill(folder / "history.db")
    with Console(folder) as server:
        yield server


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    fill(folder / "history.db")
    settings = {"CONSOLE_PASSWORD": PASSWORD, "API_TOKEN": TOKEN, "API_WRITE_TOKEN": "write-4714"}
    settings |= {"AUTH_USER_HEADER": "X-User", "TRUSTED_PROXIES": "127.0.0.1"}
    with Console(folder, BASE_URL="/ops/", **settings) as server:
        yield server


def write(server, method, route, status, body=None, **in_path):
    """The reply, which must be as the OpenAPI file describes it."""
    reply = server.http.request(method, route.format(**in_path), json=body)
    assert reply.status_code == status, reply.text
    openapi = server.json("/v1/openapi.json")
    described = openapi["paths"][route][method.lower()]["responses"][str(status)]
    schema = described["content"]["application/json"]["schema"]
    jsonschema.validate(reply.json(), schema | {"components": openapi["components"]})
    return reply.json()


def groups(server, **filters):
    return {row["pattern"]: row for row in server.json("/v1/errors", since_ms=DAY, **filters)}


def count_actions(server):
    return len(server.rows("select id from actions"))


def test_each_write_names_its_author(guarded, local, client, caplog):
    logged_in = client(guarded.url)
    log_in(logged_in, page="/ops/-/login")
    authors = {
        "api-write": client(guarded.url, **WRITER),
        "ann@example.com": client(guarded.url, **{"x-user": "ann@example.com"}),
        "localhost": client(local.url, origin=local.url),
    }
    cookies = "; ".join(f"{name}={value}" for name, value in logged_in.cookies.items())
    authors["console"] = client(guarded.url, cookie=cookies)
    for name, author in authors.items():
        reply = author.post("/v1/deploys", json={"name": "v1", "at": "2020-01-01T00:00Z"})
        assert (reply.status_code, reply.json()["by"]) == (201, name)
    assert authors["api-write"].get("/v1/queues").status_code == 200
    assert "Access:" in caplog.text
    assert "write-4714" not in caplog.text + authors["api-write"].get("/-/metadata.json").text


def test_readers_may_not_write_and_see_no_forms(guarded, client, start_console, tmp_path):
    fill(tmp_path / "history.db")
    anonymous = start_console(ALLOW_ANONYMOUS="true", API_WRITE_TOKEN="write-4714")
    before = count_actions(guarded)
    for reader in (client(guarded.url, **BEARER), client(anonymous.url)):
        for path, item in reader.get("/v1/openapi.json").json()["paths"].items():
            for method in item.keys() - {"get"}:
                reply = reader.request(method, re.sub("{.*}", "1", path), json={"name": "v1"})
                assert (reply.status_code, "API_WRITE_TOKEN" in reply.text) == (403, True), path
        assert reader.post("/-/write", data={"do": "deploy", "name": "v1"}).status_code == 403
        assert 'method="post"' not in reader.get("/incident?id=1").text
    assert client(guarded.url).post("/v1/deploys", json={"name": "v1"}).status_code == 401
    assert (count_actions(guarded), count_actions(anonymous)) == (before, 0)
    assert client(anonymous.url, **WRITER).post("/v1/deploys", json={"name": "v1"}).is_success


def test_a_console_that_a_write_token_closed_says_how_to_get_in(start_console, client):
    server = start_console(API_WRITE_TOKEN="write-4714")
    reply = client(server.url).get("/", headers={"accept": "text/html"})
    assert reply.status_code == 401
    assert "API_WRITE_TOKEN is set" in reply.text and "set CONSOLE_PASSWORD" in reply.text


def test_one_token_cannot_be_both(start_console):
    with pytest.raises(UsageError, match="must differ"):
        start_console(API_TOKEN="same", API_WRITE_TOKEN="same")


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://elsewhere.test"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "same-site"},
        {"host": "rebound.test"},
    ],
)
def test_another_origin_is_refused(local, headers):
    before = count_actions(local)
    assert local.http.post("/v1/deploys", json={"name": "v1"}, headers=headers).status_code == 403
    assert count_actions(local) == before


@pytest.mark.parametrize("path", ["/-/write", "/-/mcp", "/history/search", "/of-another-plugin"])
def test_another_origin_may_post_nowhere(local, path):
    reply = local.http.post(path, headers={"origin": "https://elsewhere.test"})
    assert (reply.status_code, "another origin" in reply.text) == (403, True)


@pytest.mark.parametrize(
    ("path", "body", "status", "told"),
    [
        ("deploys", "name=v1", 400, "one JSON object"),
        ("deploys", "[]", 400, "one JSON object"),
        ("deploys", '{"name": " "}', 400, "needs a name"),
        ("deploys", '{"name": ["a"]}', 400, "name takes one text"),
        ("deploys", '{"name": "a", "url": "javascript:alert(1)"}', 400, "url takes"),
        ("deploys", '{"name": "a", "at": 5}', 400, "at takes"),
        ("deploys", '{"name": "a", "at": "2199-01-01"}', 400, "at takes"),
        ("mutes", '{"for": "2h"}', 400, "Say what to mute"),
        ("mutes", '{"queue": "a"}', 400, "for how long"),
        ("mutes", '{"queue": "a", "for": 2}', 400, "such as 30m"),
        ("mutes", '{"queue": "a:2h", "for": "2h"}', 400, "without a time"),
        ("mutes", '{"kind": "loud", "for": "2h"}', 400, "kind takes retry_storm"),
        ("mutes", '{"queues": "a", "kind": "backlog", "for": "2h"}', 400, "'queues' is no field"),
        ("mutes", '{"error_group": "none"}', 404, "No error group"),
        ("errors/none/resolve", "", 404, "No error group"),
        ("incidents/99/close", "", 404, "No incident"),
        ("incidents/1/notes", "{}", 400, "needs its text"),
        ("incidents/1/notes", f'{{"text": "{"a" * 4001}"}}', 400, "4,000 characters"),
        ("search", "", 405, "takes GET"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_explained_and_stores_nothing(local, path, body, status, told):
    before = count_actions(local)
    reply = local.http.post(f"/v1/{path}", content=body)
    assert (reply.status_code, told in reply.json()["error"]) == (status, True), reply.text
    assert count_actions(local) == before


def test_a_deploy_is_one_curl_and_an_error_says_that_it_came_with_it(local):
    sent = {"name": "v2 <b>", "queue": "ord*", "url": "https://ci.test/7", "at": START - MINUTE}
    deploy = write(local, "POST", "/v1/deploys", 201, sent)
    as_curl = {"content-type": "application/x-www-form-urlencoded"}
    assert local.http.post("/v1/deploys", content='{"name": 42}', headers=as_curl).is_success

    assert sent.items() <= deploy.items()
    assert [row["name"] for row in local.json("/v1/deploys", since_ms=DAY)] == ["42", "v2 <b>"]
    assert [row["name"] for row in local.json("/v1/deploys", since_ms=DAY, queue="emails")] == [
        "42"
    ]
    pages = {
        pattern: local.get("/error", error_group=row["error_group"], since_ms=DAY).text
        for pattern, row in groups(local).items()
    }
    assert re.search("Came with deploy .*v2 &lt;b&gt;", pages["Out of stock"])
    assert "with deploy" not in pages["No route"]
    assert "Deploy v2 &lt;b&gt;" in local.get("/", since_ms=DAY).text
    with connect(local.url) as assistant:
        told = {
            row["sample"]: row.get("came_with_deploy") for row in assistant.data("errors")["errors"]
        }
        assert (told["Out of stock"], told["No route"]) == ("v2 <b>", None)
        assert assistant.data("incidents")["latest_deploys"][1]["name"] == "v2 <b>"


def test_an_error_is_resolved_and_reopened(local):
    route, group = "/v1/errors/{error_group}/resolve", groups(local)["No route"]["error_group"]

    assert write(local, "POST", route, 200, error_group=group)["status"] == "resolved"
    assert [*groups(local, status="resolved", limit=1)] == ["No route"]
    assert "No route" not in groups(local, status="open,regressed")
    assert "No route" not in local.get("/errors", since_ms=DAY).text
    assert "No route" in local.get("/errors", since_ms=DAY, status="resolved").text

    assert write(local, "DELETE", route, 200, error_group=group)["status"] == "open"
    assert groups(local, status="resolved") == {}


def test_an_error_that_is_muted_in_one_queue_stays_open_in_the_other(local):
    group = groups(local)["Mailbox full"]["error_group"]
    mute = write(local, "POST", "/v1/mutes", 201, {"error_group": group, "queue": "emails"})

    assert [*groups(local, queue="emails", status="muted")] == ["Mailbox full"]
    assert groups(local, status="muted") == {}
    assert local.json("/v1/mutes", queue="emails") == [mute]
    assert not any(row["muted"] for row in local.json("/v1/incidents"))

    write(local, "DELETE", "/v1/mutes/{mute_id}", 200, mute_id=mute["mute_id"])
    assert groups(local, queue="emails", status="muted") == {}


def test_an_incident_is_muted_and_closed_before_the_collector_has_looked(local):
    def queues(**filters):
        return [row["queue"] for row in local.json("/v1/incidents", **filters)]

    mute = write(
        local, "POST", "/v1/mutes", 201, {"queue": "a", "for": "2h", "reason": "Moving its workers"}
    )
    assert write(local, "POST", "/v1/incidents/{incident_id}/close", 200, incident_id=2)[
        "closed_at"
    ]

    assert [row["queue"] for row in local.json("/v1/incidents") if row["muted"]] == ["a"]
    for page in ("/", "/incidents", "/queue/a", "/incident?id=1"):
        assert "Moving its workers" in local.http.get(page).text, page
    assert "Moving its workers" not in local.get("/incidents", queue="b").text
    assert (queues(open="true"), queues(open="false")) == (["c", "a"], ["b"])
    assert [queues(limit=1, offset=n) for n in range(4)] == [["c"], ["a"], ["b"], []]
    write(local, "DELETE", "/v1/mutes/{mute_id}", 200, mute_id=mute["mute_id"])


def test_a_mute_expires(local):
    mute = write(local, "POST", "/v1/mutes", 201, {"kind": "Queue-Stuck", "for": "0.2s"})
    assert (mute["kind"], mute["until"] - mute["at"]) == ("queue_stuck", 200)
    wait_for(lambda: local.json("/v1/mutes") == [])


def test_answers_to_an_incident_show_at_once_with_who_gave_them(local):
    route = "/v1/incidents/{incident_id}/"
    note = {"text": "Restarted with redis://app:hunter2secret@cache:6379"}

    assert write(local, "POST", route + "acknowledge", 200, incident_id=3)["acknowledged_by"]
    write(local, "POST", route + "notes", 201, note, incident_id=3)
    closed = write(local, "POST", route + "close", 200, incident_id=3)

    assert closed["closed_at"]
    by_people = [each for each in closed["timeline"] if each["by"] and each["event"] != "deploy"]
    assert {each["by"] for each in by_people} == {"localhost"}
    assert [each["event"] for each in by_people] == ["acknowledged", "note", "closed"]
    assert by_people[1]["text"] == "Restarted with redis://app:[redacted]@cache:6379"


def test_a_form_needs_the_token_of_its_own_browser(guarded, client):
    ann, other = (client(guarded.url, **BROWSER, **{"x-user": "ann"}) for _ in range(2))

    def form_of(browser):
        page = browser.get("/ops/incident?id=1").text
        form = re.search(r'action="/ops/-/write".*?value="acknowledge".*?</form>', page, re.S)[0]
        return dict(re.findall(r'name="(\w+)" value="([^"]*)"', form))

    form, before = form_of(ann), count_actions(guarded)
    for token in ("", form_of(other)["csrftoken"]):
        assert ann.post("/ops/-/write", data=form | {"csrftoken": token}).status_code == 403
    elsewhere = {"origin": "https://elsewhere.test"}
    assert ann.post("/ops/-/write", data=form, headers=elsewhere).status_code == 403
    assert count_actions(guarded) == before

    assert ann.post("/ops/-/write", data=form).headers["location"] == "/ops/incident?id=1"
    assert ann.get("/v1/incidents/1").json()["acknowledged_by"] == "ann"
    away = ann.post("/ops/-/write", data=form | {"next": "//elsewhere.test"})
    assert away.headers["location"] == "/ops/"


def test_the_longest_note_is_kept_whole(local):
    note = {"text": "再" * 4000}
    incident = write(local, "POST", "/v1/incidents/{incident_id}/notes", 201, note, incident_id=1)
    assert incident["timeline"][-1]["text"] == note["text"]
