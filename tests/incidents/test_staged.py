"""Every kind of incident, staged at once on real BullMQ and read under the least ACL."""

import json
import sqlite3
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from collector.core.clock import now_ms
from collector.incidents.incidents import read
from collector.incidents.limits import SPEED_VARIABLE, Limits
from tests.incidents.receiver import TOKEN, Receiver
from tests.support import BullMQ, Hoofprint, RedisServer, acl, wait_for

SPEED = 30
SECRET = "only-in-the-payload"
STAGED = {
    "webhooks": "retry_storm",
    "billing": "failure_spike",
    "thumbnails": "new_error",
    "reports": "scheduler_overdue",
    "exports": "scheduler_overdue",
    "videos": "job_stuck",
    "books": "flow_blocked",
    "orphans": "queue_stuck",
    "killed": "queue_stuck",
}


def incidents(hoofprint, where="true"):
    with closing(sqlite3.connect(hoofprint.db_path)) as db:
        return read(db, f"{where} order by queue")


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with ExitStack() as stack:
        server = stack.enter_context(RedisServer(tmp_path_factory.mktemp("redis")))
        bullmq, doomed = (stack.enter_context(BullMQ(server)) for _ in range(2))
        hook, hanging = (stack.enter_context(Receiver(hangs=hangs)) for hangs in (False, True))
        settings = acl.least_privilege(server) | {
            SPEED_VARIABLE: SPEED,
            "NOTIFY_URLS": f"{hanging.url}, {hook.url}",
            "CONSOLE_PUBLIC_URL": "https://jobs.example.com/",
            "INCIDENTS_SILENCE": "all:silenced",
            "INSTANCE_NAME": "eu",
            "LOG_LEVEL": "debug",
        }
        folder = tmp_path_factory.mktemp("staged")
        hoofprint = stack.enter_context(Hoofprint(folder, **settings))
        wait_for(lambda: hoofprint.rows("select 1 from meta where key = 'watched_at'"))
        for queue in ("webhooks", "billing", "thumbnails", "videos"):
            bullmq.run(queue, count=150)
        warm_at = now_ms()
        wait_for(lambda: hoofprint.count() == 600 and now_ms() > warm_at + 200)

        # Without a limit, each retry would cost more than the last and starve the other workers.
        backoff = {"attempts": 1000, "backoff": 250, "stackTraceLimit": 10}
        failure = {"fail": "connect ECONNREFUSED 10.0.0.7:443", "note": SECRET}
        bullmq.add("webhooks", data=failure, count=30, **backoff)
        bullmq.add("billing", data={"fail": "Card network down", "note": SECRET}, count=30)
        bullmq.add("thumbnails", data={"fail": "sharp is not a function"}, count=4, **backoff)
        bullmq.queue("reports", "upsertJobScheduler", "nightly", {"every": 1000})
        lost = bullmq.queue("exports", "upsertJobScheduler", "monthly", {"pattern": "0 3 1 * *"})
        server.client.zrem("bull:exports:delayed", lost["id"])
        server.client.delete(f"bull:exports:{lost['id']}")
        bullmq.add("videos", data={"sleep_ms": 600_000})
        child = {"name": "chapter", "queueName": "chapters", "data": {"fail": "No such font"}}
        bullmq.work("chapters", "books")
        bullmq.add_flow({"name": "book", "queueName": "books", "children": [child]})
        bullmq.add("orphans", count=5)
        doomed.add("killed", data={"sleep_ms": 600_000}, count=5)
        doomed.work("killed", concurrency=1, lockDuration=1000)
        wait_for(lambda: server.client.llen("bull:killed:active"))
        doomed.close()

        # None of these is an incident.
        bullmq.add("silenced", count=5)
        bullmq.queue("paused", "pause")
        bullmq.add("paused", count=5)
        bullmq.queue("paused", "upsertJobScheduler", "hourly", {"every": 1000})
        bullmq.add("limited", count=5)
        bullmq.work("limited", limiter={"max": 1, "duration": 600_000})
        bullmq.add("backlog", data={"sleep_ms": 100}, count=600)
        bullmq.add("slow", data={"sleep_ms": 600_000}, count=3)
        bullmq.work("backlog", "slow", concurrency=1)
        ignored = child | {"opts": {"ignoreDependencyOnFailure": True}}
        pending = {"name": "chapter", "queueName": "paused"}
        bullmq.add_flow({"name": "book", "queueName": "drafts", "children": [ignored, pending]})

        staged_at = now_ms()
        wait_for(lambda: {each["queue"] for each in incidents(hoofprint)} >= STAGED.keys(), 30)
        found = {each["queue"]: each for each in incidents(hoofprint)}
        yield SimpleNamespace(**locals())


