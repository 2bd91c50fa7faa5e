"""With POSTGRES_SLOT nothing is lost, and PostgreSQL never keeps its WAL for nothing."""

import json
import random
import sqlite3
from contextlib import closing

import pytest

from collector.core.clock import HOUR
from tests.support import wait_for

GONE = {"removeOnComplete": True, "removeOnFail": True}
# Too large to be stored in its row, and so left out of the row's updates.
LARGE = random.Random(1).randbytes(6000).hex(" ", 3)
ADDED = "select sum(added) as added from queue_series group by span limit 1"


@pytest.fixture
def slot(server, queue):
    server.create_slot(queue)
    yield queue
    drop(server, queue)


@pytest.fixture
def decode(collect, slot):
    return lambda: collect(POSTGRES_SLOT=slot)


def drop(server, slot):
    server.sql("select pg_terminate_backend(active_pid, 10000) from pg_replication_slots")
    server.sql("select pg_drop_replication_slot(slot_name) from pg_replication_slots")


def is_acknowledged(server, lsn):
    return server.sql("select 1 from pg_replication_slots where confirmed_flush_lsn >= %s", lsn)


def wait_until_acknowledged(server):
    [(lsn,)] = server.sql("select pg_current_wal_lsn()")
    wait_for(lambda: is_acknowledged(server, lsn))


def gaps(hoofprint):
    return [gap["reason"] for gap in hoofprint.rows("select reason from gaps")]


def test_jobs_that_removed_themselves_in_an_outage_are_kept_whole(server, bullmq, queue, decode):
    hoofprint = decode()
    bullmq.add(queue, "waited", {"text": LARGE, "fail": "no"}, **GONE)
    wait_until_acknowledged(server)
    hoofprint.kill()
    server.sql("update bullmq.meta set value = 50 where field = 'opts.maxLenEvents'")
    bullmq.run(queue, "small", {"n": "{n}"}, count=200, **GONE)
    data = {"text": LARGE, "fail": "try {run}", "logs": ["hello"]}
    bullmq.run(queue, "large", data, attempts=3, stackTraceLimit=1, **GONE)
    hoofprint.start()
    wait_for(lambda: hoofprint.count() == 202)
    assert (hoofprint.count("payload = 'full'"), gaps(hoofprint)) == (202, [])
    large, waited = hoofprint.rows("select * from job_records where errored order by name")
    assert json.loads(waited["data"])["text"] == LARGE and "Error: no" in waited["stacktrace"]
    assert (json.loads(large["data"]), json.loads(large["logs"])) == (data, ["hello"] * 3)
    attempts = hoofprint.rows("select stack from failed_attempts where name = 'large' order by seq")
    assert [each["stack"][:12] for each in attempts] == [f"Error: try {n}" for n in (1, 2, 3)]


@pytest.mark.parametrize("has_slot", [False, True], ids=["polling", "slot"])
def test_each_finish_is_there_once_after_crashes(server, bullmq, queue, collect, slot, has_slot):
    hoofprint, ran = collect(POSTGRES_SLOT=slot if has_slot else None), []
    bullmq.work(queue)
    bullmq.produce(queue, data={"n": "{n}"}, rate=200, **GONE)
    for count in (30, 150):
        wait_for(lambda count=count: hoofprint.count() >= count)
        hoofprint.kill()
        hoofprint.start()
    added = bullmq.stop_producing()
    wait_for(lambda: not server.sql("select 1 from bullmq.job where queue = %s", queue))
    bullmq.stop_working()
    server.kill()
    server.start()
    ran = bullmq.run(queue, count=5, **GONE)
    wait_for(lambda: hoofprint.count("id = ?", ran[-1]["id"]) and hoofprint.count() >= added + 5)
    [row] = hoofprint.rows("select count(*) as finishes, count(distinct id) as jobs from jobs")
    assert (row["finishes"], row["jobs"], gaps(hoofprint)) == (added + 5, added + 5, [])
    assert not has_slot or hoofprint.count("payload = 'full' and wait_ms is not null") == added + 5


def test_only_what_the_file_has_committed_is_acknowledged(server, bullmq, queue, decode):
    hoofprint = decode()
    wait_until_acknowledged(server)
    with closing(sqlite3.connect(hoofprint.db_path, timeout=60)) as db:
        db.execute("begin immediate")
        bullmq.run(queue, **GONE)
        [(lsn, now)] = server.sql("select pg_current_wal_lsn(), now()")
        wait_for(lambda: hoofprint.metric("bullmq_jobs_finished_total"))
        later = "select 1 from pg_stat_replication where reply_time > %s + interval '2 s'"
        wait_for(lambda: server.sql(later, now))
        assert not is_acknowledged(server, lsn)
    wait_for(lambda: is_acknowledged(server, lsn))
    assert hoofprint.count() == 1


def test_a_stalled_disk_drops_nothing_and_the_slot_is_still_measured(bullmq, queue, collect, slot):
    hoofprint = collect(POSTGRES_SLOT=slot, STORE_WRITE_BUFFER=5)
    bullmq.run(queue, **GONE)
    wait_for(hoofprint.count)
    with closing(sqlite3.connect(hoofprint.db_path, timeout=60)) as db:
        db.execute("begin immediate")
        for _ in range(5):
            bullmq.run(queue, count=10, **GONE)
        # By then the buffer would have run over without a slot.
        wait_for(lambda: hoofprint.metric("bullderdash_store_write_errors_total") > 1)
        retained = hoofprint.metric("hoofprint_postgres_slot_retained_bytes")
        bullmq.run(queue, **GONE)
        wait_for(lambda: hoofprint.metric("hoofprint_postgres_slot_retained_bytes") != retained)
    wait_for(lambda: hoofprint.count("payload = 'full'") == 52)
    assert gaps(hoofprint) == []


