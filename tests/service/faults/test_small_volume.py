"""`hoofprint run` with default settings, on a real volume that is too small for its jobs."""

import itertools
import random
import subprocess
import sys

import pytest

from tests.support.bulk import Mould
from tests.support.volume import Volume

MB = 2**20
SIZE = 24
READER = """
import sqlite3, sys
db = sqlite3.connect(f"file:{sys.argv[1]}?mode=ro", uri=True)
db.execute("begin")
print(db.execute("select count(*) from jobs").fetchone(), flush=True)
sys.stdin.read()
"""


@pytest.fixture
def volume(tmp_path, cleanup):
    return cleanup.enter_context(Volume(tmp_path, SIZE))


@pytest.fixture
def app(volume, make_hoofprint, redis_server):
    path = volume.path / "history.db"
    return make_hoofprint(
        executable=volume.hoofprint, STORE_DB_PATH=path, REDIS_URL=redis_server.url
    )


@pytest.fixture
def complete(bullmq, redis_server):
    """Completes twenty jobs, which take about a megabyte, and returns the id of the last."""
    words = random.Random(1).randbytes(20_000).hex(" ", 200)
    (first,) = bullmq.run("orders", data={"text": words})
    mould, starts = Mould(redis_server.client, "orders", first["id"]), itertools.count(2, 20)

    def more():
        start = next(starts)
        mould.cast(redis_server.client, "orders", range(start, start + 20))
        return str(start + 19)

    return more


def wait_for_row(app, id):
    app.wait_until(lambda: app.get(f"/v1/jobs/{id}", queue="orders").is_success)


def stored(app):
    return {row["queue"]: row["rows"] for row in app.json("/v1/queues")}


def shortage(app):
    return [each.labels["cause"] for each in app.samples("hoofprint_store_shortage") if each.value]


def test_a_start_on_a_full_disk_serves_what_is_stored_and_recovers(volume, app, complete):
    wait_for_row(app.start(), complete())
    assert app.stop() == 0
    for end in ("-wal", "-shm"):  # As after a restore, or if the console stopped first.
        (volume.outside / f"history.db{end}").unlink(missing_ok=True)
    volume.fill()
    last = complete()

    app.start()
    assert "is full" in app.log
    assert shortage(app) == ["full"]
    assert app.metric("hoofprint_store_disk_free_bytes") == 0
    assert stored(app) == {"orders": 21}
    assert "is full" in app.call("check").stdout
    app.wait_until(lambda: app.metric("bullmq_queue_completed", queue="orders") == 41)

    volume.empty()
    wait_for_row(app, last)
    assert stored(app) == {"orders": 41}
    assert (shortage(app), app.json("/v1/gaps")) == ([], [])


def test_a_first_start_on_a_full_disk(volume, app, complete):
    volume.fill()
    app.start()
    assert "is full" in app.get("/v1/queues").text
    volume.empty()
    wait_for_row(app, complete())


def test_a_disk_that_fills_under_a_collector(volume, app, complete):
    wait_for_row(app.start(), complete())
    app.wait_until(lambda: volume.fill() or (complete() and "is full" in app.log))
    app.wait_until(lambda: shortage(app) == ["full"])
    last = complete()
    volume.empty()
    wait_for_row(app, last)
    app.wait_until(lambda: stored(app) == {"orders": int(last)} and not shortage(app))


def test_a_long_reader_is_named_and_cannot_take_the_last_space(volume, app, complete):
    wait_for_row(app.start(), complete())
    command = volume.command(sys.executable, "-c", READER, str(app.db_path))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        assert reader.stdout.readline()
        while not shortage(app):
            last = complete()
            app.wait_until(lambda id=last: shortage(app) or stored(app)["orders"] == int(id))
        assert shortage(app) == ["reader"]
        assert f"(process {reader.pid})" in app.log
        assert volume.free() > SIZE * MB / 3
        last = complete()
    wait_for_row(app, last)
    assert stored(app) == {"orders": int(last)}
    app.wait_until(lambda: not shortage(app))


def record_megabytes(volume, app, complete, count):
    """Returns the least that was free meanwhile."""
    free = []
    for _ in range(count):
        wait_for_row(app, complete())
        free.append(volume.free())
    return min(free)


def test_more_jobs_than_the_volume_holds(volume, app, complete, bullmq):
    app.start()
    bullmq.run("mail", data={"fail": "bounced"})
    assert record_megabytes(volume, app, complete, int(1.2 * SIZE)) > MB
    assert stored(app)["mail"] == 1
    assert app.get("/v1/jobs/1", queue="orders").status_code == 404
    assert app.json("/v1/gaps") == []
    assert app.metric("bullderdash_store_write_errors_total") == 0
    assert app.metric("hoofprint_store_size_bytes") > SIZE * MB / 2
    app.wait_until(lambda: shortage(app) == ["disk"])
    assert "Completed jobs are being deleted early" in app.get("/").text
    assert "Completed jobs are being deleted early" in app.call("check").stdout


def test_the_history_gives_no_room_to_another_program(volume, app, complete):
    app.env["STORE_SWEEP_SECONDS"] = "0.05"
    app.start()
    record_megabytes(volume, app, complete, 8)
    before, file = stored(app)["orders"], volume.outside / "history.db"
    assert app.stop() == 0
    size = file.stat().st_size
    volume.fill(leaving=3 * MB)
    app.start()
    for _ in range(8):
        wait_for_row(app, complete())
        assert file.stat().st_size >= size
    assert 0.6 * before < stored(app)["orders"] < 1.3 * before


def test_a_backfill_stops_before_the_volume_is_full(volume, app, complete):
    volume.fill(leaving=10 * MB)
    for _ in range(12):
        complete()
    backfill = app.call("backfill")
    assert (backfill.returncode, "too full for more jobs" in backfill.stderr) == (1, True)
    assert volume.free() > MB
