"""What the shipper sends, and that each row counts once whatever goes wrong."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from collector.core.clock import DAY, HOUR, MINUTE, now_ms
from collector.core.settings import load
from collector.fleet import migrations, schema
from collector.fleet.connection import ClickHouse, ClickHouseError
from collector.fleet.shipping import claim as claims
from collector.fleet.shipping import copies, rows, shipper
from collector.fleet.shipping.claim import NameTaken
from collector.fleet.shipping.shipper import connect
from collector.model.record import Batch, Gap
from collector.store import outbox
from collector.store.database import open_for_writing
from collector.store.retention import Retention
from collector.store.write import store
from tests.support.history import attempt, finish, random_finishes, seed, sweep, unfinished


@pytest.fixture
def path(tmp_path):
    return tmp_path / "history.db"


def ids(fleet, table="jobs"):
    return sorted(id for (id,) in fleet.rows(f"select id from {table}"))


def in_file(path, sql):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(sql).fetchall()


def copy(path, name):
    in_file(path, "pragma wal_checkpoint(truncate)")
    return shutil.copy(path, path.with_name(name))


def take_over(fleet, path, instance="eu"):
    with closing(open_for_writing(path)) as db:
        claims.allow_replacing(db, claims.latest(fleet.store, instance))
    return fleet.ship(path, instance)


def test_a_file_that_is_not_shipped_notes_nothing(path):
    seed(path, [finish(1)], unfinished=[unfinished(2)])

    assert in_file(path, "select * from outbox") == []
    assert in_file(path, "select name from sqlite_master where type = 'trigger'") == []


def test_it_sends_what_the_file_holds_and_then_each_change(fleet, path):
    now = now_ms()
    text = 'a "quoted" \\ back\nslash, é 漢 \0 {x:String}'
    failure = finish("f", now - HOUR, state="Failed", last_error=text, data={"note": text})
    waiting, removed = unfinished("w", since=now - MINUTE), unfinished("x", "removed")
    gap = Gap("emails", now - 2 * HOUR, now - HOUR, "trimmed", 7)
    seed(path, [failure], [gap], 1, unfinished=[waiting, removed])

    assert [fleet.ship(path), fleet.ship(path)] == [3, 0]
    assert fleet.rows("select last_error, data from jobs") == [(text, failure.data)]
    assert fleet.rows("select events_lost, status from gaps final") == [(7, "open")]
    assert fleet.rows("select sample from error_groups final") == [(text,)]
    assert ids(fleet, "present_unfinished") == ["w", "x"]

    # A row in the past, a manual retry, a failed attempt, a finish of the open job and a repair.
    past = finish("p", now - 3 * DAY, source="repair", stream_id=None)
    retry = finish("f", now, created_at=failure.created_at, attempts=2)
    done = finish("w", now, created_at=waiting.created_at)
    with closing(open_for_writing(path)) as db:
        thrown = attempt(waiting, 1, now - 5)
        store.commit(db, Batch([past, retry, done], changes=[done], attempts=[thrown]))
    in_file(path, "update gaps set status = 'repaired'")
    fleet.ship(path)

    assert ids(fleet) == ["f", "f", "p", "w"]
    assert ids(fleet, "attempts") == ["w"]
    assert ids(fleet, "present_unfinished") == ["x"]
    assert fleet.rows("select resolved_at from resolutions final") == [(now,)]
    assert fleet.rows("select status from gaps final") == [("repaired",)]
    assert in_file(path, "select * from outbox") == []


def test_expiry_in_the_file_leaves_clickhouse_alone_but_a_dropped_scheduler_goes(fleet, path):
    now = now_ms()
    seed(path, [finish(1, now - 2 * DAY)], unfinished=[unfinished(2, "removed", now - 20 * DAY)])
    columns = "queue, scheduler_id, name, status, first_seen"
    in_file(path, f"insert into schedulers ({columns}) values ('emails', 'nightly', 'n', 'ok', 1)")
    fleet.ship(path)
    assert fleet.rows("select scheduler_id from present_schedulers") == [("nightly",)]

    sweep(path, now)
    in_file(path, "delete from schedulers")
    fleet.ship(path)

    assert in_file(path, "select id from jobs union all select id from unfinished") == []
    assert (ids(fleet), ids(fleet, "present_unfinished")) == (["1"], ["2"])
    assert fleet.rows("select scheduler_id from present_schedulers") == []


def test_any_request_may_fail_before_or_after_it_took_effect(fleet, path, monkeypatch):
    """The nth write of each try is refused or loses its reply, and rows keep arriving."""
    monkeypatch.setattr(rows, "_INSERT_BYTES", 8000)  # Several inserts for each day.
    records = random_finishes(90, now_ms() - 2 * DAY, 2 * DAY - HOUR)
    seed(path, records[:40], attempts=[attempt(job, 1, job.finished_at) for job in records[:5]])
    connect(fleet.settings()).close()
    tries = [(nth, is_run) for nth in (1, 2, 4, 5) for is_run in (False, True)]
    failures = 0
    for number, (nth, is_run) in enumerate(tries):
        writes = []

        def fault(statement, run, nth=nth, is_run=is_run, writes=writes):
            if statement.startswith((b"INSERT INTO jobs", b"INSERT INTO att", b"INSERT INTO cl")):
                writes.append(statement)
            if len(writes) < nth:
                return run()
            if is_run and len(writes) == nth and statement is writes[-1]:
                run()
            raise ConnectionError

        fleet.set_fault(fault)
        try:
            fleet.ship(path)
        except ClickHouseError:
            failures += 1
        seed(path, records[40 + 6 * number : 46 + 6 * number])
    fleet.set_fault(None)
    fleet.ship(path)

    assert failures >= 6
    assert ids(fleet) == sorted(record.id for record in records[:88])
    assert ids(fleet, "attempts") == sorted(record.id for record in records[:5])


def test_an_insert_that_arrives_after_its_repeat_is_dropped(fleet, path):
    seed(path, [finish(1), finish(2)])
    held = []

    def hold(statement, run):
        if not statement.startswith(b"INSERT INTO jobs"):
            return run()
        held.append(run)
        raise ConnectionError

    fleet.set_fault(hold)
    with pytest.raises(ClickHouseError, match="does not answer"):
        fleet.ship(path)
    fleet.set_fault(None)
    seed(path, [finish(3)])
    fleet.ship(path)
    held[0]()

    assert ids(fleet) == ["1", "2", "3"]


def test_age_deletes_nothing_unshipped_and_a_cap_leaves_a_gap(fleet, path):
    now = now_ms()
    old = [finish(number, now - 30 * DAY + number) for number in range(10)]
    removed = unfinished("x", "removed", now - 30 * DAY)
    seed(path, old, unfinished=[removed], attempts=[attempt(old[9], 1, now - 30 * DAY)])
    with closing(open_for_writing(path)) as db:
        claims.begin(db, "eu")  # As a shipper does that finds ClickHouse away.

    assert sweep(path, now) == 0
    assert sweep(path, now, STORE_MAX_ROWS=6) == 4
    fleet.ship(path)

    assert ids(fleet) == list("456789")
    assert (ids(fleet, "attempts"), ids(fleet, "present_unfinished")) == (["9"], ["x"])
    columns = "queue, from_ms, to_ms, reason, status, jobs_missing"
    assert fleet.rows(f"select {columns} from gaps final") == [
        ("emails", old[0].finished_at, old[3].finished_at, "unshipped", "partial", 4)
    ]
    assert sweep(path, now) == 6
    assert len(in_file(path, "select * from gaps")) == 1


def test_age_spares_a_resolution_and_old_rows_that_come_during_a_sweep(path):
    now, old = now_ms(), now_ms() - 30 * DAY
    failure = finish("f", old + 100, state="Failed", last_error="No")
    seed(path, [finish(1, old), finish(2, old + 50), failure])
    with closing(open_for_writing(path)) as db:
        claims.begin(db, "eu")
        outbox.acknowledge(db, outbox.last_id(db))
        seed(path, [finish("f", now, created_at=failure.created_at, attempts=2)])
        steps = Retention(db, load({"STORE_SWEEP_BATCH": "1"})).sweep(now)
        assert next(steps) == 1
        seed(path, [finish("imported", old + 10)])
        assert sum(steps) == 0

        db.execute("delete from outbox where source = 'jobs'")
        assert sweep(path, now) == 2
        assert db.execute("select id from jobs").fetchall() == [("f",), ("f",)]


def test_the_caps_bound_the_outbox_and_their_gap_waits_to_be_shipped(path):
    now = now_ms()
    removed = [unfinished(number, "removed", now - 3 * DAY) for number in range(300)]
    seed(path, unfinished=removed)
    with closing(open_for_writing(path)) as db:
        claims.begin(db, "eu")
        db.execute("update outbox set queued_at = ?", (now - 3 * DAY,))

        sweep(path, now, STORE_MAX_UNFINISHED=100, STORE_TOTALS_TTL_DAYS=1)

        (kept,) = db.execute("select count(*) from unfinished").fetchone()
        assert outbox.size(db) == kept <= 100
        assert outbox.lost_rows(db) == 300 - kept


def test_a_round_ends_though_its_last_entry_is_taken_away(fleet, path, monkeypatch):
    monkeypatch.setattr(shipper, "_BATCH_ROWS", 1)
    seed(path, unfinished=[unfinished("first"), unfinished("purged")])
    reports = []

    def purge_meanwhile(statement, run):
        if statement.startswith(b"INSERT INTO unfinished"):
            in_file(path, "delete from unfinished where id = 'purged'")
        if statement.startswith(b"INSERT INTO claims"):
            reports.append(statement)
            assert len(reports) < 5
        return run()

    fleet.set_fault(purge_meanwhile)

    assert fleet.ship(path) == 1


def test_jobs_that_come_and_go_during_an_outage_leave_only_their_finishes(path):
    with closing(open_for_writing(path)) as db:
        claims.begin(db, "eu")
        job = unfinished("w")
        for status in ("waiting", "active", "retrying"):
            store.commit(db, Batch(changes=[unfinished("w", status, created_at=job.created_at)]))
        assert db.execute("select source from outbox").fetchall() == [("unfinished",)]

        done = finish("w", created_at=job.created_at)
        store.commit(db, Batch([done], changes=[done]))

        assert db.execute("select source from outbox").fetchall() == [("jobs",)]


def test_a_second_file_is_refused_until_it_takes_the_name_over(fleet, path, tmp_path):
    now, other = now_ms(), tmp_path / "other.db"
    seed(path, [finish(1, now - 9), finish(2, now - 8)], unfinished=[unfinished("old")])
    fleet.ship(path)
    # The new file has one of the finishes again, from repair, and began an hour later.
    again = finish(2, now - 5, finished_on=now - 8, stream_id=None, source="repair")
    seed(other, [again, finish(3)], recorded_since=now + HOUR, unfinished=[unfinished("new")])

    with pytest.raises(NameTaken, match=r"Another history file ships as 'eu'.*--take-over"):
        fleet.ship(other)
    assert ids(fleet) == ["1", "2"]

    take_over(fleet, other)
    assert (ids(fleet), ids(fleet, "present_unfinished")) == (["1", "2", "3"], ["new"])
    assert fleet.rows("select reason, to_ms from gaps final") == [("unshipped", now + HOUR)]
    with pytest.raises(NameTaken):
        fleet.ship(path)


def test_a_restored_backup_goes_on_and_its_original_is_then_refused(fleet, path):
    first, second = finish(1, now_ms() - 9), finish(2, now_ms() - 8)
    seed(path, [first])
    fleet.ship(path)
    backup = copy(path, "backup.db")
    seed(path, [second], unfinished=[unfinished("stale")])
    fleet.ship(path)

    seed(backup, [second, finish(3)])  # Its collector reads the stream again from the old cursor.
    fleet.ship(backup)

    assert (ids(fleet), ids(fleet, "present_unfinished")) == (["1", "2", "3"], [])
    with pytest.raises(NameTaken, match="A copy of this history file"):
        fleet.ship(path)


def test_one_stale_read_of_the_claim_is_read_again(fleet, path):
    replies = []

    def replica(statement, run):
        """It answers the first question about the claim as it did a batch ago."""
        if b"from latest_claims" not in statement:
            return run()
        replies.append(run())
        return replies[0] if len(replies) == 2 else replies[-1]

    seed(path, [finish(1)], unfinished=[unfinished("w")])
    fleet.ship(path)
    fleet.set_fault(replica)
    for id in (2, 3):
        seed(path, [finish(id)])
        assert fleet.ship(path) == 1
    assert claims.latest(fleet.store, "eu").generation == 1


@pytest.mark.parametrize("is_at_once", [False, True])
def test_a_finish_that_two_collectors_saw_counts_once(fleet, tmp_path, caplog, is_at_once):
    copies._warn_once.cache_clear()
    both = [finish(1), finish("repeat:nightly:5")]
    for name in ("a", "b"):
        seed(tmp_path / name, [finish(f"only {name}")], recorded_since=1)
        fleet.ship(tmp_path / name, name)
        seed(tmp_path / name, both, attempts=[attempt(both[0], 1, both[0].finished_at - 9)])

    def overtake(statement, run):
        if statement.startswith(b"INSERT INTO jobs"):
            fleet.set_fault(None)
            fleet.ship(tmp_path / "a", "a")
        return run()

    fleet.set_fault(overtake if is_at_once else None)
    for name in ("b", "a"):
        fleet.ship(tmp_path / name, name)

    assert ids(fleet) == ["1", "only a", "only b", "repeat:nightly:5"]
    assert ids(fleet, "attempts") == ["1"]
    assert "follows the same queue 'emails'" in caplog.text


def test_jobs_of_two_regions_that_end_in_the_same_millisecond_both_count(fleet, tmp_path):
    now = now_ms()
    for name, delay in (("eu", 0), ("us", 7)):
        first = [finish("repeat:n:1", now - HOUR + delay), finish(1, now, created_at=now - delay)]
        for rows_ in (first, [finish("repeat:n:2", now)]):
            seed(tmp_path / name, rows_, recorded_since=1)
            fleet.ship(tmp_path / name, name)

    assert ids(fleet) == sorted(2 * ["1", "repeat:n:1", "repeat:n:2"])


def test_an_insert_is_on_the_disk_before_it_is_confirmed(fleet, path):
    def syncs():
        sql = "select sum(value) from system.events where event in ('FileSync', 'DirectorySync')"
        return fleet.rows(sql)[0][0]

    counts = []

    def count(statement, run):
        if not statement.startswith(b"INSERT"):
            return run()
        before, reply = syncs(), run()
        counts.append(syncs() - before)
        return reply

    connect(fleet.settings()).close()
    seed(path, [finish(1)], unfinished=[unfinished(2)])
    fleet.set_fault(count)
    fleet.ship(path)

    assert len(counts) > 2
    assert all(counts)


def test_it_begins_again_if_either_side_has_lost_track(fleet, path, monkeypatch):
    monkeypatch.setattr(claims, "_CATCH_UP_SECONDS", (0,))
    seed(path, [finish(1)], unfinished=[unfinished("w"), unfinished("x", "removed")])
    fleet.ship(path)
    with closing(open_for_writing(path)) as db:
        outbox.turn_off(db)  # A salvaged file has no triggers either.
    seed(path, [finish(2)])
    fleet.ship(path)
    assert ids(fleet) == ["1", "2"]

    fleet.drop()
    fleet.ship(path)
    assert ids(fleet) == ["1", "2"]

    seed(path, [finish(3)])
    with closing(open_for_writing(path)) as db:
        claims.begin(db, "mistyped")
    fleet.ship(path, "renamed")
    claims.retire(fleet.store, claims.latest(fleet.store, "eu"))
    assert fleet.rows("select id, instance from present_unfinished order by id") == [
        ("w", "renamed"),
        ("x", "eu"),
    ]
    assert fleet.rows("select id, instance from jobs order by id") == [
        ("1", "eu"),
        ("2", "eu"),
        ("3", "renamed"),
    ]


def test_shippers_start_at_once_and_the_longest_ttl_counts(new_fleet, tmp_path):
    fleet, now = new_fleet, now_ms()
    wishes = {"a": 10, "b": 30, "c": 20}
    for name in wishes:
        finishes = [
            finish("kept", now - 25 * DAY, queue=name),
            finish("old", now - 35 * DAY, queue=name),
        ]
        seed(tmp_path / name, finishes)

    with ThreadPoolExecutor() as pool:
        ship = lambda name: fleet.ship(tmp_path / name, name, CLICKHOUSE_TTL_DAYS=30)  # noqa: E731
        assert list(pool.map(ship, wishes)) == [2, 2, 2]
    for name, days in wishes.items():
        fleet.ship(tmp_path / name, name, CLICKHOUSE_TTL_DAYS=days)
    fleet.store.execute("optimize table jobs final")

    assert schema.ttl_days(fleet.store) == 30
    assert fleet.rows("select instance, id from jobs order by 1") == [(n, "kept") for n in wishes]

    fleet.store.execute("insert into meta values ('format', 99, 99)")
    with pytest.raises(ClickHouseError, match=r"format 99.*Upgrade Hoofprint"):
        fleet.ship(tmp_path / "a", "a")


def test_a_cluster_gets_replicated_and_distributed_tables(fleet):
    """The embedded engine has no Keeper, so this can only have it parse the statements."""
    with closing(ClickHouse(fleet.settings(CLICKHOUSE_CLUSTER="main"))) as cluster:
        statements = [*migrations.statements(cluster, [*schema.TABLES])]
        statements += schema.ttl_statements(cluster, 90)
        cluster.client.database = None
        sql = "select formatQuerySingleLine(arrayJoin({all:Array(String)}))"
        parsed = [text for (text,) in cluster.tuples(sql, all=statements)]

    assert all("ON CLUSTER main" in text for text in parsed)
    for table in schema.TABLES:
        (local,) = (text for text in parsed if f"EXISTS {table}_local ON" in text)
        (whole,) = (text for text in parsed if f"EXISTS {table} ON" in text)
        assert "ENGINE = Replicated" in local
        assert f"Distributed('main', '{fleet.database}', {table}_local, cityHash64(" in whole
