"""Obliterating a queue is a gap only if a finish may have gone with its stream."""

import time

import pytest

from tests.support import VERSIONS
from tests.support.checks import assert_recorded, calls, gaps, suspended, wait_until_read


def wait_until_vanished(hoofprint):
    hoofprint.wait_until(lambda: hoofprint.rows("select 1 from streams where vanished_at"))


def wait_for_reads(hoofprint, server, count):
    goal = calls(server)["xread"] + count
    hoofprint.wait_until(lambda: calls(server)["xread"] >= goal)


def pause(hoofprint, server, bullmq):
    bullmq.queue("orders", "pause")
    wait_until_read(hoofprint, server.client, "orders")


@pytest.mark.parametrize("version", VERSIONS)
def test_an_idle_queue_leaves_no_gap(redis_server, start_bullmq, start_hoofprint, version):
    hoofprint = start_hoofprint("collect", WORKLOAD_METRICS_BLOCK_SECONDS=5)
    bullmq = start_bullmq(redis_server, version)
    bullmq.run("orders", count=3)
    bullmq.stop_working()
    bullmq.add("orders", "never runs")
    wait_until_read(hoofprint, redis_server.client, "orders")
    hoofprint.wait_until(lambda: redis_server.client.info("clients")["blocked_clients"] == 1)
    bullmq.queue("orders", "obliterate")
    wait_until_vanished(hoofprint)
    assert_recorded(hoofprint, bullmq.finishes())
    assert gaps(hoofprint) == []
    assert hoofprint.metric("hoofprint_history_gaps_total") is None


@pytest.mark.parametrize("binary", ["redis-6.2", "redis-8"])
def test_nor_does_one_that_is_back_before_it_is_missed(
    start_redis, start_bullmq, start_hoofprint, binary
):
    server = start_redis(binary=binary)
    bullmq = start_bullmq(server)
    bullmq.run("orders", "first life", count=3)
    bullmq.stop_working()
    hoofprint = start_hoofprint("collect", REDIS_URL=server.url, WORKLOAD_METRICS_POLL_SECONDS=300)
    pause(hoofprint, server, bullmq)
    wait_for_reads(hoofprint, server, 5)  # Longer than a pause is trusted unwatched.
    bullmq.queue("orders", "obliterate")
    bullmq.run("orders", "second life", count=5)
    assert_recorded(hoofprint, bullmq.finishes())
    assert gaps(hoofprint) == []


def test_pausing_first_avoids_the_gap_beside_a_busy_queue(redis_server, bullmq, start_hoofprint):
    hoofprint = start_hoofprint("collect")
    bullmq.add("orders")
    bullmq.produce("busy", rate=100)
    pause(hoofprint, redis_server, bullmq)
    bullmq.queue("orders", "obliterate")
    wait_until_vanished(hoofprint)
    assert gaps(hoofprint) == []


def test_a_running_job_may_have_finished(redis_server, bullmq, start_hoofprint):
    hoofprint = start_hoofprint("collect")
    bullmq.add("orders", data={"sleep_ms": 3_600_000})
    bullmq.work("orders")
    hoofprint.wait_until(lambda: redis_server.client.llen("bull:orders:active"))
    pause(hoofprint, redis_server, bullmq)
    bullmq.queue("orders", "obliterate", {"force": True})
    wait_until_vanished(hoofprint)
    assert [gap["reason"] for gap in gaps(hoofprint)] == ["reset"]


def test_a_pause_that_was_not_watched_proves_nothing(redis_server, bullmq, start_hoofprint):
    hoofprint = start_hoofprint("collect", WORKLOAD_METRICS_BLOCK_SECONDS=0.1)
    bullmq.add("orders")
    pause(hoofprint, redis_server, bullmq)
    with suspended(hoofprint):
        time.sleep(2.5)  # The length of the absence is what is tested.
        bullmq.queue("orders", "resume")
        bullmq.run("orders")
        bullmq.stop_working()
        bullmq.queue("orders", "obliterate")
    wait_until_vanished(hoofprint)
    assert hoofprint.count() == 0
    assert [gap["reason"] for gap in gaps(hoofprint)] == ["reset"]
