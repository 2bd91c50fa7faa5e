"""What polling must not miss: late commits, changes without events, and trimmed events."""

import json
from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.core.clock import HOUR
from collector.sources.postgres.jobs import compact
from collector.sources.postgres.unread import ENDLESS, holds, within, without
from tests.support import wait_for
from tests.support.postgres import PgBouncer, PostgresServer

PUBLISH = "select bullmq.publish_event(%s, 'completed', jsonb_build_object('jobId', %s::text))"
ADDED = "select sum(added) as added from queue_series group by span limit 1"


def ids(hoofprint):
    return sorted(row["id"] for row in hoofprint.rows("select id from jobs"))


def statuses(hoofprint):
    rows = hoofprint.rows("select name, status from unfinished_jobs")
    return {row["name"]: row["status"] for row in rows}


def holes(hoofprint):
    [row] = hoofprint.rows("select bookmark from streams")
    return json.loads(row["bookmark"])[0][:-1]


@pytest.mark.parametrize("way", ["direct", "pgbouncer", "standby"])
def test_a_late_commit_is_recorded_once_and_holds_up_no_other(server, bullmq, queue, collect, way):
    others = {"pgbouncer": PgBouncer, "standby": PostgresServer}
    with ExitStack() as stack:
        hoofprint = collect(stack.enter_context(others[way](server)) if way in others else server)
        late, lost = (stack.enter_context(server.connect()) for _ in range(2))
        for connection, id in ((late, "late"), (lost, "rolled back")):
            connection.execute("begin")
            connection.execute(PUBLISH, (queue, id))
        lost.execute("rollback")
        ran = bullmq.run(queue, count=3)
        wait_for(lambda: hoofprint.count() == 3)
        hoofprint.kill()
        hoofprint.start()
        # A waiting job is stored after 2 s, which is longer than a finished hole is asked for.
        bullmq.add(queue, "timer", delay=HOUR)
        wait_for(lambda: statuses(hoofprint))
        late.execute("commit")
        wait_for(lambda: hoofprint.count() == 4)
        wait_for(lambda: ran.extend(bullmq.run(queue)) or not holes(hoofprint))
        wait_for(lambda: hoofprint.count() > len(ran))
        assert ids(hoofprint) == sorted(["late", *(job["id"] for job in ran)])
        assert hoofprint.rows("select * from gaps") == []


def test_changes_without_events_are_found(bullmq, queue, collect):
    hoofprint = collect()
    bullmq.queue(queue, "upsertJobScheduler", "s", {"pattern": "0 3 1 1 *"}, {"name": "planned"})
    [removed] = bullmq.add(queue, "removed")
    wait_for(lambda: statuses(hoofprint) == {"planned": "delayed", "removed": "waiting"})
    bullmq.job(queue, removed, "remove")
    wait_for(lambda: statuses(hoofprint) == {"planned": "delayed", "removed": "vanished"})


def test_a_schedulers_jobs_are_named_and_count_as_added(bullmq, queue, collect):
    hoofprint = collect()
    template = {"name": "tick", "opts": {"removeOnComplete": True}}
    bullmq.queue(queue, "upsertJobScheduler", "s", {"every": 100, "limit": 3}, template)
    bullmq.work(queue)
    wait_for(lambda: hoofprint.count("name = 'tick' and wait_ms is not null") == 3)
    assert hoofprint.rows(ADDED) == [{"added": 3}]


def test_what_bullmq_trimmed_in_an_outage_is_a_gap_and_is_repaired(server, bullmq, queue, collect):
    hoofprint = collect()
    bullmq.run(queue)
    wait_for(hoofprint.count)
    hoofprint.stop()
    server.sql(
        "update bullmq.meta set value = 50 where queue = %s and field = 'opts.maxLenEvents'", queue
    )
    bullmq.run(queue, count=300)
    hoofprint.start()
    wait_for(lambda: hoofprint.count() == 301)
    assert [gap["reason"] for gap in hoofprint.rows("select reason from gaps")] == ["trimmed"]
    assert hoofprint.count("source = 'repair' and payload = 'full'") > 100


