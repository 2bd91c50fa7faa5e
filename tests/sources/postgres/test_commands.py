"""The commands and the console on PostgreSQL, and what each says of a wrong set-up."""

import re
from contextlib import closing

import pytest

from collector.core.errors import SourceDown, UsageError
from collector.core.settings import load
from collector.incidents.limits import SPEED_VARIABLE
from collector.model.queues import QueueNames
from collector.sources.connect import connect
from tests.support import wait_for


def ask(**environment):
    settings = load(environment)
    with closing(connect(settings, QueueNames(settings))) as source:
        return source.now_ms()


def statements(text, start):
    line = next(line for line in text.splitlines() if start in line)
    return re.findall(r"[A-Z]{4,} [^;]+;", line[line.index(start) :])


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"REDIS_URL": "redis://127.0.0.1:1"}, "Both REDIS_URL and POSTGRES_URL"),
        ({"REDIS_ADDR": "127.0.0.1:1"}, "Both REDIS_ADDR and POSTGRES_URL"),
        ({"POSTGRES_URL": "postgres://u:hunter@2@127.0.0.1/db"}, "percent-encoded"),
        ({"POSTGRES_URL": "postgres://u:hunter%@127.0.0.1/db"}, "Percent-encode"),
        ({"POSTGRES_URL": "postgres://u:hunter@127.0.0.1/db?schema=x"}, "POSTGRES_SCHEMA"),
        ({"POSTGRES_SLOT": "My-Slot"}, "lower-case"),
        ({"POSTGRES_SLOT": "s", "STORE_ENABLED": "false"}, "needs STORE_ENABLED"),
    ],
)
def test_a_wrong_setting_is_named_and_no_password_is_shown(server, environment, message):
    with pytest.raises(UsageError, match=message) as caught:
        ask(**{"POSTGRES_URL": server.url()} | environment)
    assert "hunter" not in str(caught.value)


def test_a_missing_grant_gets_the_sql_that_gives_it(server, bullmq):
    server.sql("create role stranger login")
    with pytest.raises(SourceDown) as caught:
        ask(POSTGRES_URL=server.url("stranger"))
    for statement in statements(str(caught.value), "GRANT"):
        server.sql(statement)
    assert ask(POSTGRES_URL=server.url("stranger"))


def test_a_schema_that_is_absent_or_unknown_is_named(server, bullmq, make_hoofprint):
    with pytest.raises(SourceDown, match=r"POSTGRES_SCHEMA.*runMigrations"):
        ask(POSTGRES_URL=server.url(), POSTGRES_SCHEMA="other")
    server.sql("insert into bullmq.migration values (99, 'later', 6)")
    checked = make_hoofprint(REDIS_ADDR=None).call("check", "--postgres", server.url())
    assert checked.returncode == 0
    assert re.search(r"warn .* version 99.*Upgrade Hoofprint", checked.stdout)
    server.sql("update bullmq.migration set min_client_version = 7 where version = 99")
    with pytest.raises(SourceDown, match=r"version 99.*Upgrade Hoofprint"):
        ask(POSTGRES_URL=server.url())
    server.sql("delete from bullmq.migration where version = 99")


def test_the_sql_that_check_prints_makes_and_removes_a_slot(server, bullmq, queue, make_hoofprint):
    bullmq.run(queue)
    server.sql("create role plain login in role reader")
    hoofprint = make_hoofprint(POSTGRES_URL=server.url("plain"), POSTGRES_SLOT="mine")
    before = hoofprint.call("check")
    assert before.returncode == 1
    for statement in statements(before.stdout, "ALTER ROLE"):
        server.sql(statement)
    after = hoofprint.call("check")
    assert after.returncode == 0 and "Redis" not in after.stdout, after.stdout
    for statement in statements(after.stdout, "SELECT pg_drop"):
        server.sql(statement)
    assert not server.sql("select from pg_replication_slots union all select from pg_publication")


def test_the_live_pages_and_replay(server, bullmq, queue, make_hoofprint):
    hoofprint = make_hoofprint(POSTGRES_URL=server.url(), QUEUE_INCLUDE=queue).start()
    [kept] = bullmq.run(queue, "kept", {"fail": "no", "logs": ["a line"]})
    bullmq.stop_working()
    [removed] = bullmq.add(queue, "removed", {"fail": "no"}, removeOnFail=True)
    wait_for(lambda: hoofprint.rows("select 1 from unfinished_jobs"))
    for path, text in (
        ("/queues", queue),
        (f"/queue/{queue}?state=waiting", "removed"),
        (f"/job/live?queue={queue}&id={kept['id']}", "a line"),
        (f"/job/live?queue={queue}&id=no%00such", "PostgreSQL does not hold"),
    ):
        page = hoofprint.get(path).text
        assert text in page and "Redis" not in page, path
    bullmq.work(queue)
    wait_for(lambda: hoofprint.count() == 2)
    replayed = hoofprint.call("replay", "--yes", POSTGRES_URL=server.url("postgres"))
    assert "Retried 1, added 1" in replayed.stdout, replayed.stderr
    wait_for(lambda: hoofprint.count() == 4)
    assert hoofprint.count("id = ?", kept["id"]) == hoofprint.count("name = 'removed'") == 2
    assert hoofprint.count("id = ?", removed) == 1


def test_an_outage_is_an_incident_that_ends_with_it(server, bullmq, collect):
    hoofprint = collect(**{SPEED_VARIABLE: 60})
    wait_for(lambda: hoofprint.metric("hoofprint_source_up"))
    sql = "select wording, closed_at from incidents where kind = 'source_down'"
    server.stop()
    try:
        [incident] = wait_for(lambda: hoofprint.rows(sql))
    finally:
        server.start()
    assert "PostgreSQL" in incident["wording"] and not incident["closed_at"]
    wait_for(lambda: hoofprint.rows(sql)[0]["closed_at"])
