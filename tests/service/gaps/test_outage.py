"""One outage of the collector, in which each queue meets another fate."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from collector.core.clock import DAY, now_ms
from tests.support import BullMQ, Console, Hoofprint, RedisServer
from tests.support.acl import denials, least_privilege
from tests.support.bulk import keep_events
from tests.support.checks import assert_recorded, closed_gaps, wait_until_read

JOBS = 150
FOLLOWED = ("covered", "idle", "trimmed", "removed", "capped", "aged", "obliterated", "emptied")
SHORT = ("trimmed", "removed", "capped", "newcomer", "capped-newcomer", "aged")
CLOCKS = {"slow": -90_000, "fast": 90_000, "absurd": -400 * DAY}


def play(stack, directory, binary):
    server = stack.enter_context(RedisServer(directory, binary=binary))
    bullmq = stack.enter_context(BullMQ(server))
    hoofprint = stack.enter_context(Hoofprint(directory, "collect", **least_privilege(server)))
    for queue in SHORT:
        keep_events(bullmq, server.client, queue, 100)
    for queue in FOLLOWED:
        bullmq.run(queue, "before", count=3)
        wait_until_read(hoofprint, server.client, queue)
    assert hoofprint.stop() == 0

    bullmq.stop_working()
    bullmq.queue("obliterated", "obliterate")
    server.client.xtrim("bull:emptied:events", 0, approximate=False)
    for queue in ("covered", "obliterated", "emptied"):
        bullmq.run(queue, "during", {"n": "{n}"}, count=20)
    bullmq.run("trimmed", "during", {"fail": "no stock {n}"}, count=10)
    bullmq.run("trimmed", "during", {"n": "{n}"}, count=JOBS)
    bullmq.run("newcomer", "during", {"n": "{n}"}, count=JOBS)
    bullmq.run("removed", "during", count=JOBS, removeOnComplete=True)
    for queue in ("capped", "capped-newcomer"):
        bullmq.run(queue, "during", count=JOBS, removeOnComplete=120)
    expired = bullmq.run("aged", "during", count=JOBS)[20]
    age = (now_ms() - expired["finished_at"]) / 1000
    bullmq.run("aged", "during", removeOnComplete={"age": age, "limit": 5})
    finishes = bullmq.finishes()
    for queue, offset in CLOCKS.items() if binary == "redis-7" else ():
        with BullMQ(server) as skewed:
            skewed.shift_clock(offset)
            keep_events(skewed, server.client, queue, 100)
            finishes += skewed.run(queue, "during", {"n": "{n}"}, count=JOBS)
    bullmq.stop_working()
    (cursor,) = hoofprint.rows("select * from streams where queue = 'trimmed'")
    stream = server.client.xinfo_stream("bull:trimmed:events")
    hoofprint.start()
    return SimpleNamespace(**locals())


@pytest.fixture(scope="module")
def outages(tmp_path_factory):
    """Both are played first, so that their gaps close side by side."""
    with ExitStack() as stack:
        binaries = ("redis-6.2", "redis-7")
        yield {name: play(stack, tmp_path_factory.mktemp("outage"), name) for name in binaries}


@pytest.fixture(scope="module", params=["redis-6.2", "redis-7"])
def outage(request, outages):
    outage = outages[request.param]
    for queue in {finish["queue"] for finish in outage.finishes}:
        wait_until_read(outage.hoofprint, outage.server.client, queue)
    outage.gaps = closed_gaps(outage.hoofprint)
    return outage


def gaps_of(outage, queue):
    return [gap for gap in outage.gaps if gap["queue"] == queue]


def finishes_of(outage, queue):
    return [finish for finish in outage.finishes if finish["queue"] == queue]


def assert_whole(outage, queue):
    assert_recorded(outage.hoofprint, finishes_of(outage, queue), "queue = ?", queue)


@pytest.mark.parametrize("queue", ["covered", "idle"])
def test_what_the_stream_covered_is_no_gap(outage, queue):
    assert gaps_of(outage, queue) == []
    assert_whole(outage, queue)


def test_trimming_only_what_was_read_is_no_gap_where_redis_can_count(outage):
    assert len(gaps_of(outage, "emptied")) == (outage.binary == "redis-6.2")
    assert_whole(outage, "emptied")


@pytest.mark.parametrize("queue", ["trimmed", "newcomer"])
def test_trimmed_finishes_are_repaired(outage, queue):
    (gap,) = gaps_of(outage, queue)
    assert (gap["reason"], gap["status"]) == ("trimmed", "repaired")
    assert_whole(outage, queue)
    repaired = outage.hoofprint.rows(
        "select finished_at from jobs where queue = ? and source = 'repair'", queue
    )
    assert gap["jobs_recovered"] == len(repaired) > 0
    assert all(gap["from_ms"] <= row["finished_at"] <= gap["to_ms"] for row in repaired)


def test_a_repaired_failure_has_its_error(outage):
    failures = outage.hoofprint.rows("select * from failures where source = 'repair'")
    assert {row["last_error"] for row in failures} == {f"no stock {n}" for n in range(10)}


def test_the_loss_is_counted_exactly_from_redis_7(outage):
    (gap,) = gaps_of(outage, "trimmed")
    if outage.binary == "redis-6.2":
        assert gap["events_lost"] is None
    else:
        unread = outage.stream["entries-added"] - outage.cursor["position"]
        read = outage.hoofprint.metric("bullmq_workload_events_read_total", queue="trimmed")
        assert gap["events_lost"] == unread - read > 0


@pytest.mark.parametrize("queue", ["removed", "capped", "capped-newcomer"])
def test_a_gap_whose_jobs_redis_deleted_stays_partial(outage, queue):
    (gap,) = gaps_of(outage, queue)
    assert gap["status"] == "partial"
    ids = [row["id"] for row in outage.hoofprint.rows("select id from jobs where queue = ?", queue)]
    assert len(set(ids)) == len(ids) < len(finishes_of(outage, queue))
    assert set(outage.server.client.zrange(f"bull:{queue}:completed", 0, -1)) <= set(ids)


def test_an_older_job_does_not_vouch_for_those_removed_by_age(outage):
    (gap,) = gaps_of(outage, "aged")
    assert outage.server.client.zscore("bull:aged:completed", "1") <= gap["from_ms"]
    # Which jobs the age takes depends on the machine's speed, and the stream may still hold them.
    lost = len(finishes_of(outage, "aged")) - outage.hoofprint.count("queue = 'aged'")
    assert (gap["status"], gap["jobs_missing"]) == ("partial" if lost else "repaired", lost)


@pytest.mark.parametrize("queue", CLOCKS)
def test_repair_allows_for_a_wrong_clock_or_says_that_it_cannot(outages, queue):
    outage = outages["redis-7"]
    wait_until_read(outage.hoofprint, outage.server.client, queue)
    (status,) = [gap["status"] for gap in closed_gaps(outage.hoofprint) if gap["queue"] == queue]
    assert status == ("partial" if queue == "absurd" else "repaired")
    if status == "repaired":
        assert_whole(outage, queue)


def test_an_obliterated_queue_keeps_both_lives(outage):
    (gap,) = gaps_of(outage, "obliterated")
    assert (gap["reason"], gap["status"]) == ("reset", "partial")
    assert_whole(outage, "obliterated")


def test_the_metrics_tell_the_same(outage):
    metric = outage.hoofprint.metric
    (gap,) = gaps_of(outage, "trimmed")
    assert metric("hoofprint_history_gaps_total", queue="trimmed", reason="trimmed") == 1
    assert metric("hoofprint_history_gaps_total", queue="covered") == 0
    recovered = metric("hoofprint_history_jobs_recovered_total", queue="trimmed")
    assert recovered == gap["jobs_recovered"]
    lost = metric("bullmq_workload_events_dropped_total", queue="trimmed")
    assert lost == (gap["events_lost"] or 0)
    outage.hoofprint.wait_until(lambda: metric("hoofprint_history_gaps_open") == 0)


def test_the_api_tells_the_same(outages):
    outage = outages["redis-7"]
    expected = closed_gaps(outage.hoofprint)
    with Console(outage.directory) as console:
        gaps = console.json("/v1/gaps")
        queues = {row["queue"]: row for row in console.json("/v1/queues")}
    shown = ("queue", "from_ms", "to_ms", "reason", "status", "events_lost", "jobs_recovered")
    assert sorted([gap[key] for key in shown] for gap in gaps) == sorted(
        [gap[key] for key in shown] for gap in expected
    )
    assert queues["trimmed"]["rows"] == len(finishes_of(outage, "trimmed"))


def test_the_least_acl_was_enough(outage):
    assert denials(outage.server) == []
