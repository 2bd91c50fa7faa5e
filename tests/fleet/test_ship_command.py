"""`hoofprint ship` as a process, beside a real collector."""

import itertools
from contextlib import closing

import chdb
import psutil
import pytest

from collector.fleet.connection import ClickHouse
from tests.support import free_port, wait_for
from tests.support.history import finish, seed, unfinished

QUICK = {"INSTANCE_NAME": "eu", "CLICKHOUSE_SHIP_SECONDS": 0.05}


def shipped(fleet):
    return sorted(id for (id,) in fleet.rows("select id from jobs"))


def test_every_finish_counts_once_through_an_outage_and_kill_9(
    fleet, bullmq, start_hoofprint, make_hoofprint
):
    def away(statement, run):
        raise ConnectionError

    fleet.set_fault(away)
    collector = start_hoofprint("collect")
    settings = QUICK | {"CLICKHOUSE_URL": fleet.url, "STORE_DB_PATH": collector.db_path}
    shipper = make_hoofprint("ship", **settings).start()
    numbers = itertools.count(1)

    def run_jobs():
        for number in itertools.islice(numbers, 3):
            bullmq.run("orders", "charge", {"number": number})
        wait_for(lambda: collector.count() == number)

    run_jobs()
    wait_for(lambda: "does not answer" in shipper.log)
    wait_for(lambda: collector.metric("hoofprint_ship_lag_seconds"))
    assert fleet.engine.password not in shipper.log
    second = shipper.call("ship", "--once")
    assert (second.returncode, "Another `hoofprint ship`" in second.stderr) == (1, True)

    def kill_after_the_insert(statement, run):
        reply = run()
        if statement.startswith(b"INSERT INTO jobs"):
            shipper.kill()
        return reply

    fleet.set_fault(kill_after_the_insert)
    wait_for(lambda: not shipper.running)
    fleet.set_fault(None)
    run_jobs()
    shipper.start()

    wait_for(lambda: collector.metric("hoofprint_ship_lag_seconds") == 0)
    assert shipped(fleet) == list("123456")
    assert collector.metric("hoofprint_ship_lost_rows") == 0
    assert shipper.stop() == 0


def test_take_over_retire_and_check(fleet, make_hoofprint, tmp_path):
    hoofprint = make_hoofprint("ship", CLICKHOUSE_URL=fleet.url, **QUICK)
    seed(tmp_path / "lost.db", [finish(1)])
    fleet.ship(tmp_path / "lost.db")
    seed(hoofprint.db_path, [finish(2)], unfinished=[unfinished(3)])

    assert "FAIL  Another history file ships as 'eu'" in hoofprint.call("check").stdout
    assert "Shipped 2 rows" in hoofprint.call("ship", "--take-over").stdout
    assert "ok    This file ships as 'eu', and nothing waits." in hoofprint.call("check").stdout

    seed(hoofprint.db_path, [finish(4)])
    assert "no longer keeps rows" in hoofprint.call("ship", "--retire").stdout
    seed(hoofprint.db_path, [finish(5)])

    assert shipped(fleet) == ["1", "2", "4"]
    assert fleet.rows("select instance from instances") == []
    assert fleet.rows("select id from present_unfinished") == []
    assert hoofprint.rows("select * from outbox") == []


def test_run_starts_a_shipper_and_outlives_it(fleet, start_hoofprint, bullmq):
    hoofprint = start_hoofprint(CLICKHOUSE_URL=fleet.url, **QUICK)
    wait_for(lambda: "Shipping to ClickHouse" in hoofprint.log)
    (shipper,) = (p for p in map(psutil.Process, hoofprint.children()) if "ship" in p.cmdline())

    shipper.kill()
    bullmq.run("orders", "charge")

    wait_for(lambda: shipped(fleet) == ["1"])
    assert hoofprint.stop() == 0


def test_a_mistyped_database_is_not_made_and_then_called_purged(engine, make_hoofprint):
    hoofprint = make_hoofprint("ship", CLICKHOUSE_URL=engine.url(database="hoofprnt"))

    result = hoofprint.call("purge", "--fleet", "ann", "--yes")

    assert result.returncode == 2
    assert "no history in the database hoofprnt" in result.stderr


def test_the_embedded_engine_needs_no_server(make_hoofprint, tmp_path):
    hoofprint = make_hoofprint("ship", CLICKHOUSE_URL=f"chdb://{tmp_path}/engine", **QUICK)
    seed(hoofprint.db_path, [finish(1), finish(2)])

    assert "Shipped 2 rows" in hoofprint.call("ship", "--once").stdout
    assert "Shipped 0 rows" in hoofprint.call("ship", "--once").stdout


def test_an_embedded_engine_that_fails_to_start_by_chance_is_started_again(fleet, monkeypatch):
    start, settings = chdb.connect, fleet.settings(CLICKHOUSE_URL=f"chdb://{fleet.engine._folder}")

    def fail_once(folder):
        monkeypatch.setattr(chdb, "connect", start)
        raise RuntimeError("Could not get disk stat (statvfs): , errno: 22 (CANNOT_STATVFS)")

    monkeypatch.setattr(chdb, "connect", fail_once)
    with closing(ClickHouse(settings)) as store:
        assert store.is_embedded and chdb.connect is start


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"CLICKHOUSE_URL": None}, "Set CLICKHOUSE_URL"),
        ({"INSTANCE_NAME": None}, "Set INSTANCE_NAME"),
        ({"CLICKHOUSE_URL": "tcp://u:hunter2@127.0.0.1:9000"}, "ClickHouse's HTTP port"),
        ({"CLICKHOUSE_URL": "http://u:hunter2@127.0.0.1:{closed}"}, "Connection refused"),
        ({"CLICKHOUSE_URL": "http://u:hunter2@127.0.0.1:{port}"}, "Check the user and the pass"),
        ({"CLICKHOUSE_URL": "{reader}"}, "needs a user who may write"),
        ({"STORE_DB_PATH": "none.db"}, "There is no history at"),
    ],
)
def test_a_wrong_set_up_names_its_remedy(new_fleet, make_hoofprint, settings, message):
    fleet = new_fleet
    hoofprint = make_hoofprint("ship", CLICKHOUSE_URL=fleet.url, **QUICK)
    seed(hoofprint.db_path)
    known = {"closed": free_port(), "port": fleet.engine.server_port, "reader": fleet.reader_url}
    settings = {name: text and text.format(**known) for name, text in settings.items()}

    result = hoofprint.call("ship", "--once", **settings)

    assert result.returncode in (1, 2)
    assert message in result.stderr
    assert "hunter2" not in result.stderr
    assert "Traceback" not in result.stderr