def test_events_that_are_trimmed_between_two_polls_are_a_gap(server, bullmq, queue, collect):
    hoofprint = collect()
    bullmq.run(queue)
    wait_for(hoofprint.count)
    with server.connect() as connection, connection.transaction():
        connection.execute(f"{PUBLISH} from generate_series(1, 10500)", (queue, "burst"))
    [gap] = wait_for(lambda: hoofprint.rows("select reason from gaps"))
    assert gap["reason"] == "trimmed"


def test_an_older_copy_of_the_table_is_a_gap_and_hides_nothing(server, bullmq, queue, collect):
    hoofprint = collect()
    bullmq.run(queue)
    [(saved,)] = server.sql("select max(id) from bullmq.event")
    bullmq.run(queue, count=5)
    wait_for(lambda: hoofprint.count() == 6)
    hoofprint.stop()
    server.sql("delete from bullmq.event where id > %s", saved)
    server.sql("select setval('bullmq.event_seq', %s)", saved)
    bullmq.run(queue)
    hoofprint.start()
    wait_for(lambda: hoofprint.count("source = 'stream'") == 7)
    assert [gap["reason"] for gap in hoofprint.rows("select reason from gaps")] == ["reset"]


def test_no_statement_scans_a_table(server, bullmq, queue, collect):
    scans = "select sum(seq_scan) from pg_stat_user_tables where relname != 'migration'"
    sessions = "select 1 from pg_stat_activity where usename = 'reader'"
    bullmq.run(queue, count=3)
    bullmq.add(queue, delay=HOUR)
    bullmq.stop_working()
    # A session reports its statistics as it ends.
    others = "backend_type = 'client backend' and pid != pg_backend_pid()"
    server.sql(f"select pg_terminate_backend(pid, 10000) from pg_stat_activity where {others}")
    before = server.sql(scans)
    hoofprint = collect()
    wait_for(lambda: hoofprint.count() == 3 and statuses(hoofprint))
    assert hoofprint.call("backfill").returncode == hoofprint.call("check").returncode == 0
    hoofprint.stop()
    wait_for(lambda: not server.sql(sessions))
    assert server.sql(scans) == before


def test_notifications_are_asked_for_only_while_the_queues_rest(bullmq, queue, collect):
    def switches():
        return hoofprint.metric("redis_operation_duration_seconds_count", operation="listen")

    hoofprint = collect()
    wait_for(lambda: switches() == 1)
    bullmq.run(queue)
    wait_for(lambda: switches() >= 2 and hoofprint.count())


def test_a_poolers_sessions_are_left_as_they_were(server, bullmq, queue, collect):
    with PgBouncer(server) as pooler:
        hoofprint = collect(pooler)
        bullmq.run(queue)
        wait_for(hoofprint.count)
        with pooler.connect("reader") as connection:
            changed = "select name from pg_settings where source = 'session'"
            names = {name for (name,) in connection.execute(changed)}
    assert names <= {"application_name", "client_encoding"}


@settings(derandomize=True, max_examples=50)
@given(st.sets(st.integers(1, 30)), st.sets(st.integers(1, 30)), st.integers(1, 30))
def test_unread_ranges_act_as_a_set(first, second, low):
    unread = within(without(without([(1, ENDLESS)], sorted(first)), sorted(second)), low)
    expected = set(range(low, 40)) - first - second
    assert {id for id in range(40) if holds(unread, id)} == expected


@settings(derandomize=True, max_examples=100)
@given(st.dictionaries(text := st.text(' "\\a,:\n\0'), st.lists(text | st.integers())))
def test_only_the_spaces_that_jsonb_adds_are_removed(value):
    assert compact(json.dumps(value).encode()) == json.dumps(value, separators=(",", ":")).encode()
