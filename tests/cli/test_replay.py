"""`hoofprint replay`, against real workers."""

import html
import json
import re
import shlex
import signal
import subprocess
from contextlib import closing

import pytest

from collector.core.clock import HOUR, MINUTE, now_ms
from collector.model import replay
from collector.store import meta
from collector.store.database import open_for_writing
from collector.store.write import actions
from tests.support import BullMQ, Console, Hoofprint, RedisServer, wait_for
from tests.support.replication import Sentinel

DOWN = {"fail": "Down"}
GONE = {"removeOnFail": True, "removeOnComplete": True}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="module")
def collector(server, tmp_path_factory):
    with Hoofprint(tmp_path_factory.mktemp("replay"), "collect", REDIS_URL=server.url) as collector:
        yield collector


@pytest.fixture(scope="module")
def console(collector):
    with Console(collector.directory) as console:
        yield console


@pytest.fixture(scope="module")
def bullmq(server):
    with BullMQ(server) as bullmq:
        yield bullmq


@pytest.fixture
def run(cli, collector, server):
    def run(*arguments, **options):
        settings = {"STORE_DB_PATH": collector.db_path, "REDIS_URL": server.url}
        return cli("replay", *arguments, **settings | options)

    def outcomes(queue):
        printed = run("--queue", queue, "--yes", "--json", "--rate", 1000).stdout
        lines = map(json.loads, printed.splitlines())
        return {line["id"]: (line["outcome"], line["reason"]) for line in lines}

    run.outcomes = outcomes
    return run


def fail(collector, bullmq, queue, jobs):
    """Workers start only once the jobs are stored, so that no payload is missed."""
    ids = bullmq.add_jobs(queue, [{"name": "send", "data": {}, "opts": {}} | job for job in jobs])
    stored = "select 1 from unfinished where queue = ?"
    wait_for(lambda: len(collector.rows(stored, queue)) == len(jobs))
    bullmq.work(queue, behaviour=DOWN)
    wait_for(lambda: collector.count("queue = ? and state = 'Failed'", queue) >= len(jobs))
    bullmq.stop_working()
    return ids


@pytest.mark.parametrize("version", ["4", "5.12", "5", "6"])
def test_held_and_removed_jobs_run_again_and_resolve_their_failures(
    version, run, collector, console, server
):
    queue, data = f"orders{version}", {"to": "Zoë", "price": 1.5, "lines": [None, 2**53 - 1]}
    options = {"attempts": 2, "backoff": {"type": "fixed", "delay": 1}, "priority": 3, "by": "x"}
    with BullMQ(server, version) as bullmq:
        jobs = [{}, {"data": data, "opts": GONE | options}, {"opts": GONE | {"jobId": "order-7"}}]
        held, removed, own = fail(collector, bullmq, queue, jobs)
        server.client.hset(f"bull:{queue}:meta", "opts.maxLenEvents", 77_777)
        settings = server.client.hgetall(f"bull:{queue}:meta")

        assert run.outcomes(queue) == {
            held: ("retried", None),
            removed: ("added", None),
            own: ("added", None),
        }
        assert {outcome for outcome, _ in run.outcomes(queue).values()} <= {"skipped"}
        assert server.client.hgetall(f"bull:{queue}:meta") == settings

        original = console.json(f"/v1/jobs/{removed}", queue=queue)
        new_id = original["replayed_as"]["id"]
        stored = json.loads(server.client.hget(f"bull:{queue}:{new_id}", "opts"))
        assert (GONE | options).items() <= stored.items()
        before = len(bullmq.finishes())
        bullmq.work(queue)
        again = {job["id"]: job for job in bullmq.finishes(before + 3)[before:]}
    assert again.keys() == {held, new_id, own}
    assert (again[new_id]["name"], again[new_id]["data"]) == ("send", data)
    wait_for(lambda: collector.count("queue = ? and resolved_at", queue) == 3)
    assert run.outcomes(queue) == {}
    assert new_id in console.get("/job", queue=queue, id=removed).text
    assert f"record={original['record']}" in console.get("/job", queue=queue, id=new_id).text


