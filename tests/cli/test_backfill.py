"""`hoofprint backfill` against real BullMQ."""

import signal
import sqlite3

import pytest

from collector.core.clock import HOUR, now_ms
from tests.support import BullMQ, RedisServer
from tests.support.bulk import Mould
from tests.support.checks import assert_recorded, wait_until_read
from tests.support.history import finish, seed, sweep


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Finished jobs, of which the first of `emails` is 30 hours old."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server, BullMQ(server) as bullmq:
        bullmq.run("emails", data={"to": "user{n}@example.com", "token": "hunter22"}, count=3)
        bullmq.run("orders", data={"fail": "Card declined"}, attempts=2)
        old = now_ms() - 30 * HOUR
        server.client.zadd("bull:emails:completed", {"1": old})
        server.client.hset("bull:emails:1", "finishedOn", old)
        yield server


def test_it_adds_each_retained_job_once_and_says_what_will_expire(cli, shop):
    result = cli("backfill", REDIS_URL=shop.url)
    assert "Added 4 jobs" in result.stdout and "Reading 4 finished jobs" in result.stderr
    assert "Retention will expire 1 completed job of them" in result.stdout
    assert cli.rows("select data from job_records where queue = 'emails' and id = '2'") == [
        ('{"to":"user1@example.com","token":"[redacted]"}',)
    ]
    assert cli.rows("select id, attempts, last_error, source from failures") == [
        ("1", 2, "Card declined", "backfill")
    ]
    again = cli("backfill", REDIS_URL=shop.url).stdout
    assert "Added 0 jobs" in again and "Left out 4 jobs: already in the history" in again
    assert sweep(cli.db_path, now_ms()) == 1
    assert "Left out 1 job: older than what retention" in cli("backfill", REDIS_URL=shop.url).stdout
    assert len(cli.ids()) == 3


def test_since_and_queue_narrow_it(cli, shop):
    said = cli("backfill", "--since", "2h", "--queue", "em*", REDIS_URL=shop.url).stdout
    assert cli.ids() == ["2", "3"] and "Retention expires none" in said
    said = cli("backfill", "--queue", "orders", REDIS_URL=shop.url, STORE_MAX_ROWS=2).stdout
    assert cli.ids() == ["1", "2", "3"] and "STORE_MAX_ROWS will expire the oldest 1 job" in said


def test_a_mistake_creates_no_file(cli, shop):
    for flags, message in [
        (["--queue", "emails", "--queue", "oders"], "no queue named oders under the prefix bull"),
        (["--prefix", "bul"], "no queue under the prefix bul"),
    ]:
        assert message in cli("backfill", *flags, REDIS_URL=shop.url, exit_code=1).stderr
    result = cli("backfill", REDIS_URL=shop.url, STORE_ENABLED="false", exit_code=2)
    assert "STORE_ENABLED is false" in result.stderr and not cli.db_path.exists()


def test_queues_are_named_as_the_file_names_them(cli, shop):
    seed(cli.db_path, [finish("earlier", queue="earlier")])
    with sqlite3.connect(cli.db_path) as db:
        db.execute("insert into meta values ('first_prefix', 'shop')")
    db.close()
    cli("backfill", "--queue", "bull:orders", REDIS_URL=shop.url)
    assert cli.rows("select queue from failures") == [("bull:orders",)]


def test_a_broken_queue_does_not_stop_the_others(cli, shop, cleanup):
    cleanup.callback(shop.client.delete, "bull:broken:events", "bull:broken:failed")
    shop.client.xadd("bull:broken:events", {"event": "drained"})
    shop.client.set("bull:broken:failed", "a string")
    result = cli("backfill", REDIS_URL=shop.url, exit_code=1)
    assert "Added 4 jobs" in result.stdout and "'broken': WRONGTYPE" in result.stderr


def test_interrupted_and_rerun_beside_a_busy_collector(
    redis_server, bullmq, start_hoofprint, make_hoofprint, cli
):
    client = redis_server.client
    bullmq.run("mould", data={"customer": "cus_1317"})
    Mould(client, "mould", "1").cast(client, "old", range(4000))
    collector = start_hoofprint("collect", WORKLOAD_METRICS_START_ID="$", QUEUE_EXCLUDE="mould")
    bullmq.work("live")
    bullmq.produce("live", data={"n": "{n}"}, rate=100)

    backfill = make_hoofprint("backfill", "--queue", "old", REDIS_URL=redis_server.url)
    backfill.start(wait=False).wait_until(lambda: collector.count("queue = 'old'"))
    backfill.signal(signal.SIGINT)
    assert backfill.wait() == 1 and "Interrupted. Run it again" in backfill.log
    assert 0 < collector.count("queue = 'old'") < 4000

    cli("backfill", REDIS_URL=redis_server.url, QUEUE_EXCLUDE="mould")
    finishes = bullmq.finishes(1 + bullmq.stop_producing())[1:]
    wait_until_read(collector, client, "live")
    assert_recorded(collector, finishes, "queue = 'live'")
    assert collector.rows(
        "select count(*) as jobs, count(distinct id) as ids from jobs where queue = 'old'"
    ) == [{"jobs": 4000, "ids": 4000}]
    assert collector.metric("bullderdash_store_writes_dropped_total") == 0