def test_the_slot_moves_while_the_queues_are_idle(server, decode):
    hoofprint = decode()
    server.sql("create table other as select generate_series(1, 10000)")
    wait_until_acknowledged(server)
    assert wait_for(lambda: hoofprint.metric("hoofprint_postgres_slot_retained_bytes"))
    assert hoofprint.metric("hoofprint_postgres_slot_limit_bytes") == 2**30
    assert server.stop() == 0, "A shutdown waits for whoever reads a slot."
    server.start()


def test_changes_without_events_are_told_as_they_happen(bullmq, queue, decode):
    hoofprint = decode()
    [removed] = bullmq.add(queue, "removed", {"to": "ann"})
    bullmq.job(queue, removed, "remove")
    bullmq.add(queue, "promoted", delay=HOUR)
    bullmq.queue(queue, "promoteJobs")
    bullmq.queue(queue, "upsertJobScheduler", "s", {"pattern": "0 3 1 1 *"}, {"name": "planned"})
    sql = "select name, status from unfinished_jobs order by name"
    expected = [("planned", "delayed"), ("promoted", "waiting"), ("removed", "removed")]
    wait_for(lambda: [tuple(row.values()) for row in hoofprint.rows(sql)] == expected)
    assert hoofprint.rows('select 1 from unfinished_jobs where data = \'{"to":"ann"}\'')
    assert hoofprint.rows(ADDED) == [{"added": 3}]


def test_a_large_payload_from_before_a_restart_outlasts_a_retry(server, bullmq, queue, decode):
    hoofprint = decode()
    bullmq.add(queue, data={"text": LARGE, "fail": "no"}, attempts=2, **GONE)
    wait_until_acknowledged(server)
    hoofprint.kill()
    bullmq.run(queue)
    wait_for(lambda: not server.sql("select 1 from bullmq.job where data ? 'text'"))
    hoofprint.start()
    [row] = wait_for(lambda: hoofprint.rows("select * from job_records where errored"))
    assert json.loads(row["data"])["text"] == LARGE and len(json.loads(row["stacktrace"])) == 2


def test_a_drain_that_comes_in_parts_removes_every_job_once(bullmq, queue, decode):
    hoofprint = decode()
    bullmq.add(queue, count=5200)
    bullmq.queue(queue, "drain")
    sql = "select status, count(*) as jobs from unfinished_jobs group by status"
    wait_for(lambda: hoofprint.rows(sql) == [{"status": "removed", "jobs": 5200}])


def test_polling_hands_over_to_a_slot_and_back(server, bullmq, queue, collect):
    hoofprint = collect()
    bullmq.run(queue, "polled", count=2)
    wait_for(lambda: hoofprint.count() == 2)
    hoofprint.stop()
    bullmq.run(queue, "before the slot", count=2)
    server.create_slot(queue)
    bullmq.run(queue, "decoded", count=2, **GONE)
    hoofprint.env["POSTGRES_SLOT"] = queue
    hoofprint.start()
    wait_for(lambda: hoofprint.count("payload = 'full'") == 6)
    assert gaps(hoofprint) == []

    hoofprint.stop()
    drop(server, queue)
    hoofprint.start()
    bullmq.run(queue, "without a slot", count=2)
    wait_for(lambda: hoofprint.count() == 8)
    assert gaps(hoofprint) == ["reset"] and "no slot named" in hoofprint.log

    server.create_slot(queue)
    bullmq.run(queue, "in both", count=2)
    wait_until_acknowledged(server)
    assert (hoofprint.count(), gaps(hoofprint)) == (10, ["reset"])
    hoofprint.stop()
    drop(server, queue)


def test_a_slot_that_was_made_anew_is_a_gap(server, bullmq, queue, decode):
    hoofprint = decode()
    bullmq.run(queue)
    wait_for(hoofprint.count)
    hoofprint.stop()
    drop(server, queue)
    bullmq.run(queue)
    server.create_slot(queue)
    bullmq.run(queue, **GONE)
    hoofprint.start()
    wait_for(lambda: hoofprint.count("payload = 'full'") == 3)
    assert gaps(hoofprint) == ["reset"]


def test_a_slot_with_no_limit_is_refused_and_one_past_its_limit_is_a_gap(
    server, bullmq, queue, slot, make_hoofprint
):
    def limit(size):
        server.sql(f"alter system set max_slot_wal_keep_size = '{size}'")
        server.sql("select pg_reload_conf()")
        wait_for(lambda: server.sql("show max_slot_wal_keep_size") == [(size,)])

    settings = {"POSTGRES_URL": server.url(), "POSTGRES_SLOT": slot, "QUEUE_INCLUDE": queue}
    hoofprint = make_hoofprint("collect", **settings)
    limit("-1")
    for refusal in (hoofprint.call("collect"), hoofprint.call("check")):
        assert refusal.returncode
        assert "SET max_slot_wal_keep_size" in refusal.stdout + refusal.stderr
    limit("1GB")
    hoofprint.start()
    bullmq.run(queue)
    wait_for(hoofprint.count)
    hoofprint.stop()
    limit("1MB")
    while not server.sql("select 1 from pg_replication_slots where wal_status = 'lost'"):
        server.sql("select pg_switch_wal(); checkpoint")
    limit("1GB")
    bullmq.run(queue)
    hoofprint.start()
    wait_for(lambda: hoofprint.count() == 2)
    assert gaps(hoofprint) == ["reset"] and "has given up the slot" in hoofprint.log
