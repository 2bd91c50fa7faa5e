"""Trouble that is easy to miss and health that is easy to mistake, staged on real BullMQ."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from collector.incidents.limits import SPEED_VARIABLE
from tests.support import BullMQ, Hoofprint, RedisServer, acl, wait_for

SPEED = 30
STAGED = {
    "poison": ("crash_loop", "critical", "job 1 (import) has stalled"),
    "poison-cron": ("crash_loop", "critical", "(sync) has stalled"),
    "cron": ("scheduler_failing", "warning", "runs of scheduler sync have all failed"),
    "reminders": ("queue_stuck", "critical", "3 jobs are waiting and no worker"),
    "dead-letters": ("queue_stuck", "warning", "1 job is waiting and no worker"),
    "exports": ("job_stuck", "critical", "and 9 others are still running"),
    "fpof": ("flow_blocked", "warning", "book waits for a child that has failed"),
    "rdof": ("flow_blocked", "warning", "book waits for a child that has failed"),
}
RETRIES = {"attempts": 50, "backoff": 250, "stackTraceLimit": 3}


def incidents(hoofprint, queue):
    return hoofprint.json("/v1/incidents", queue=queue)


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with ExitStack() as stack:
        server = stack.enter_context(RedisServer(tmp_path_factory.mktemp("redis")))
        bullmq, old = (stack.enter_context(BullMQ(server, version)) for version in "54")
        settings = acl.least_privilege(server) | {SPEED_VARIABLE: SPEED}
        hoofprint = stack.enter_context(Hoofprint(tmp_path_factory.mktemp("staged"), **settings))
        wait_for(lambda: hoofprint.rows("select 1 from meta where key = 'watched_at'"))
        for queue in ("reminders", "videos", "thin", "polls"):
            bullmq.run(queue, count=30)
        bullmq.run("exports", "export {n}", count=30)
        bullmq.call("closeWorker", queue="reminders")
        wait_for(lambda: hoofprint.count() == 150)

        bullmq.work("poison", "poison-cron", stalledInterval=400, maxStalledCount=8)
        bullmq.add("poison", "import", {"stall": True})
        job = {"data": {"stall": True}}
        bullmq.queue("poison-cron", "upsertJobScheduler", "sync", {"every": 10**9}, job)
        bullmq.work("cron", behaviour={"fail": "No such bucket"})
        bullmq.queue("cron", "upsertJobScheduler", "sync", {"every": 300})
        bullmq.add("reminders", count=3, delay=100)
        bullmq.add("dead-letters")
        bullmq.add("exports", "export 10{n}", {"sleep_ms": 600_000}, count=15)
        old.work("chapters", stalledInterval=400, maxStalledCount=0)
        options = {"fpof": "failParentOnFailure", "rdof": "removeDependencyOnFailure"}
        for queue, option in options.items():
            child = {"name": queue, "queueName": "chapters", "opts": {option: True}, **job}
            old.add_flow({"name": "book", "queueName": queue, "children": [child]})

        bullmq.add("videos", data={"steps": 10_000})
        bullmq.add("thin", data={"fail": "Gateway down", "fail_times": 20}, count=12, **RETRIES)
        bullmq.produce("polls", data={"fail": "Not ready", "fail_times": 8}, rate=8, **RETRIES)
        yield SimpleNamespace(**locals())


@pytest.mark.parametrize("queue", STAGED)
def test_each_trouble_is_one_incident_that_names_it(stage, queue):
    kind, severity, text = STAGED[queue]
    [incident] = wait_for(lambda: incidents(stage.hoofprint, queue), 30)
    assert (incident["kind"], incident["severity"]) == (kind, severity)
    if incident["closed_at"]:
        text = text.replace("has ", "")
    assert text in incident["summary"]
    stage.hoofprint.http.get(incident["url"], follow_redirects=True).raise_for_status()


def test_the_oldest_wait_counts_due_jobs(stage):
    age = "bullmq_queue_oldest_waiting_age_seconds"
    wait_for(lambda: stage.hoofprint.metric(age, queue="reminders") > 2)


def test_a_storm_is_over_when_nothing_retries_though_no_other_job_comes(stage):
    [incident] = wait_for(lambda: stage.hoofprint.json("/v1/incidents", queue="thin", open="false"))
    assert incident["kind"] == "retry_storm"


def test_polling_and_a_long_job_with_progress_are_healthy(stage):
    hoofprint = stage.hoofprint
    # By then the long job has outlasted these, which are no older.
    [stuck] = wait_for(lambda: incidents(hoofprint, "exports"))
    wait_for(lambda: incidents(hoofprint, "exports")[0]["seen_at"] > stuck["opened_at"] + 2000)
    assert incidents(hoofprint, "videos") == []
    wait_for(lambda: not hoofprint.json("/v1/incidents", queue="polls", open="true"))
    assert hoofprint.count("queue = 'polls' and attempts = 9") > 20
    assert len(incidents(hoofprint, "polls")) <= 1
    assert acl.denials(stage.server) == []
