"""Counts of attempts against the workers' own record, with auto-removal and restarts."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.support import BullMQ, Hoofprint, RedisServer, wait_for
from tests.support.checks import wait_until_read

VERSIONS = ("4", "5", "6")
REMOVED = {"removeOnComplete": True, "removeOnFail": True, "attempts": 3}
BACKOFFS = {
    "none": {},
    "fixed": {"backoff": 400},
    "exponential": {"backoff": {"type": "exponential", "delay": 300}},
}


def add_each_kind(bullmq, queue):
    for name, backoff in BACKOFFS.items():
        for throws in range(4):
            for more in ({}, {"sleep_ms": 30}, {"put_back_ms": 100}):
                data = {"fail": "throw {run}", "fail_times": throws, **more}
                bullmq.add(queue, name, data, **REMOVED, **backoff)
    return 3 * 4 * len(BACKOFFS)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The jobs of `away…` are stored and then run unseen. Those of `live…` meet a `kill -9`."""
    directory = tmp_path_factory.mktemp("attempts")
    with ExitStack() as stack:
        server = stack.enter_context(RedisServer(directory))
        bullmqs = {version: stack.enter_context(BullMQ(server, version)) for version in VERSIONS}
        queues = ",".join(f"{kind}{version}" for kind in ("away", "live") for version in VERSIONS)
        hoofprint = stack.enter_context(
            Hoofprint(directory, "collect", REDIS_URL=server.url, QUEUE_INCLUDE=queues)
        )
        for version, bullmq in bullmqs.items():
            each = add_each_kind(bullmq, f"away{version}")
            wait_until_read(hoofprint, server.client, f"away{version}")
        hoofprint.stop()
        for version, bullmq in bullmqs.items():
            bullmq.work(f"away{version}", f"live{version}")
        for bullmq in bullmqs.values():
            bullmq.finishes(each)
        hoofprint.start()
        for turn in range(2):
            for version, bullmq in bullmqs.items():
                add_each_kind(bullmq, f"live{version}")
            if not turn:
                hoofprint.kill()
                hoofprint.start()
        finishes = {version: bullmq.finishes(3 * each) for version, bullmq in bullmqs.items()}
        wait_for(lambda: hoofprint.count() == 3 * each * len(VERSIONS))
        yield SimpleNamespace(**locals())


def compared(shop, version):
    """Each finish as its worker saw it, with its row and its attempts that were retried."""
    rows = shop.hoofprint.rows("select * from jobs")
    attempts = shop.hoofprint.rows("select * from attempts where outcome = 'retried' order by seq")
    for finish in shop.finishes[version]:
        key = finish["queue"], finish["id"]
        [row] = (row for row in rows if (row["queue"], row["id"]) == key)
        yield finish, row, [each for each in attempts if (each["queue"], each["id"]) == key]


@pytest.mark.parametrize("version", VERSIONS)
def test_no_row_states_a_wrong_number(shop, version):
    for finish, row, attempts in compared(shop, version):
        # BullMQ 4 also counts a run that was put back, which only its hash can show.
        put_back = version == "4" and "put_back_ms" in finish["data"]
        throws = finish["attempts"] - 1 - put_back
        assert throws + 1 <= row["attempts"] + row["unknown_runs"], (finish, row)
        assert row["attempts"] <= finish["attempts"], (finish, row)
        assert len(attempts) <= throws <= len(attempts) + row["unknown_runs"], (finish, row)
        if not row["unknown_runs"]:
            assert row["errored"] == bool(throws or finish["state"] == "Failed"), (finish, row)
        for attempt in attempts:
            number = attempt["attempt"]
            assert attempt["error"] in (f"throw {number + put_back}", ""), (finish, attempt)


@pytest.mark.parametrize("version", VERSIONS)
def test_options_and_pauses_decide_the_runs_that_nobody_watched(shop, version):
    decided = [
        (row["attempts"], [each["attempt"] for each in attempts])
        for finish, row, attempts in compared(shop, version)
        if (row["queue"], row["state"]) == (f"away{version}", "Completed")
        and finish["name"] != "none"
        and finish["data"]["fail_times"] == 2
        and not row["unknown_runs"]
    ]
    assert (3, [1, 2]) in decided


def test_a_quick_retry_that_nobody_watched_is_uncertain(shop):
    [row] = (
        row
        for finish, row, _ in compared(shop, "6")
        if (row["queue"], row["name"]) == ("away6", "none")
        and finish["data"] == {"fail": "throw {run}", "fail_times": 1}
    )
    assert (row["attempts"], row["unknown_runs"]) == (1, 1)


def test_the_job_that_keep_last_if_active_adds_is_not_dropped(shop):
    bullmq, client = shop.bullmqs["6"], shop.server.client
    bullmq.stop_working()
    options = {"deduplication": {"id": "sync", "keepLastIfActive": True}}
    [kept] = bullmq.add("live6", **options)
    bullmq.call("startRun", queue="live6")
    for _ in range(3):
        bullmq.add("live6", **options)
    sql = "select count, dropped_ids from unfinished join unfinished_details using (seq)"
    sql += " where status = 'deduplicated'"
    wait_until_read(shop.hoofprint, client, "live6")
    bullmq.call("endRun", how="complete")
    wait_for(lambda: shop.hoofprint.count("queue = 'live6' and id = ?", kept))
    [row] = shop.hoofprint.rows(sql)
    assert row["count"] == 2
    assert json.loads(row["dropped_ids"]) == [str(int(kept) + 1), str(int(kept) + 2)]


def test_many_stacks_are_read_once_for_several_attempts(redis_server, bullmq, start_hoofprint):
    hoofprint = start_hoofprint("collect", QUEUE_INCLUDE="q")
    sent = redis_server.client.info("stats")["total_net_output_bytes"]
    bullmq.run("q", data={"fail": "throw {run} " + "x" * 16_000, "sleep_ms": 20}, attempts=50)
    wait_for(hoofprint.count)

    attempts = hoofprint.rows("select attempt, error from attempts order by seq")
    assert [(row["attempt"], row["error"].split()[1]) for row in attempts] == [
        (number, str(number)) for number in range(1, 51)
    ]
    assert hoofprint.rows("select attempts, unknown_runs from jobs") == [
        {"attempts": 50, "unknown_runs": 0}
    ]
    # The worker is sent all the stacks at each start, which is most of this.
    stacks = redis_server.client.hstrlen("bull:q:1", "stacktrace")
    sent = redis_server.client.info("stats")["total_net_output_bytes"] - sent
    assert sent < 1.6 * 50 * stacks / 2
