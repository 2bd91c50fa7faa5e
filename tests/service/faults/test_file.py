"""The history file is deleted, replaced, damaged or copied, and clocks jump."""

import logging
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from collector.core import logs
from collector.core.clock import DAY, HOUR, MINUTE, SteadyClock, now_ms
from collector.core.settings import load
from tests.support import wait_for
from tests.support.checks import assert_recorded, closed_gaps, suspended, wait_until_read
from tests.support.history import finish, seed
from tests.support.processes import free_port

NUMBERED = {"n": "{n}"}


@pytest.mark.parametrize("fault", ["file", "all", "-wal", "-shm", "replaced"])
def test_a_file_that_is_taken_away_is_noticed_and_filled_again(
    redis_server, bullmq, start_hoofprint, fault
):
    hoofprint = start_hoofprint()
    path, backup = hoofprint.db_path, hoofprint.directory / "backup.db"
    assert_recorded(hoofprint, bullmq.run("q", data=NUMBERED, count=3))
    if fault == "replaced":
        hoofprint.call("backup", backup).check_returncode()
    bullmq.run("q", data=NUMBERED, count=3)
    wait_for(lambda: len(hoofprint.json("/v1/search", queue="q")) == 6)
    redis_server.client.xtrim("bull:q:events", 0, approximate=False)
    if fault == "replaced":
        backup.rename(path)
    else:
        for suffix in {"file": [""], "all": ["", "-wal", "-shm"]}.get(fault, [fault]):
            Path(f"{path}{suffix}").unlink()
    hoofprint.wait_until(lambda: hoofprint.log.count("Collecting.") == 2)
    assert f"was {'replaced' if fault == 'replaced' else 'deleted'}" in hoofprint.log
    bullmq.run("q", "after")
    assert_recorded(hoofprint, bullmq.finishes())
    wait_for(lambda: len(hoofprint.json("/v1/search", queue="q")) == 7)
    assert hoofprint.rows("pragma integrity_check") == [{"integrity_check": "ok"}]
    if fault in ("file", "all"):
        assert "file_lost" in [gap["reason"] for gap in hoofprint.json("/v1/gaps")]
        wait_for(lambda: hoofprint.metric("hoofprint_history_gaps_total", reason="file_lost") == 1)


def test_after_a_stop_the_file_alone_is_whole(bullmq, start_hoofprint, tmp_path):
    hoofprint = start_hoofprint()
    bullmq.run("q", count=50)
    wait_for(lambda: len(hoofprint.json("/v1/search", queue="q")) == 50)
    assert hoofprint.stop() == 0
    with closing(sqlite3.connect(shutil.copy(hoofprint.db_path, tmp_path / "copy.db"))) as copy:
        assert copy.execute("select count(*) from jobs").fetchone() == (50,)


def zero_a_page(path, table):
    with closing(sqlite3.connect(path)) as db:
        (root,) = db.execute(
            "select rootpage from sqlite_master where name = ?", (table,)
        ).fetchone()
    with path.open("r+b") as file:
        file.seek((root - 1) * 8192)
        page = file.read(8192)
        if page[0] == 5:  # An interior page, whose second cell names a leaf.
            cell = int.from_bytes(page[14:16])
            root = int.from_bytes(page[cell : cell + 4])
        file.seek((root - 1) * 8192)
        file.write(bytes(8192))


