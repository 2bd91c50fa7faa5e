"""Gaps that open while the collector runs."""

import pytest

from tests.support.acl import least_privilege
from tests.support.bulk import Mould, keep_events
from tests.support.checks import assert_recorded, closed_gaps, gaps, suspended, wait_until_read
from tests.support.proxy import Proxy
from tests.support.replication import PROMPT_SYNC, wait_for_sync


def test_a_short_stream_makes_one_gap_and_its_repair_resumes(
    start_redis, start_bullmq, start_hoofprint
):
    """The gap holds more than one turn of repair, and keeps growing while it is read."""
    redis_server = start_redis(binary="redis-7")
    bullmq = start_bullmq(redis_server)
    client, retained = redis_server.client, 12_000
    keep_events(bullmq, client, "short", 1)
    (first,) = bullmq.run("short")
    mould = Mould(client, "short", first["id"])
    hoofprint = start_hoofprint("collect", **least_privilege(redis_server))
    wait_until_read(hoofprint, client, "short")
    hoofprint.kill()
    copies = range(10**6, 10**6 + retained)
    mould.cast(client, "short", copies, max_events=1)
    bullmq.work("steady")
    bullmq.produce("steady", data={"n": "{n}"}, rate=50)

    def repaired():
        return hoofprint.count("source = 'repair' and length(id) = 7")

    hoofprint.start().wait_until(repaired)
    hoofprint.kill()
    assert repaired() < retained
    hoofprint.start()
    for _ in range(5):
        bullmq.run("short", data={"n": "{n}"}, count=100)
    bullmq.stop_producing()
    bullmq.stop_working()

    (gap,) = closed_gaps(hoofprint)
    assert (gap["queue"], gap["reason"], gap["status"]) == ("short", "trimmed", "repaired")
    assert_recorded(hoofprint, bullmq.finishes(), "length(id) < 7")
    ids = hoofprint.rows("select id from jobs where length(id) = 7 order by id")
    assert [int(row["id"]) for row in ids] == list(copies)
    assert gap["jobs_recovered"] == hoofprint.count("source = 'repair'")
    # Through both kills, each event was either read or counted as lost, once.
    (cursor,) = hoofprint.rows("select position from streams where queue = 'short'")
    assert cursor["position"] == client.xinfo_stream("bull:short:events")["entries-added"]


@pytest.mark.parametrize("binary", ["redis-6.2", "redis-8"])
def test_a_stream_that_keeps_no_events_is_a_gap(start_redis, start_bullmq, start_hoofprint, binary):
    server = start_redis(binary=binary)
    bullmq = start_bullmq(server)
    hoofprint = start_hoofprint("collect", **least_privilege(server))
    bullmq.run("mute")
    wait_until_read(hoofprint, server.client, "mute")
    keep_events(bullmq, server.client, "mute", 0)
    for _ in range(2):  # The second time there is no anchor.
        with suspended(hoofprint):
            bullmq.run("mute", data={"n": "{n}"}, count=3)
            server.client.xtrim("bull:mute:events", maxlen=0, approximate=False)
        assert_recorded(hoofprint, bullmq.finishes())
    assert {gap["reason"] for gap in gaps(hoofprint)} == {"trimmed"}


@pytest.mark.parametrize("binary", ["redis-6.2", "redis-8"])
def test_a_flush_is_a_gap_and_recording_goes_on(start_redis, start_bullmq, start_hoofprint, binary):
    server = start_redis(binary=binary)
    bullmq = start_bullmq(server)
    hoofprint = start_hoofprint("collect", **least_privilege(server))
    for queue in ("back-at-once", "gone"):
        bullmq.run(queue, "before", {"n": "{n}"}, count=5)
        bullmq.add(queue, "might have run", delay=60_000)
        wait_until_read(hoofprint, server.client, queue)
    server.client.flushall()
    bullmq.run("back-at-once", "after", {"n": "{n}"}, count=8)

    hoofprint.wait_until(lambda: len(gaps(hoofprint)) >= 2)
    assert sorted((gap["queue"], gap["reason"]) for gap in gaps(hoofprint)) == [
        ("back-at-once", "reset"),
        ("gone", "reset"),
    ]
    assert_recorded(hoofprint, bullmq.finishes())
    # The alert needs the gap's series, though the queue's others are gone.
    hoofprint.wait_until(
        lambda: hoofprint.metric("bullmq_jobs_stalled_total", queue="gone") is None
    )
    assert hoofprint.metric("hoofprint_history_gaps_total", queue="gone", reason="reset") == 1


def test_a_failover_to_an_older_replica_is_a_gap(
    start_redis, start_bullmq, start_hoofprint, cleanup
):
    primary = start_redis(*PROMPT_SYNC)
    replica = start_redis("--replicaof", "127.0.0.1", primary.port)
    endpoint = cleanup.enter_context(Proxy(primary))
    least_privilege(replica)
    login = least_privilege(primary) | {"REDIS_ADDR": endpoint.address}
    hoofprint = start_hoofprint("collect", **login)
    old, new = start_bullmq(primary), start_bullmq(replica)
    queues = ("busy", "quiet")
    finishes = [each for queue in queues for each in old.run(queue, "replicated", count=5)]
    wait_for_sync(primary, replica)
    replica.client.replicaof("NO", "ONE")
    for queue in queues:
        finishes += old.run(queue, "unreplicated", count=5)
        wait_until_read(hoofprint, primary.client, queue)
    finishes += new.run("busy", "ids reused", {"n": "{n}"}, count=8)
    old.close()
    endpoint.server = replica
    primary.kill()

    hoofprint.wait_until(lambda: len(gaps(hoofprint)) >= 2)
    finishes += new.run("quiet", "ids reused", {"n": "{n}"}, count=8)
    assert_recorded(hoofprint, finishes)
    assert sorted((gap["queue"], gap["reason"]) for gap in gaps(hoofprint)) == [
        ("busy", "reset"),
        ("quiet", "reset"),
    ]


def test_a_stream_from_a_clock_that_ran_ahead_does_not_hide_its_successor(
    redis_server, bullmq, start_hoofprint
):
    client = redis_server.client
    tomorrow = (client.time()[0] + 86_400) * 1000
    client.xadd("bull:orders:events", {"event": "drained"}, id=f"{tomorrow}-0")
    hoofprint = start_hoofprint("collect", **least_privilege(redis_server))
    wait_until_read(hoofprint, client, "orders")
    client.flushall()
    hoofprint.wait_until(lambda: hoofprint.rows("select 1 from streams where vanished_at"))
    assert_recorded(hoofprint, bullmq.run("orders", count=3), "source = 'stream'")
