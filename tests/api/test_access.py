"""Logins, tokens, host names, and BASE_URL behind nginx."""

import html
import re
import subprocess
import sys

import httpx
import pytest

from datasette_plugins.api import ROUTES
from tests.support import Hoofprint, Process, free_port, program, wait_for

PASSWORD, TOKEN, REDIS_PASSWORD = "pässword-4711", "token-4712", "redis-4713"
BEARER = {"authorization": f"Bearer {TOKEN}"}
BROWSER = {"accept": "text/html"}
PROBES = ("/health", "/healthz", "/ready", "/readyz", "/metrics")
LIST_ROUTES = """
from datasette_plugins import app, site
from collector.settings import Settings
app.build(Settings(store_enabled=False))
print(*(route.pattern for route, _ in site.Site(Settings())._routes()), sep="\\n")
"""
NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
  uwsgi_temp_path tmp; scgi_temp_path tmp;
  server {{
    listen 127.0.0.1:{port};
    location /ops/jobs/ {{
      proxy_pass {upstream};
      proxy_set_header Host $http_host;
      proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
      proxy_set_header X-Forwarded-Proto $scheme;
    }}
  }}
}}
"""


def locked_server(history, directory, **settings):
    secrets = {"CONSOLE_PASSWORD": PASSWORD, "API_TOKEN": TOKEN, "REDIS_PASSWORD": REDIS_PASSWORD}
    return Hoofprint(
        directory,
        "serve",
        STORE_DB_PATH=history.path,
        TRUSTED_PROXIES="127.0.0.1",
        **secrets | settings,
    )


@pytest.fixture(scope="module")
def locked(history, tmp_path_factory):
    with locked_server(history, tmp_path_factory.mktemp("locked")) as server:
        yield server


@pytest.fixture(scope="module")
def prefixed(history, tmp_path_factory):
    with locked_server(history, tmp_path_factory.mktemp("base"), BASE_URL="ops/jobs") as server:
        yield server


@pytest.fixture
def client(cleanup):
    return lambda url, **headers: cleanup.enter_context(
        httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False, verify=False)
    )


@pytest.fixture(scope="module")
def every_path(api):
    """A path for each route that Datasette has, whoever registered it."""
    listed = subprocess.check_output([sys.executable, "-c", LIST_ROUTES], text=True)
    record = api.json("/v1/jobs/twice")["record"]
    pages = ["/history", "/history/jobs", f"/history/jobs/{record}", "/history/job_details"]
    pages += [f"/history/{name}" for name in ("failures", "slowest_jobs", *ROUTES.values())]
    paths = ["/", "/.json", "/history.db", "/history.json?sql=select+1", "/-/search?q=creme"]
    paths += [page + format for page in pages for format in ("", ".json", ".csv", ".blob")]
    for pattern in listed.splitlines():
        if not any(re.match(pattern, path) for path in paths):
            path = re.sub(r"\(\?P<format>([a-z]+)[^)]*\)", r"\1", pattern)
            path = re.sub(r"\(\?P<\w+>([a-z]+)\|[^)]*\)", r"\1", path)
            path = re.sub(r"\(\?P<\w+>[^)]*\)", "twice", path)
            path = re.sub(r"\?:|\|\w+|[$^?()\\]", "", path)
            assert re.match(pattern, path), f"Add a path for {pattern} to this test."
            paths.append(path)
    return paths


def log_in(browser, password=PASSWORD, page="/-/login"):
    form = browser.get(page, headers=BROWSER, follow_redirects=True)
    return browser.post(form.url, data={"username": "console", "password": password})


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


def test_a_login_leads_back_to_the_page_and_a_logout_ends_it(locked, client):
    browser = client(locked.url)
    assert log_in(browser, "wrong").status_code == 200
    assert browser.get("/v1/queues").status_code == 401

    reply = log_in(browser, page="/history/search?q=a+b")
    assert reply.headers["location"] == "/history/search?q=a+b"
    assert "HttpOnly" in reply.headers["set-cookie"]
    cookies = f'theme={{"a": 1, "b": 2}}; ds_actor={browser.cookies["ds_actor"]}'
    assert browser.get("/v1/queues", headers={"cookie": cookies}).status_code == 200

    assert browser.post("/-/logout", data={"csrftoken": "forged"}).status_code == 403
    browser.get("/-/logout")
    browser.post("/-/logout", data={"csrftoken": browser.cookies["ds_csrftoken"]})
    assert browser.get("/v1/queues").status_code == 401


@pytest.mark.parametrize("target", ["//other.test", "https://other.test", "/%5Cother.test"])
def test_a_login_never_leads_to_another_site(locked, client, target):
    assert log_in(client(locked.url), page=f"/-/login?next={target}").headers["location"] == "/"


def test_cookies_are_secure_behind_https(locked, client):
    reply = log_in(client(locked.url, **{"x-forwarded-proto": "https"}))
    assert reply.headers["set-cookie"].endswith("; Secure")


def test_login_attempts_are_limited_per_client(locked, client):
    guesser = client(locked.url, **{"x-forwarded-for": "192.0.2.1"})
    statuses = [log_in(guesser, "wrong").status_code for _ in range(20)]
    assert statuses[:10] == [200] * 10
    assert 429 in statuses
    assert log_in(client(locked.url, **{"x-forwarded-for": "192.0.2.2"})).is_redirect


def test_a_browser_over_the_login_limit_gets_a_page(locked, client):
    browser = client(locked.url, **BROWSER, **{"x-forwarded-for": "192.0.2.3"})
    reply = wait_for(lambda: (reply := log_in(browser, "wrong")).status_code == 429 and reply)
    assert re.search('role="alert">Too many login attempts. Try again in [1-6] second', reply.text)
    assert "retry-after" in reply.headers


def test_a_login_page_left_open_over_a_restart_still_works(locked, client):
    from_before = {"cookie": "ds_csrftoken=void", "x-forwarded-for": "192.0.2.4"}
    assert log_in(client(locked.url, **from_before)).is_redirect


def test_a_large_login_is_not_read(locked):
    assert locked.http.post("/-/login", content="x" * 70_000).status_code == 413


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
        ("SERVER_HOST", "0.0.0.0", "CONSOLE_PASSWORD"),
        ("API_TOKEN", "é", "ASCII"),
        ("BASE_URL", "/history/", "/hoofprint/"),
        ("BASE_URL", "/queues/", "/hoofprint/"),
    ],
)
def test_unsafe_settings_stop_the_start(make_hoofprint, name, value, remedy):
    result = make_hoofprint().call("serve", **{name: value})
    assert result.returncode == 2
    assert name in result.stderr
    assert remedy in result.stderr


def test_probes_answer_with_and_without_the_base_path(prefixed):
    assert all(
        prefixed.get(base + path).is_success for base in ("", "/ops/jobs") for path in PROBES
    )


@pytest.mark.parametrize("ending", ["", "/"], ids=["prefix kept", "prefix stripped"])
def test_base_url_behind_nginx(prefixed, client, cleanup, tmp_path, ending):
    port = free_port()
    (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, upstream=prefixed.url + ending))
    command = [program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
    nginx = cleanup.enter_context(Process(command, tmp_path))
    origin = httpx.URL(f"http://127.0.0.1:{port}")
    browser = client(origin)
    nginx.wait_until(lambda: browser.get("/ops/jobs/ready"), ignoring=httpx.TransportError)

    reply = log_in(browser, page="/ops/jobs/history")
    assert reply.headers["location"] == "/ops/jobs/history"
    assert "Path=/ops/jobs/;" in reply.headers["set-cookie"]
    assert browser.get("/ops/jobs/history/").headers["location"] == "/ops/jobs/history"
    further = browser.get("/ops/jobs/v1/search?state=Failed").links["next"]["url"]
    assert browser.get(further).json()

    for path in ("", "history", "history/jobs", "history/failures", "history/search?q=creme"):
        page = browser.get(f"/ops/jobs/{path}", follow_redirects=True)
        assert page.status_code == 200
        links = re.findall(r'(?:href|src|action)="([^"]+)"', page.text)
        urls = [page.url.join(html.unescape(link)) for link in links]
        paths = {url.path for url in urls if url.netloc == origin.netloc}
        assert paths
        assert [own for own in paths if not re.match("/ops/jobs/(?!ops/)", own)] == [], path