def test_what_cannot_run_as_it_was_is_skipped_with_its_reason(
    run, collector, console, bullmq, server
):
    jobs = {
        "secret": {"data": {"password": "hunter2hunter2"}},
        "link": {"data": {"html": '<a href="https://shop.test/reset?token=Zk81hQp0Lm37xWv9Tt5a">'}},
        "option": {"opts": {"apiKey": "hunter2hunter2"}},
        "large": {"data": {"text": "word " * 100_000}},
        "reused": {},
    }
    for id, job in jobs.items():
        job["opts"] = job.get("opts", {}) | GONE | {"jobId": id}
    fail(collector, bullmq, "odd", jobs.values())
    child = {"name": "page", "queueName": "odd", "opts": GONE | {"jobId": "child"}}
    bullmq.add_flow({"name": "book", "queueName": "books", "children": [child]})
    wait_for(lambda: collector.rows("select 1 from unfinished where id = 'child'"))
    bullmq.work("odd", behaviour=DOWN)
    wait_for(lambda: collector.count("id = 'child'"))
    bullmq.stop_working()
    bullmq.add("odd", jobId="reused")

    found = run.outcomes("odd")

    words = {"secret": "redacted", "large": "too large", "reused": "another job", "child": "flow"}
    words |= {"link": "redacted", "option": "redacted"}
    assert {id: outcome for id, (outcome, why) in found.items() if words[id] in why} == (
        dict.fromkeys(words, "skipped")
    )
    assert server.client.lrange("bull:odd:wait", 0, -1) == ["reused"]
    told = run("--queue", "odd").stderr
    assert re.search("Skip 3 jobs. BullMQ has deleted it, and a secret .*removeOnFail", told)
    redacted = {id: console.json(f"/v1/jobs/{id}", queue="odd")["redacted"] for id in jobs}
    assert redacted == dict.fromkeys(jobs, False) | {"secret": True, "link": True}
    bullmq.queue("odd", "pause")
    assert "paused" in run.outcomes("odd")["reused"][1]
    server.client.hset("bull:odd:meta", "version", "bullmq:7.0.0")
    assert "bullmq:7.0.0" in run.outcomes("odd")["reused"][1]


def test_a_job_with_a_secret_is_retried_whole_if_bullmq_keeps_it(run, collector, bullmq, server):
    job = {"data": {"password": "hunter2hunter2"}, "opts": {"removeOnFail": {"age": 604800}}}
    [id] = fail(collector, bullmq, "kept", [job])
    assert run.outcomes("kept") == {id: ("retried", None)}
    assert json.loads(server.client.hget(f"bull:kept:{id}", "data")) == job["data"]


def test_it_shows_the_plan_and_asks_and_can_be_interrupted(run, collector, bullmq, server):
    fail(collector, bullmq, "many", [{"opts": GONE}] * 20)

    def waiting():
        return server.client.llen("bull:many:wait")

    refused = run("--queue", "many", input="n\n", exit_code=1).stderr
    assert "many: Add 20 jobs anew" in refused and "Nothing was run again" in refused
    assert waiting() == 0

    command = [collector.command[0], "replay", "--queue", "many", "--yes", "--rate", "0.1"]
    with subprocess.Popen(command, env=collector.env, stderr=subprocess.PIPE) as slow:
        wait_for(waiting)
        assert "Another `hoofprint replay`" in run("--yes", exit_code=1).stderr
        slow.send_signal(signal.SIGINT)
        assert b"Interrupted" in slow.stderr.read()
    assert 0 < waiting() < 20

    run.outcomes("many")
    assert waiting() == 20


def test_a_replay_that_was_killed_before_its_add_is_made_up_for_once_that_is_known(
    run, collector, console, bullmq, cleanup
):
    (id,) = fail(collector, bullmq, "killed", [{"opts": GONE}])
    job = console.json(f"/v1/jobs/{id}", queue="killed")
    db = cleanup.enter_context(closing(open_for_writing(collector.db_path)))
    read_at = wait_for(lambda: meta.get(db, meta.READING_AT))
    actions.add(db, replay.of(job, "ann", read_at + 10 * MINUTE))
    assert "probably added" in run.outcomes("killed")[id][1]

    db.execute("update actions set at = ? where who = 'ann'", [read_at - MINUTE])
    assert run.outcomes("killed") == {id: ("added", None)}