def test_each_cause_opens_one_incident_of_its_kind_and_nothing_else_does(stage):
    opened = [(each["queue"], each["kind"]) for each in incidents(stage.hoofprint)]
    assert opened == sorted(STAGED.items())
    assert acl.denials(stage.server) == []


def test_each_is_found_within_seconds_of_its_threshold(stage):
    limits = Limits()
    thresholds = {
        "job_stuck": limits.job_stuck,
        "queue_stuck": limits.queue_stuck + limits.settle,
        "scheduler_overdue": limits.scheduler_late,
    }
    for incident in stage.found.values():
        allowed = thresholds.get(incident["kind"], 60_000) / SPEED + 5000
        assert incident["opened_at"] - stage.staged_at < allowed, incident


def test_each_says_what_is_wrong_and_leads_to_a_page(stage):
    texts = {queue: each["summary"].rpartition(", since")[0] for queue, each in stage.found.items()}
    assert texts.pop("webhooks").startswith(
        "webhooks: 30 jobs are retrying on connect ECONNREFUSED"
    )
    assert sorted(texts.values()) == [
        "billing: 30 jobs have failed on Card network down",
        "books: book waits for a child that has failed for good (chapter)",
        "exports: scheduler monthly has lost its next job and will not run",
        "killed: 4 jobs are waiting and no worker is taking any",
        "orphans: 5 jobs are waiting and no worker is taking any",
        "reports: scheduler nightly is overdue",
        "thumbnails: 4 jobs have thrown a new error, "
        "sharp is not a function (processFn in driver.js)",
        "videos: job 151 (job) is still running, though such jobs take up to 1 s",
    ]
    for queue, text in (("billing", "Card network down"), ("orphans", "orphans")):
        assert text in stage.hoofprint.http.get(stage.found[queue]["url"]).raise_for_status().text


def test_metrics_count_incidents_and_time_overdue_schedulers(stage):
    metric = stage.hoofprint.metric
    for queue, kind in STAGED.items():
        wait_for(lambda: metric("hoofprint_incidents", kind=kind, queue=queue) == 1)  # noqa: B023
    overdue = "bullmq_scheduler_overdue_seconds"
    wait_for(lambda: (metric(overdue, queue="reports", scheduler="nightly") or 0) > 3)
    assert metric(overdue, queue="exports", scheduler="monthly") == 0
    [paused] = stage.hoofprint.rows("select * from schedulers where queue = 'paused'")
    assert (paused["status"], paused["problem"]) == ("overdue", "paused")


def test_a_receiver_hears_of_each_once_though_another_hangs_and_the_collector_restarts(stage):
    hoofprint, notices = stage.hoofprint, stage.hook.notices
    wait_for(lambda: len(notices) == len(STAGED), 10)
    assert 0 < len(stage.hanging.notices) < len(notices)
    [notice] = [each for each in notices if "orphans" in each["title"]]
    summary, id = (stage.found["orphans"][name] for name in ("summary", "incident_id"))
    page = f"/incident?id={id}&instance=eu"
    assert notice["message"] == f"{summary}\nhttps://jobs.example.com{page}"
    assert "no worker is taking any" in hoofprint.http.get(page).raise_for_status().text

    # On a busy machine the restart could hold its worker up for long enough to be an incident.
    stage.bullmq.queue("backlog", "drain")
    before = now_ms()
    assert hoofprint.stop() == 0
    assert now_ms() - before < 10_000
    assert TOKEN not in hoofprint.log
    hoofprint.start()
    stage.bullmq.run("billing", count=50)
    stage.bullmq.work("orphans", "reports")
    stage.bullmq.queue("exports", "removeJobScheduler", "monthly")
    ended = ["billing", "exports", "orphans", "reports"]
    wait_for(lambda: len(notices) >= len(STAGED) + len(ended), 30)
    assert [each["queue"] for each in incidents(hoofprint, "closed_at")] == ended
    assert len(incidents(hoofprint)) == len(STAGED)
    assert [each["type"] == "success" for each in notices] == [False] * len(STAGED) + [True] * 4
    assert sum(each["title"] == notice["title"] for each in notices) == 2
    assert SECRET not in json.dumps(notices)
