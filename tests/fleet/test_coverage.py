"""What only a fleet can lack: an instance's latest history, and what ClickHouse has expired."""

from contextlib import closing
from dataclasses import replace

from collector.core.clock import DAY, HOUR, MINUTE, SECOND, now_ms
from collector.fleet.read.coverage import ClickHouseCoverage
from collector.fleet.shipping.claim import Claim, retire
from collector.fleet.shipping.shipper import connect
from collector.history.instances import Silence
from collector.model.record import Batch, Cursor
from collector.query.filters import Filters
from collector.store.database import open_for_writing
from collector.store.write import store
from tests.support.history import finish, seed, sweep


def test_instances_that_lack_their_latest_history(new_fleet):
    fleet = new_fleet
    connect(fleet.settings()).close()
    now = now_ms() + HOUR  # So that a slow run leaves the healthy ones healthy.
    well = Claim("well", 1, 1, last_seen=now, lag_ms=SECOND, read_at=now, watched_at=now)
    gone = now - 3 * HOUR
    claims = [
        well,
        replace(well, instance="silent", last_seen=gone, read_at=gone - 5, lag_ms=0),
        replace(well, instance="behind", lag_ms=10 * MINUTE),
        replace(well, instance="stopped", read_at=now - 5 * MINUTE, watched_at=now - HOUR),
        replace(well, instance="imported", read_at=0),
        replace(well, instance="retired", last_seen=1, read_at=1, watched_at=1),
    ]
    for claim in claims:
        claim.publish(fleet.store)
    retire(fleet.store, claims[-1])
    coverage = ClickHouseCoverage(fleet.store)

    silent = coverage.silent(Filters())

    assert silent == [
        Silence("silent", gone - 5, "silent"),
        Silence("behind", now - 10 * MINUTE, "behind"),
        Silence("stopped", now - 5 * MINUTE, "not_reading"),
    ]
    assert coverage.complete_to() == gone - 5
    assert coverage.complete_to(("behind", "imported")) == now - 10 * MINUTE
    assert coverage.silent(Filters(until_ms=now - 10 * MINUTE)) == silent[:1]
    assert coverage.silent(Filters(instance=("well", "retired"))) == []
    rows = coverage.instances()
    assert [row["instance"] for row in rows] == ["behind", "imported", "silent", "stopped", "well"]
    assert rows[-1] == {"instance": "well", "last_seen": now, "lag_ms": SECOND}
    watched = coverage.last_watched_at
    assert (watched(), watched(("well",))) == (now - HOUR, now)


def test_what_expired_before_shipping_and_in_clickhouse(new_fleet, tmp_path):
    fleet = new_fleet
    now, old, young = now_ms(), tmp_path / "old.db", tmp_path / "young.db"
    seed(old, [finish(1, now - 40 * DAY, state="Failed"), finish(2)], recorded_since=now - 41 * DAY)
    seed(young, [finish(1, now - 5 * HOUR), finish(2)], recorded_since=now - DAY)
    sweep(young, now, STORE_COMPLETED_TTL_HOURS=2)
    fleet.ship(young, "young", CLICKHOUSE_TTL_DAYS=30)
    fleet.ship(old, "old", CLICKHOUSE_TTL_DAYS=30)
    coverage = ClickHouseCoverage(fleet.store)

    expired = coverage.expired(Filters())

    assert coverage.counts_expire
    assert expired["Completed"] == now - 5 * HOUR
    assert now <= expired["Failed"] + 30 * DAY <= now_ms()
    assert now <= coverage.expiries(Filters())["attempts"][0].to_ms + 30 * DAY <= now_ms()
    assert coverage.expired(Filters(instance=("young",))) == {"Completed": now - 5 * HOUR}
    assert coverage.expired(Filters(instance=("old",), since_ms=now - 29 * DAY)) == {}

    fleet.ship(old, "old", CLICKHOUSE_TTL_DAYS=0)  # Keeping rows for ever brings none back.

    assert now <= coverage.expired(Filters())["Failed"] + 30 * DAY <= now_ms()


def test_of_many_queues_that_are_gone_only_the_first_and_the_latest_are_listed(fleet, tmp_path):
    seed(tmp_path / "eu.db", [finish(1), finish(2, queue="task-5")], recorded_since=5000)
    with closing(open_for_writing(tmp_path / "eu.db")) as db:
        gone = [
            Cursor(name, "bull", name, name, 1000 + 10 * n, "0-0", vanished_at=1 + n)
            for n in range(1010)
            for name in [f"task-{n}"]
        ]
        db.execute("delete from streams where queue = 'task-5'")
        store.commit(db, Batch(cursors={each.key: each for each in gone}))
    fleet.ship(tmp_path / "eu.db")
    coverage = ClickHouseCoverage(fleet.store)

    kept = {"emails", "task-0", *(each.queue for each in gone[-1000:])}
    assert coverage.starts().keys() == kept
    listed = {row["queue"]: row["recorded_since"] for row in coverage.queues(Filters()).rows}
    assert (listed.keys(), listed["task-5"]) == (kept | {"task-5"}, 1050)
    assert coverage.starts(None, ["task-7", "nowhere"]) == {"task-7": 1070}
    assert len(coverage.queues(Filters(queue=("task-7",))).rows) == 1