@pytest.mark.parametrize("opts", [{"removeOnComplete": True}, GONE], ids=["retried", "added"])
def test_a_job_whose_new_run_the_history_lacks_is_not_run_a_third_time(
    opts, redis_server, start_bullmq, start_hoofprint, cli
):
    collector, bullmq = start_hoofprint("collect"), start_bullmq(redis_server)
    fail(collector, bullmq, "mail", [{"opts": opts}])
    collector.stop()

    def outcome():
        printed = cli("replay", "--yes", "--json", REDIS_URL=redis_server.url).stdout
        return json.loads(printed)["outcome"]

    assert outcome() != "skipped"
    bullmq.work("mail")
    bullmq.finishes(2)
    with closing(open_for_writing(collector.db_path)) as db:
        # As when the collector is back, and has not caught up with this queue.
        meta.put(db, meta.READING_AT, now_ms() + MINUTE)
        actions.expire(db, now_ms() + MINUTE)
    assert outcome() == "skipped"


def test_it_writes_behind_sentinel(run, collector, bullmq, server, cleanup, tmp_path):
    fail(collector, bullmq, "watched", [{"opts": GONE}])
    sentinel = cleanup.enter_context(Sentinel(tmp_path, server, password="watchword"))
    settings = {"ADDRS": sentinel.address, "MASTER": sentinel.name, "PASSWORD": "watchword"}
    settings = {f"REDIS_SENTINEL_{name}": value for name, value in settings.items()}
    run("--queue", "watched", "--yes", REDIS_URL="", REDIS_ADDR="", **settings)
    assert server.client.llen("bull:watched:wait") == 1


def test_a_replay_that_fails_can_be_replayed_and_its_success_resolves_both(run, collector, bullmq):
    fail(collector, bullmq, "twice", [{"opts": {"removeOnFail": True}}])
    run.outcomes("twice")
    wait_for(lambda: collector.rows("select 1 from unfinished where queue = 'twice'"))
    bullmq.work("twice", behaviour=DOWN)
    wait_for(lambda: collector.count("queue = 'twice'") == 2)
    bullmq.stop_working()

    assert sorted(outcome for outcome, _ in run.outcomes("twice").values()) == ["added", "skipped"]

    bullmq.work("twice")
    wait_for(lambda: collector.count("queue = 'twice' and resolved_at") == 2)
    bullmq.stop_working()


def test_a_login_that_may_only_read_gets_the_remedy(run, collector, bullmq, server):
    fail(collector, bullmq, "guarded", [{}])
    server.client.execute_command(
        "ACL", "SETUSER", "reader", "on", ">pw", "~*", "+@read", "+time", "+ping", "+info"
    )
    settings = {"REDIS_USERNAME": "reader", "REDIS_PASSWORD": "pw"}
    said = run("--queue", "guarded", "--yes", exit_code=1, **settings).stderr
    assert "needs a login that may write" in said


def test_the_consoles_command_selects_the_failures_of_its_list(run, collector, console, bullmq):
    name = "it's -a $name"
    data = [{"to": "ann@example.com"}, {"to": "bob@example.com"}]
    ann, _ = fail(collector, bullmq, "listed", [{"name": name, "data": each} for each in data])
    lists = {
        "/console": {"queue": "listed", "name": name, "q": "ann@example.com", "since_ms": HOUR},
        "/job": {"queue": "listed", "id": ann},
    }
    for path, filters in lists.items():
        [command] = re.findall('data-copy="(hoofprint .*?)"', console.get(path, **filters).text)
        said = run(*shlex.split(html.unescape(command))[2:], input="n\n", exit_code=1).stderr
        assert said.startswith("listed: Retry 1 job,")