@pytest.mark.parametrize("table", ["job_contents", "streams"])
def test_a_damaged_page_is_reported_costs_no_metric_and_the_rest_is_saved(
    bullmq, start_hoofprint, tmp_path, table
):
    start = now_ms() - 2 * DAY
    records = [finish(n, start + n, data={"n": f"word{n}", "x": "y " * 200}) for n in range(500)]
    seed(tmp_path / "history.db", records, recorded_since=start)
    zero_a_page(tmp_path / "history.db", table)
    hoofprint = start_hoofprint("collect")  # Its first sweep meets the page.
    hoofprint.wait_until(lambda: "is damaged" in hoofprint.log)
    bullmq.run("q", count=3)
    hoofprint.wait_until(lambda: hoofprint.metric("bullmq_jobs_finished_total") == 3)
    check = hoofprint.call("check")
    assert check.returncode == 1
    assert "backup --salvage" in check.stdout
    hoofprint.stop()

    assert "could not be read" in hoofprint.call("backup", "--salvage", "new.db").stdout
    with closing(sqlite3.connect(tmp_path / "new.db")) as db:
        assert db.execute("pragma integrity_check").fetchone() == ("ok",)
        (saved,) = db.execute("select count(*) from jobs where queue = 'emails'").fetchone()
        assert (saved == 500) if table == "streams" else (470 < saved < 500)
        assert db.execute("select count(*) from jobs_fts('word499')").fetchone() == (1,)
        stored = (
            "select sum(stored) from totals where queue = 'emails' and split = 'name' and span = ?"
        )
        assert db.execute(stored, (HOUR,)).fetchone() == (saved,)


def test_our_clock_two_days_ahead_sweeps_nothing_early(start_hoofprint, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        f"import time\nreal = time.time_ns\ntime.time_ns = lambda: real() + {2 * DAY * 10**6}\n"
    )
    seed(tmp_path / "history.db", [finish("old", now_ms() - 30 * HOUR), finish("new")])
    hoofprint = start_hoofprint("collect", PYTHONPATH=tmp_path)
    wait_for(lambda: hoofprint.metric("bullderdash_store_sweep_deleted_total"))
    wait_for(lambda: hoofprint.metric("hoofprint_store_retention_lag_seconds") <= 0)
    assert hoofprint.rows("select id from jobs") == [{"id": "new"}]


def test_a_jump_ahead_is_believed_only_once_it_has_lasted():
    seconds = 1
    clock = SteadyClock(lambda: seconds)
    readings = []
    for seconds, error in ((1, 0), (2, 2 * DAY), (3, 0), (4, HOUR), (3000, HOUR), (4000, HOUR)):
        clock.observe(1000 * seconds + error)
        readings.append(clock.now_ms() - 1000 * seconds)
    assert readings == [0, 0, 0, 0, 0, HOUR]


def test_ids_that_redis_left_an_hour_ahead_give_sane_times_and_gaps(
    redis_server, bullmq, start_hoofprint
):
    hoofprint, client = start_hoofprint("collect"), redis_server.client
    bullmq.run("q")
    # What one event under a clock that is ahead leaves behind: no later id can be lower.
    client.xadd("bull:q:events", {"event": "drained"}, id=f"{now_ms() + HOUR}-0")
    bullmq.run("q", count=3)
    wait_until_read(hoofprint, client, "q")
    with suspended(hoofprint):
        bullmq.run("q", count=1500)
        client.xtrim("bull:q:events", 2, approximate=False)
    (gap,) = closed_gaps(hoofprint)
    assert (gap["status"], gap["to_ms"] <= now_ms()) == ("repaired", True)
    assert_recorded(hoofprint, bullmq.finishes())
    assert hoofprint.count("abs(finished_at - ?) > ?", now_ms(), 5 * MINUTE) == 0


def test_each_queue_gets_its_own_warning_once(capsys):
    root = logging.getLogger()
    before = root.handlers[:], root.level
    logs.configure(load({}))
    try:
        for queue in "abcabc":
            root.warning("Finishes of %r may be missing.", queue)
    finally:
        root.handlers, root.level = before
    assert capsys.readouterr().err.count("may be missing") == 3


def test_retention_runs_after_one_start_with_a_mistyped_clickhouse_url(make_hoofprint):
    shipper = make_hoofprint(
        "ship", CLICKHOUSE_URL=f"http://127.0.0.1:{free_port()}", INSTANCE_NAME="eu"
    )
    seed(shipper.db_path, [finish("old", now_ms() - 2 * DAY)])
    shipper.start().wait_until(lambda: shipper.rows("select 1 from outbox"))
    shipper.stop()
    collector = make_hoofprint("collect").start()
    collector.wait_until(lambda: collector.count() == 0)
