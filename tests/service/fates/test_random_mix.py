"""A seeded mix of everything that can happen to jobs and to the collector."""

import contextlib
import json
import random
from collections import Counter

from collector.core.clock import HOUR
from tests.support import wait_for
from tests.support.acl import least_privilege
from tests.support.checks import gaps, wait_until_read

STEPS = 60


def add_some(chance, bullmq, queue, step):
    throws = chance.choice([0, 0, 1, 2, 5])
    options = {
        "attempts": chance.choice([1, 3, 4]),
        "backoff": chance.choice([0, 40, HOUR]),
        "delay": chance.choice([0, 0, 50, HOUR]),
        "priority": chance.choice([0, 0, 3]),
    }
    if chance.random() < 0.3:
        options["jobId"] = f"step{step}-{{n}}"
    data = {"step": step, "fail": f"step {step} failed", "fail_times": throws}
    return bullmq.add(queue, data=data, count=chance.randint(1, 6), **options)


def test_the_table_ends_equal_to_redis_with_each_attempt_once(
    redis_server, start_bullmq, start_hoofprint, open_jobs, in_redis
):
    chance, client = random.Random(12), redis_server.client
    hoofprint = start_hoofprint("collect", **least_privilege(redis_server), STORE_FLUSH_MILLIS=1)
    bullmqs = {f"v{version}": start_bullmq(redis_server, version) for version in ("4", "5", "6")}
    added = {queue: set() for queue in bullmqs}
    for step in range(STEPS):
        for queue, bullmq in bullmqs.items():
            action = chance.choices(["add", "work", "rest", "remove", "drain"], [10, 4, 1, 3, 1])[0]
            if action == "add":
                added[queue].update(add_some(chance, bullmq, queue, step))
            elif action == "work":
                bullmq.work(queue)
            elif action == "rest":
                bullmq.stop_working()
            elif action == "drain":
                bullmq.queue(queue, "drain", chance.random() < 0.5)
            elif delayed := client.zrange(f"bull:{queue}:delayed", -1, -1):
                bullmq.queue(queue, "remove", delayed[0])
        if step % 15 == 7:
            hoofprint.kill()
            hoofprint.start()
    for queue, bullmq in bullmqs.items():
        bullmq.stop_working()
        added[queue].update(add_some(chance, bullmq, queue, STEPS))

    def stored_states(queue):
        return {
            id: ("delayed" if row["due_at"] else "waiting")
            if row["status"] == "retrying"
            else row["status"]
            for id, row in open_jobs(hoofprint, queue).items()
        }

    def fates(queue):
        sql = "select id from jobs where queue = ?1"
        sql += " union all select id from unfinished where queue = ?1"
        return Counter(row["id"] for row in hoofprint.rows(sql, queue))

    for queue, bullmq in bullmqs.items():
        wait_until_read(hoofprint, client, queue)
        wait_for(lambda queue=queue: stored_states(queue) == in_redis(redis_server, queue))
        finishes = hoofprint.rows("select id from jobs where queue = ?", queue)
        assert sorted(row["id"] for row in finishes) == sorted(f["id"] for f in bullmq.finishes())
        with contextlib.suppress(AssertionError):  # The next line says which jobs differ.
            wait_for(lambda queue=queue: fates(queue) == Counter(added[queue]))
        assert fates(queue) == Counter(added[queue]), queue

        attempts = hoofprint.rows("select * from attempts where queue = ?", queue)
        assert len({(row["id"], row["attempt"]) for row in attempts}) == len(attempts) > 10
        for id in added[queue]:
            if job := client.hgetall(f"bull:{queue}:{id}"):
                thrown = [job.get("failedReason")] * len(json.loads(job.get("stacktrace", "[]")))
                assert [row["error"] for row in attempts if row["id"] == id] == thrown, (queue, id)
    assert gaps(hoofprint) == []
