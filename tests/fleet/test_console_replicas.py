"""The fleet's console as it is run: in replicas, through outages, and with ad-hoc SQL."""

import asyncio
import re
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from time import time_ns

import httpx
import pytest

from collector.core.clock import HOUR, now_ms
from collector.core.errors import UsageError
from collector.core.settings import load
from collector.fleet.schema import FORMAT
from datasette_plugins import sessions
from datasette_plugins.history import fleet as fleet_history
from datasette_plugins.history.pools import REQUEST, RequestContext
from datasette_plugins.refusal import Refusal
from tests.support import Hoofprint, wait_for
from tests.support.clickhouse import Fleet
from tests.support.history import finish, seed

LOGIN = {"CONSOLE_PASSWORD": "horse", "CONSOLE_SESSION_SECRET": "s3" * 16, "API_TOKEN": "t"}


@pytest.fixture(scope="module")
def tables(engine):
    fleet = Fleet(engine)
    yield fleet
    fleet.drop()


@pytest.fixture(scope="module")
def console(tables, tmp_path_factory):
    """It starts before there are tables, as a user who may write."""
    folder = tmp_path_factory.mktemp("console")
    with Hoofprint(folder, "serve", "--fleet", CLICKHOUSE_URL=tables.url, **LOGIN) as server:
        server.http.headers["authorization"] = "Bearer t"
        server.first_reply = server.get("/v1/queues")
        seed(folder / "eu.db", [finish("=1+1")])
        tables.ship(folder / "eu.db")
        yield server


def hang_up(statement, run):
    raise ConnectionError


def ask(url, question):
    """Through the server's own layer, in this process."""

    async def request():
        history = fleet_history.FleetHistory(load({"CLICKHOUSE_URL": url}))
        REQUEST.set(RequestContext(history.main_pool, "/", {}))
        return [await history.run(question, "test") for _ in range(2)][-1]

    return asyncio.run(request())


def test_without_tables_it_says_so_and_recovers(console):
    assert console.first_reply.status_code == 503
    assert "has no history" in console.first_reply.json()["error"]
    assert [row["queue"] for row in console.json("/v1/queues")] == ["emails"]


def test_a_page_asks_each_thing_once_and_the_next_asks_again(console, tables):
    asked = []
    tables.set_fault(lambda statement, run: asked.append(statement) or run())
    try:
        assert [console.get("/schedulers").status_code for _ in range(2)] == [200, 200]
    finally:
        tables.set_fault(None)
    assert sum(b"watched_at from instances" in statement for statement in asked) == 2


