"""Sentinel and Cluster, through real failovers and a slot migration."""

from contextlib import ExitStack

import psutil
import pytest

from tests.support import free_port, wait_for
from tests.support.acl import denials, documented_extras, least_privilege
from tests.support.bulk import Mould
from tests.support.checks import assert_recorded, gaps, suspended, wait_for_redis, wait_until_read
from tests.support.replication import PROMPT_SYNC, Cluster, Sentinel, wait_for_sync

TAGS = 100


def test_sentinel_through_a_failover(start_redis, start_bullmq, start_hoofprint, cleanup, tmp_path):
    master = start_redis(*PROMPT_SYNC)
    replica = start_redis("--replicaof", "127.0.0.1", master.port)
    wait_for_sync(master, replica)
    sentinel = cleanup.enter_context(Sentinel(tmp_path, master, password="watchword"))
    least_privilege(replica)
    hoofprint = start_hoofprint(
        "collect",
        **least_privilege(master) | {"REDIS_ADDR": None},
        REDIS_SENTINEL_MASTER=sentinel.name,
        REDIS_SENTINEL_ADDRS=f"127.0.0.1:{free_port()},{sentinel.address}",
        REDIS_SENTINEL_PASSWORD="watchword",
    )
    sentinels = [{"host": "127.0.0.1", "port": sentinel.port}]
    bullmq = start_bullmq(
        {"sentinels": sentinels, "name": sentinel.name, "sentinelPassword": "watchword"}
    )
    bullmq.run("orders", "before", {"n": "{n}"}, count=20)
    bullmq.stop_working()
    waiting = bullmq.add("orders", "across", {"n": "{n}"}, count=20)
    wait_until_read(hoofprint, master.client, "orders")
    wait_for_sync(master, replica)

    sentinel.grow_impatient()
    master.kill()
    wait_for(lambda: replica.client.info("replication")["role"] == "master")
    bullmq.run("orders", "after", {"n": "{n}"}, count=20)
    bullmq.run("newcomer")
    assert_recorded(hoofprint, bullmq.finishes(41 + len(waiting)))
    wait_for_redis(hoofprint)
    assert gaps(hoofprint) == []
    assert denials(replica) == []
    assert "watchword" not in hoofprint.log


@pytest.fixture
def cluster(cleanup, tmp_path):
    return cleanup.enter_context(Cluster(tmp_path)).form()


def test_a_cluster_with_a_hundred_tags_through_a_migration_and_a_failover(
    cluster, start_bullmq, start_hoofprint
):
    for node in reversed(cluster.nodes):
        login = least_privilege(node, *documented_extras("A cluster"))
    # The node that is named is the one that will die. A reader that waited on the tags in turn
    # would spend this long on each.
    hoofprint = start_hoofprint("collect", **login, WORKLOAD_METRICS_BLOCK_SECONDS=300)
    doomed, _, heir = cluster.primaries
    seeds = [{"host": "127.0.0.1", "port": node.port} for node in cluster.nodes]
    bullmq = start_bullmq({"cluster": seeds})
    tags = [f"{{tag{number}}}" for number in range(TAGS)]
    queues = [
        next(f"{tag}-real" for tag in tags if cluster.owner(tag) is node)
        for node in cluster.primaries
    ]

    def run_everywhere(name, count=10):
        for queue in queues:
            bullmq.run(queue, name, {"n": "{n}"}, count=count)
        assert_recorded(hoofprint, bullmq.finishes(), "queue like '%-real'")

    def finish_under_every_tag(id):
        for tag in tags:
            mould.cast(cluster.owner(tag).client, tag, range(id, id + 1))
        copies = [first | {"queue": tag, "id": str(id)} for tag in tags]
        assert_recorded(hoofprint, copies, "id = ? and queue like '%}'", str(id))

    run_everywhere("first", count=1)
    first = bullmq.finishes()[0]
    mould = Mould(doomed.client, first["queue"], first["id"])
    finish_under_every_tag(1)
    finish_under_every_tag(2)
    assert psutil.Process(hoofprint.pid).num_threads() < 15

    moving = queues[1]
    source = cluster.owner(moving)
    with ExitStack() as migration:
        # BullMQ itself cannot write to a slot on the move, so these finish just before.
        with suspended(hoofprint):
            bullmq.run(moving, "read on the move", {"n": "{n}"}, count=50)
            bullmq.stop_working()
            migration.enter_context(cluster.migrating(moving, heir))
        assert_recorded(hoofprint, bullmq.finishes(), "queue like '%-real'")
        assert "errorstat_ASK" in source.client.info("errorstats")
    run_everywhere("after the migration")

    bullmq.stop_working()
    cluster.fail_over()
    run_everywhere("after the failover")
    finish_under_every_tag(3)
    wait_for_redis(hoofprint)
    assert gaps(hoofprint) == []
    assert [denial for node in cluster.nodes[1:] for denial in denials(node)] == []
