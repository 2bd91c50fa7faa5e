"""Who is let in: tokens, single sign-on and host names."""

import re

import pytest

from collector.core.errors import UsageError
from collector.core.settings import Settings
from datasette_plugins.api import ROUTES
from datasette_plugins.site import Site
from tests.api.guarded import (
    BEARER,
    BROWSER,
    PASSWORD,
    PROBES,
    SIGN_ON,
    TOKEN,
    access_lines,
    locked_server,
    log_in,
    submit,
)


@pytest.fixture(scope="module")
def locked(history, tmp_path_factory):
    with locked_server(history, tmp_path_factory.mktemp("locked"), has_log=True) as server:
        yield server


@pytest.fixture(scope="module")
def signed_on(history, tmp_path_factory):
    settings = SIGN_ON | {"INSTANCE_NAME": "<eu> prod"}
    with locked_server(history, tmp_path_factory.mktemp("sso"), **settings) as server:
        yield server


@pytest.fixture(scope="module")
def every_path(api):
    """A path for each route that Datasette has, whoever registered it."""
    listed = [route.pattern for route, _ in Site(Settings(store_enabled=False))._routes()]
    record = api.json("/v1/jobs/twice")["record"]
    pages = ["/history", "/history/jobs", f"/history/jobs/{record}", "/history/job_contents"]
    pages += [f"/history/{name}" for name in ("failures", "slowest_jobs", *ROUTES.values())]
    paths = ["/", "/.json", "/history.db", "/history.json?sql=select+1", "/-/search?q=creme"]
    paths += [page + format for page in pages for format in ("", ".json", ".csv", ".blob")]
    for pattern in listed:
        if not any(re.match(pattern, path) for path in paths):
            path = re.sub(r"\(\?P<format>([a-z]+)[^)]*\)", r"\1", pattern)
            path = re.sub(r"\(\?P<\w+>([a-z]+)\|[^)]*\)", r"\1", path)
            path = re.sub(r"\(\?P<\w+>[^)]*\)", "twice", path)
            path = re.sub(r"\?:|\|\w+|[$^?()\\]", "", path)
            assert re.match(pattern, path), f"Add a path for {pattern} to this test."
            paths.append(path)
    return paths


def test_every_route_is_closed_without_credentials(locked, every_path):
    public = {"/-/login", "/favicon.ico", "/-/static/twice", "/static/twice"}
    assert public < set(every_path)
    for path in set(every_path) - public:
        for method in ("GET", "HEAD", "POST", "OPTIONS"):
            assert locked.http.request(method, path).status_code == 401, (method, path)
        assert locked.http.get(path, headers=BROWSER).headers["location"].startswith("/-/login?")
    assert all(locked.get(path).is_success for path in (*PROBES, "/-/login", "/-/static/app.css"))


def test_no_page_shows_a_secret(locked, client, every_path):
    script = client(locked.url, **BEARER)
    for path in every_path:
        reply = script.get(path)
        assert reply.status_code not in (401, 500), path
        assert not re.search("(word|token|redis)-471|pbkdf2_", reply.text), path
    assert not re.search("(word|token|redis)-471", locked.log)


def test_by_default_users_and_their_logins_are_logged_but_scripts_are_not(locked, client):
    before = len(access_lines(locked))
    browser = client(locked.url)
    log_in(browser, "wrong")
    log_in(browser)
    client(locked.url, **BEARER).get("/v1/queues")
    submit(browser, browser.get("/names"), "/-/logout")
    lines = access_lines(locked)[before:]
    happened = [re.search('(?:event|path)="(.*?)"', line)[1] for line in lines]
    assert happened == ["wrong password", "logged in", "/names", "logged out"]
    assert PASSWORD not in locked.log


@pytest.mark.parametrize(
    ("header", "status"),
    [
        (f"Bearer {TOKEN}", 200),
        (f"bearer  {TOKEN}", 200),
        (f"Bearer {TOKEN}x", 401),
        (TOKEN, 401),
        ("Bearer", 401),
        ("Bearer é".encode(), 401),
        ("Basic !", 401),
    ],
)
def test_tokens(locked, header, status):
    assert locked.http.get("/v1/queues", headers={"authorization": header}).status_code == status