def test_an_outage_is_a_503_that_fails_no_probe_and_recovers(console, tables):
    tables.set_fault(hang_up)
    try:
        replies = [console.get(path) for path in ("/v1/queues", "/", "/history?sql=select+1")]
        assert [console.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
    finally:
        tables.set_fault(None)
    for reply in replies:
        assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
        assert "does not answer" in reply.text
        assert tables.engine.password not in reply.text + console.log
    assert console.json("/v1/queues")


@pytest.mark.parametrize(("step", "remedy"), [(1, "Upgrade Hoofprint"), (-1, "Upgrade a shipper")])
def test_tables_of_another_format_are_refused_while_they_are_there(console, tables, step, remedy):
    tables.store.execute(f"insert into meta values ('format', {FORMAT + step}, {time_ns()})")
    try:
        wait_for(lambda: console.get("/v1/queues").status_code == 503)
        assert remedy in console.get("/v1/queues").text
        assert remedy in console.call("search", "--fleet").stderr
    finally:
        tables.store.execute(f"insert into meta values ('format', {FORMAT}, {time_ns()})")
    assert console.json("/v1/queues")


def test_a_wrong_password_is_named_but_not_shown(tables):
    with pytest.raises(Refusal) as refused:
        ask(tables.url.replace(tables.engine.password, "wr0ng"), print)
    assert refused.value.status == 503
    assert "Check the user and the password" in refused.value.message
    assert "wr0ng" not in refused.value.message


def test_the_wait_is_bounded_for_a_user_who_cannot_set_limits(console, tables, monkeypatch, caplog):
    fleet_history._warn_of_unset.cache_clear()
    assert ask(tables.reader_url, lambda store: store.tuples("select 1")) == [(1,)]
    [warning] = caplog.messages
    assert "Set max_execution_time = 10 and max_memory_usage = 2147483648" in warning

    monkeypatch.setattr(fleet_history, "_WAIT_SECONDS", 0.2)
    released = threading.Event()
    with pytest.raises(Refusal) as refused:
        ask(tables.reader_url, lambda store: released.wait())
    released.set()
    assert "no answer in 0.2 seconds" in refused.value.message


def test_replicas_share_a_login_and_a_logout(console, tables, make_hoofprint):
    """The second was not running at the login, which is all that a restart means to it."""
    headers = {"host": "fleet.test", "accept": "text/html"}

    def log_in():
        form = browser.get(f"{console.url}/-/login").text
        token = re.search(r'"csrftoken" value="(.+?)"', form)[1]
        browser.post(f"{console.url}/-/login", data={"password": "horse", "csrftoken": token})
        return {"csrftoken": token}, dict(browser.cookies)

    def status(server, cookies):
        url = f"{server.url}/v1/instances"
        return httpx.get(url, headers=headers, cookies=cookies, trust_env=False).status_code

    with httpx.Client(headers=headers, trust_env=False) as browser:
        _, bystander = log_in()
        browser.cookies.clear()
        form, copy = log_in()
        settings = LOGIN | {"CLICKHOUSE_URL": tables.reader_url, "CONSOLE_SQL_ENABLED": "false"}
        other = make_hoofprint("serve", "--fleet", **settings).start()
        assert [status(console, copy), status(other, copy)] == [200, 200]
        assert "turned off" in browser.get(f"{other.url}/history").text
        assert browser.get(f"{other.url}/history.json?sql=select+1").status_code == 403

        assert browser.post(f"{console.url}/-/logout", data={"csrftoken": "x"}).status_code == 403
        assert browser.post(f"{console.url}/-/logout", data=form).status_code == 302
        assert status(console, copy) == 302
        wait_for(lambda: status(other, copy) == 302)
        assert status(other, bystander) == 200
        assert tables.rows("select kind, who, details from actions") == [
            ("logout", "console", "{}")
        ]

        # The other replica's user may not write.
        form, copy = log_in()
        refused = browser.post(f"{other.url}/-/logout", data=form)
        assert "other replicas could not be told" in refused.text
        assert "lists the grants" in refused.text
        assert (status(other, copy), status(console, dict(browser.cookies))) == (302, 302)

    # A session that may have ended is not let in, even where the history can be read.
    tables.set_fault(lambda sql, run: hang_up(sql, run) if b"from actions" in sql else run())
    try:
        wait_for(lambda: status(console, bystander) == 503)
    finally:
        tables.set_fault(None)
    assert status(console, bystander) == 200


def test_a_session_ends_with_time_or_with_either_secret(monkeypatch):
    def of(**changes):
        return sessions.SignedSessions(load(LOGIN | changes), history=None)

    session, now = of().begin(), now_ms()
    assert of().resume(session)
    assert not any(map(of().resume, ("", ".", "é.é.é", f"9{session}", session[:-2])))
    assert not of(CONSOLE_PASSWORD="mule").resume(session)
    assert not of(CONSOLE_SESSION_SECRET="t4" * 16).resume(session)
    assert not of(CONSOLE_PASSWORD="").resume(of(CONSOLE_PASSWORD="").begin())
    for hours, is_open in ((-1, True), (11, True), (12, False)):
        monkeypatch.setattr(sessions, "now_ms", lambda hours=hours: now + hours * HOUR)
        assert of().resume(session) == is_open
    for secret in ("", "short"):
        with pytest.raises(UsageError, match="CONSOLE_SESSION_SECRET"):
            of(CONSOLE_SESSION_SECRET=secret)


def test_the_embedded_engine_serves_what_was_shipped_to_its_folder(make_hoofprint, tmp_path):
    url = f"chdb://{tmp_path}/engine"
    server = make_hoofprint("serve", "--fleet", CLICKHOUSE_URL=url, INSTANCE_NAME="eu")
    seed(server.db_path, [finish("7")])
    assert server.call("ship", "--once").returncode == 0
    server.start()
    assert server.json("/v1/jobs/7")["instance"] == "eu"
    assert server.get("/").status_code == 200
    assert server.json("/history.json", sql="select getSetting('readonly')")["rows"] == [[1]]


def test_sql_is_read_only_and_limited_though_the_user_may_write(console):
    names = ("readonly", "max_execution_time", "max_memory_usage")
    sql = "select " + ", ".join(f"getSetting('{name}')" for name in names) + "; -- as pasted"
    assert console.json("/history.json", sql=sql)["rows"] == [[1, 10, 2 * 2**30]]
    for sql, rows in (("* from numbers(5000)", 1000), ("repeat('x', 999999) from numbers(20)", 8)):
        reply = console.get("/history.json", sql=f"select {sql}")
        assert (len(reply.json()["rows"]), reply.headers["hoofprint-truncated"]) == (rows, "true")


def test_sql_gives_job_text_as_text(console):
    sql = "select id, '<b>file(' as tag, [1] as list from jobs"
    assert console.get("/history.csv", sql=sql).text == 'id,tag,list\r\n"\'=1+1",<b>file(,[1]\r\n'
    assert "<td>&lt;b&gt;file(</td>" in console.get("/history", sql=sql).text
    wrong = console.get("/history", sql="select nope from jobs")
    assert wrong.status_code == 400
    assert "UNKNOWN_IDENTIFIER" in wrong.text
    assert "select nope from jobs</textarea>" in wrong.text


def test_sql_cannot_write_or_reach_outside_the_history(console, tables, tmp_path):
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def handle(self):
            requests.append(self.client_address)

    own, out = tmp_path / "own.csv", tmp_path / "out.csv"
    own.write_text("private\n")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.csv"
        refused = {
            "truncate table jobs": "Only one SELECT",
            "select 1; truncate table jobs": "Multi-statements",
            "select 1) union all (select 2": "Syntax error",
            "select 1 settings readonly = 0": "SETTINGS",
            f"select 1 into outfile '{out}'": "OUTFILE",
            f"select * from file('{own}')": "cannot use file",
            f"select `\\x66ile`('{own}')": "cannot use file",
            f"select * apply file from (select '{own}')": "cannot use file",
            f"select * from `{own}`": "Unknown table",
            f"select * from default.`{own}`": "the database default",
            f"select * from url /* */ ('{url}')": "cannot use url",
            f"select 'a' in url('{url}')": "cannot use url",
            "select * from system.processes": "the database system",
        }
        replies = {sql: console.get("/history.json", sql=sql) for sql in refused}
        server.shutdown()
    for sql, reply in replies.items():
        assert reply.status_code == 400, sql
        assert refused[sql] in reply.json()["error"]
    assert not (requests or out.exists())
    assert tables.rows("select count() from jobs") == [(1,)]
