"""A gap's status, held against the workers' records for a seeded mix of every removal option."""

import random
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from collector.core.clock import HOUR
from tests.support import BullMQ, Hoofprint, RedisServer
from tests.support.acl import least_privilege
from tests.support.checks import closed_gaps, wait_until_read

QUEUES = [f"q{n}" for n in range(24)]
ON_JOB = (True, 3, {"age": 0.001}, {"count": 10}, {"age": 3600}, 1000)
ON_WORKER = ({"count": 0}, {"count": 5}, {"age": 0.001}, {"count": 1000})


def removal(chance, choices, share):
    names = ("removeOnComplete", "removeOnFail")
    return {name: chance.choice(choices) for name in names if chance.random() < share}


def work_a_while(chance, bullmq, queue, phase, share):
    """Options change from phase to phase, so what came before says nothing of the outage."""
    has_custom_ids = int(queue[1:]) % 3 == 0
    before = len(bullmq.finishes())
    added = 0
    for kind, data in (("ok", {}), ("bad", {"fail": "no"})):
        options = removal(chance, ON_JOB, share)
        options |= {"jobId": f"{phase}-{kind}-{{n}}"} if has_custom_ids else {}
        if count := chance.choice([0, 4, 15]):
            added += len(bullmq.add(queue, data=data, count=count, **options))
    added += len(bullmq.add(queue, **({"jobId": f"{phase}-last"} if has_custom_ids else {})))
    if phase == "during":
        added += bullmq.queue(queue, "getDelayedCount")
        bullmq.queue(queue, "promoteJobs")
    bullmq.work(queue, drainDelay=1, **removal(chance, ON_WORKER, share))
    bullmq.finishes(before + added)
    bullmq.stop_working()


@pytest.fixture(scope="module")
def outage(tmp_path_factory):
    chance, directory = random.Random(13), tmp_path_factory.mktemp("accounting")
    with ExitStack() as stack:
        server = stack.enter_context(RedisServer(directory))
        bullmq = stack.enter_context(BullMQ(server))
        hoofprint = stack.enter_context(Hoofprint(directory, "collect", **least_privilege(server)))
        for queue in QUEUES:
            work_a_while(chance, bullmq, queue, "before", 0.3)
            bullmq.add(queue, delay=HOUR, **removal(chance, ON_JOB, 0.2))
        for queue in QUEUES:
            wait_until_read(hoofprint, server.client, queue)
        hoofprint.stop()
        for queue in QUEUES:
            work_a_while(chance, bullmq, queue, "during", 0.2)
            bullmq.add(queue, "still waiting", delay=HOUR)
            server.client.xtrim(f"bull:{queue}:events", 1, approximate=False)
        hoofprint.start()
        hoofprint.wait_until(lambda: len(hoofprint.rows("select 1 from gaps")) == len(QUEUES))
        gaps = {gap["queue"]: gap for gap in closed_gaps(hoofprint)}
        finishes = [finish["queue"] for finish in bullmq.finishes()]
        lost = {q: finishes.count(q) - hoofprint.count("queue = ?", q) for q in QUEUES}
        yield SimpleNamespace(gaps=gaps, lost=lost)


def test_the_mix_has_both_outcomes(outage):
    assert 5 <= sum(map(bool, outage.lost.values())) <= len(QUEUES) - 5


@pytest.mark.parametrize("queue", QUEUES)
def test_a_gap_is_repaired_only_if_whole_and_says_how_many_jobs_it_lacks(outage, queue):
    gap, lost = outage.gaps[queue], outage.lost[queue]
    assert (gap["status"], gap["jobs_missing"]) == ("partial" if lost else "repaired", lost)


def test_the_released_acl_counts_by_the_ids_in_events(redis_server, bullmq, start_hoofprint):
    """Failures that remove themselves, in a queue that had no failure before."""
    hoofprint = start_hoofprint("collect", **least_privilege(redis_server, "-get"))
    bullmq.run("q")
    hoofprint.wait_until(lambda: "Allow +get" in hoofprint.log)
    bullmq.run("q")
    wait_until_read(hoofprint, redis_server.client, "q")
    hoofprint.stop()
    bullmq.run("q", data={"fail": "no"}, count=500, removeOnFail=True)
    redis_server.client.xtrim("bull:q:events", 0, approximate=False)
    bullmq.run("q")
    (gap,) = closed_gaps(hoofprint.start())
    assert (gap["status"], gap["jobs_missing"]) == ("partial", 500)
    assert "lacks about 500 jobs" in hoofprint.wait_until(
        lambda: "partial" in hoofprint.log and hoofprint.log
    )