def test_the_proxy_names_the_user_and_the_header_names_the_instance(signed_on, client):
    page = client(signed_on.url, **{"x-user": "zoë@example.com".encode()}).get("/names")
    assert re.search('class="user [^>]*>zoë@example.com<', page.text)
    assert re.search('class="instance [^>]*>&lt;eu&gt; prod<', page.text)
    assert " · &lt;eu&gt; prod · Hoofprint</title>" in page.text
    assert "Log out" not in page.text
    assert client(signed_on.url, **BEARER).get("/v1/queues").is_success


def test_a_user_named_root_has_no_database_outside_the_limits(signed_on, client):
    root = client(signed_on.url, **{"x-user": "root"})
    assert root.get("/history.json?sql=select+1").status_code == 200
    assert root.get("/_internal.json?sql=select+1").status_code == 404


@pytest.mark.parametrize(
    ("source", "headers", "cause"),
    [
        ("127.0.0.2", [("x-user", "ann")], "TRUSTED_PROXIES"),
        ("127.0.0.2", [("x-user", "ann"), ("x-forwarded-for", "127.0.0.1")], "TRUSTED_PROXIES"),
        ("127.0.0.1", [], "header X-User"),
        ("127.0.0.1", [("x-user", "")], "header X-User"),
        ("127.0.0.1", [("x_user", "ann")], "header X-User"),
        ("127.0.0.1", [("x-user", "ann"), ("x-user", "bob")], "header X-User"),
    ],
)
def test_only_a_trusted_proxy_can_name_a_user(signed_on, client, source, headers, cause):
    visitor = client(signed_on.url, source)
    for accept in ("text/html", "application/json"):
        reply = visitor.get("/v1/queues", headers=[*headers, ("accept", accept)])
        assert (reply.status_code, cause in reply.text) == (401, True)
        assert reply.headers["content-type"].startswith(accept)


def test_single_sign_on_alone_is_protection_enough(serve, caplog):
    sign_on = {"AUTH_USER_HEADER": "X-User", "TRUSTED_PROXIES": "127.0.0.1"}
    server = serve(ALLOW_ANONYMOUS="true", LOG_ACCESS="none", **sign_on)
    assert server.get("/v1/queues").status_code == 401
    assert server.http.get("/v1/queues", headers={"x-user": "ann", "host": "jobs.test"}).is_success
    assert "Access:" not in caplog.text
    serve(**sign_on).http.get("/v1/queues", headers={"x-user": "ann"})
    assert "Access:" in caplog.text


def test_without_credentials_only_loopback_names_are_served(api):
    def status(host, path="/v1/queues"):
        return api.http.get(path, headers={"host": host}).status_code

    assert {status(host) for host in ("localhost:1", "[::1]:80", "[::1]", "app.localhost")} == {200}
    assert {status(host) for host in ("jobs.test", "localhost.test", "127.0.0.1.test")} == {403}
    assert {status("jobs.test", probe) for probe in PROBES} == {200}


def test_any_name_is_served_with_credentials_or_by_choice(locked, serve):
    for server in (locked, serve(ALLOW_ANONYMOUS="true")):
        assert server.http.get("/v1/queues", headers=BEARER | {"host": "jobs.test"}).is_success


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [
        ("API_TOKEN", "é", "ASCII"),
        ("BASE_URL", "/history/", "/hoofprint/"),
        ("BASE_URL", "/queues/", "/hoofprint/"),
        ("BASE_URL", "/incidents/", "/hoofprint/"),
    ],
)
def test_unsafe_settings_stop_the_start(serve, name, value, remedy):
    with pytest.raises(UsageError, match=f"{name}.*{remedy}"):
        serve(**{name: value})


def test_an_open_address_without_a_login_stops_the_command(make_hoofprint):
    result = make_hoofprint().call("serve", SERVER_HOST="0.0.0.0")
    assert result.returncode == 2
    assert re.search("SERVER_HOST.*CONSOLE_PASSWORD", result.stderr)
