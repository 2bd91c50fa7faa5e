"""Faults of Redis, the disk and the process, and the rows afterwards."""

import os
import random
import shlex
import signal
import sqlite3
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from collector.store.database import add_functions
from collector.store.lock import is_held
from collector.store.wal import MAX_WAL_BYTES
from tests.support import COMMAND, wait_for
from tests.support.acl import PASSWORD, least_privilege
from tests.support.bulk import Mould
from tests.support.checks import (
    MEMORY_CAP,
    assert_recorded,
    closed_gaps,
    gaps,
    peak_memory,
    suspended,
    wait_for_redis,
    wait_until_read,
)
from tests.support.history import seed
from tests.support.proxy import Proxy

NUMBERED = {"n": "{n}"}


def connect(path):
    return closing(sqlite3.connect(path, timeout=60, isolation_level=None))


def assert_counted_live(hoofprint, finishes):
    hoofprint.wait_until(lambda: hoofprint.metric("bullmq_jobs_finished_total") == len(finishes))
    assert hoofprint.http.get(f"{hoofprint.metrics_url}/ready").is_success
    assert peak_memory(hoofprint) < MEMORY_CAP


def assert_made_whole(hoofprint, finishes):
    dropped = hoofprint.metric("bullderdash_store_writes_dropped_total")
    assert_recorded(hoofprint, finishes)
    (gap,) = gaps(hoofprint)
    assert gap["reason"] == "dropped"
    assert gap["events_lost"] == gap["jobs_recovered"] == dropped > 0
    with connect(hoofprint.db_path) as db:
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]


def test_redis_down_at_the_start_and_restarted_later(start_redis, start_bullmq, start_hoofprint):
    server = start_redis("--appendonly", "yes", password=PASSWORD)
    bullmq = start_bullmq(server)
    bullmq.run("orders", "before the start", NUMBERED, count=5)
    bullmq.stop_working()
    server.stop()
    hoofprint = start_hoofprint("collect", REDIS_URL=server.url)
    hoofprint.wait_until(lambda: f"Cannot use Redis at {server.address}" in hoofprint.log)
    for _ in range(2):
        wait_for_redis(hoofprint, up=False)
        assert hoofprint.http.get(f"{hoofprint.metrics_url}/ready").is_success
        server.start()
        bullmq.run("orders", "after a start", NUMBERED, count=5)
        assert_recorded(hoofprint, bullmq.finishes())
        wait_for_redis(hoofprint)
        bullmq.stop_working()
        server.stop()
    assert gaps(hoofprint) == []
    assert len(hoofprint.log.splitlines()) < 10
    assert PASSWORD not in hoofprint.log


def test_redis_silent_behind_a_proxy(redis_server, bullmq, start_hoofprint, cleanup):
    proxy = cleanup.enter_context(Proxy(redis_server))
    login = least_privilege(redis_server) | {"REDIS_ADDR": proxy.address}
    hoofprint = start_hoofprint("collect", **login)
    assert_recorded(hoofprint, bullmq.run("orders"))
    wait_for_redis(hoofprint)
    proxy.swallowing = True
    bullmq.run("orders", "unheard", NUMBERED, count=20)
    wait_for_redis(hoofprint, up=False)
    assert hoofprint.count() == 1
    proxy.swallowing = False
    assert_recorded(hoofprint, bullmq.finishes())
    wait_for_redis(hoofprint)
    assert gaps(hoofprint) == []
    assert len(hoofprint.log.splitlines()) < 10
    assert PASSWORD not in hoofprint.log


@pytest.fixture
def start_on_bad_disk(redis_server, bullmq, start_hoofprint, tmp_path):
    """Start a collector, record one finish, and let the fault begin."""

    def start(fault, **settings):
        launcher = tmp_path / "hoofprint"
        command = [sys.executable, str(Path(__file__).with_name("bad_disk.py")), fault]
        launcher.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        launcher.chmod(0o755)
        settings |= least_privilege(redis_server)
        hoofprint = start_hoofprint("collect", executable=launcher, **settings)
        assert_recorded(hoofprint, bullmq.run("orders"))
        hoofprint.signal(signal.SIGUSR1)
        hoofprint.wait_until(lambda: "The fault has begun" in hoofprint.log)
        return hoofprint

    return start


def test_a_disk_that_refuses_writes(bullmq, start_on_bad_disk):
    """It meets a backlog, for which the reader would wait as long as the writer made progress."""
    hoofprint = start_on_bad_disk(
        "full", STORE_WRITE_BUFFER=20, STORE_FLUSH_MILLIS=None, WORKLOAD_METRICS_BATCH_SIZE=10
    )
    with suspended(hoofprint):
        bullmq.run("orders", data=NUMBERED, count=200)
    assert_counted_live(hoofprint, bullmq.finishes())
    assert hoofprint.metric("bullderdash_store_write_errors_total") > 0
    assert hoofprint.metric("bullderdash_store_queue_depth") <= 20
    assert hoofprint.count() == 1
    assert hoofprint.log.count("Cannot write") == 1
    hoofprint.signal(signal.SIGUSR2)
    assert_made_whole(hoofprint, bullmq.finishes())


def test_a_dropped_gap_misses_as_many_jobs_as_the_history_lacks(bullmq, start_on_bad_disk):
    hoofprint = start_on_bad_disk("full", STORE_WRITE_BUFFER=20, WORKLOAD_METRICS_BATCH_SIZE=10)
    with suspended(hoofprint):  # A failure's last event says how often it threw.
        bullmq.run("orders", data={"fail": "Timed out"}, count=200, attempts=3, removeOnFail=True)
    assert_counted_live(hoofprint, bullmq.finishes())
    hoofprint.signal(signal.SIGUSR2)

    [gap] = closed_gaps(hoofprint)
    lacking = len(bullmq.finishes()) - hoofprint.count()
    assert gap["events_lost"] > gap["jobs_missing"] == lacking > 0


def test_a_frozen_writer(bullmq, start_on_bad_disk):
    """These are too few to fill the buffer by their number, so it is their bytes that count."""
    hoofprint = start_on_bad_disk("frozen")
    bullmq.run("orders", "in the writer's hands")
    assert_counted_live(hoofprint, bullmq.finishes())
    hoofprint.wait_until(lambda: hoofprint.metric("bullderdash_store_queue_depth") == 0)
    bullmq.add("orders", data=NUMBERED | {"text": "x" * 200_000}, count=110)
    finishes = bullmq.finishes(112)
    assert_counted_live(hoofprint, finishes)
    assert hoofprint.count() == 1
    hoofprint.signal(signal.SIGUSR2)
    assert_made_whole(hoofprint, finishes)


def test_stopping_on_a_full_disk_fails_and_the_next_start_makes_up(bullmq, start_on_bad_disk):
    hoofprint = start_on_bad_disk("full")
    bullmq.run("orders", data=NUMBERED, count=20)
    assert_counted_live(hoofprint, bullmq.finishes())
    assert hoofprint.stop() == 1
    assert "Stopped with finishes unwritten" in hoofprint.log
    assert_recorded(hoofprint.start(), bullmq.finishes())
    assert gaps(hoofprint) == []


def test_a_row_that_the_file_refuses_costs_no_other(bullmq, start_hoofprint):
    hoofprint = start_hoofprint("collect")
    with connect(hoofprint.db_path) as db:
        db.execute("""
            create trigger refuse before insert on jobs
            when new.id = '7' and (new.queue = 'always' or new.source = 'stream')
            begin select raise(abort, 'refused'); end
        """)
    finishes = bullmq.run("once", count=20)
    finishes += [each for each in bullmq.run("always", count=20) if each["id"] != "7"]
    wait_for(lambda: len(gaps(hoofprint)) == 2)
    found = closed_gaps(hoofprint)
    assert sorted((g["queue"], g["reason"], g["status"], g["jobs_recovered"]) for g in found) == [
        ("always", "write_failed", "partial", 0),
        ("once", "write_failed", "repaired", 1),
    ]
    assert_recorded(hoofprint, finishes)


def test_readers_that_overlap_do_not_grow_the_log(redis_server, bullmq, start_hoofprint):
    (first,) = bullmq.run("orders", data={"text": "x" * 250_000})
    mould = Mould(redis_server.client, "orders", first["id"])
    hoofprint = start_hoofprint("collect")
    hoofprint.wait_until(hoofprint.count)
    log = Path(f"{hoofprint.db_path}-wal")
    sizes, done = [], threading.Event()

    def read_hand_over_hand():
        with connect(hoofprint.db_path) as one, connect(hoofprint.db_path) as other:
            while not done.wait(0.05):
                one.execute("begin")
                one.execute("select count(*) from jobs").fetchone()
                other.rollback()
                one, other = other, one
                sizes.append(log.stat().st_size)

    def log_has_restarted():
        stored = hoofprint.count()
        mould.cast(redis_server.client, "orders", range(stored + 1, stored + 41))
        wait_for(lambda: hoofprint.count() == stored + 40)
        assert max(sizes) < 4 * MAX_WAL_BYTES
        return sizes[-1] < max(sizes) > MAX_WAL_BYTES

    threading.Thread(target=read_hand_over_hand, daemon=True).start()
    try:
        hoofprint.wait_until(log_has_restarted)
    finally:
        done.set()
    assert gaps(hoofprint) == []


def test_a_dead_thread_ends_the_process(bullmq, start_hoofprint):
    hoofprint = start_hoofprint("collect")
    assert_recorded(hoofprint, bullmq.run("orders"))
    with connect(hoofprint.db_path) as db:
        db.execute("alter table streams rename to mislaid")
        bullmq.run("orders", count=3)
        assert hoofprint.wait() == 1
        assert "is damaged" in hoofprint.log
        assert "Traceback" not in hoofprint.log
        db.execute("alter table mislaid rename to streams")
    assert_recorded(hoofprint.start(), bullmq.finishes())


def test_kill_9_at_random_moments_leaves_each_finish_once(redis_server, bullmq, start_hoofprint):
    chance = random.Random(9)
    hoofprint = start_hoofprint("collect", **least_privilege(redis_server), STORE_FLUSH_MILLIS=1)
    bullmq.work("plain", "retried", "failing")
    bullmq.produce("plain", data=NUMBERED, rate=200)
    bullmq.produce("retried", data=NUMBERED | {"fail_times": 1}, rate=40, attempts=2)
    bullmq.produce("failing", data={"fail": "no {n}"}, rate=40, jobId="order-{n}")
    for _ in range(6):
        goal = hoofprint.count() + chance.randrange(150)
        hoofprint.wait_until(lambda goal=goal: hoofprint.count() >= goal)
        time.sleep(chance.uniform(0, 0.05))  # The moment, not a wait for anything.
        hoofprint.kill()
        hoofprint.start()
    finishes = bullmq.finishes(bullmq.stop_producing())
    for queue in ("plain", "retried", "failing"):
        wait_until_read(hoofprint, redis_server.client, queue)
    assert_recorded(hoofprint, finishes)
    assert hoofprint.rows("select sum(jobs) as n from hourly_totals") == [{"n": len(finishes)}]
    with connect(hoofprint.db_path) as db:
        add_functions(db)
        db.execute("insert into jobs_fts (jobs_fts, rank) values ('integrity-check', 1)")


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux lets `kill` name a thread.")
def test_sigterm_stops_it_whichever_thread_receives_it(start_hoofprint):
    """A thread that starts for a probe or a scrape can take a signal that was meant for all."""
    hoofprint = start_hoofprint("collect")
    hoofprint.wait_until(lambda: hoofprint.metric("hoofprint_redis_up"))
    threads = sorted(thread.id for thread in psutil.Process(hoofprint.pid).threads())
    os.kill(next(id for id in threads if id != hoofprint.pid), signal.SIGTERM)
    assert hoofprint.wait() == 0


def test_sigterm_drains_the_buffer(bullmq, start_hoofprint):
    hoofprint = start_hoofprint("run", STORE_FLUSH_MILLIS=600_000)
    finishes = bullmq.run("orders", data=NUMBERED, count=30)
    hoofprint.wait_until(lambda: hoofprint.metric("bullderdash_store_queue_depth") == 30)
    sides = hoofprint.children()
    assert hoofprint.count() == 0
    assert hoofprint.stop() == 0
    assert hoofprint.count() == len(finishes)
    assert not any(map(psutil.pid_exists, sides))


@pytest.mark.parametrize("side", ["collect", "serve"])
def test_run_fails_when_a_side_dies(start_hoofprint, side):
    hoofprint = start_hoofprint("run")
    sides = {
        "collect" if "collect" in psutil.Process(pid).cmdline() else "serve": pid
        for pid in hoofprint.children()
    }
    os.kill(sides[side], signal.SIGKILL)
    assert hoofprint.wait() == 1
    assert f"`hoofprint {side}` ended with signal 9" in hoofprint.log
    assert not any(map(psutil.pid_exists, sides.values()))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_both_processes_drains_the_buffer(bullmq, start_hoofprint, number):
    """As Ctrl-C and systemd send it."""
    hoofprint = start_hoofprint("collect", STORE_FLUSH_MILLIS=600_000)
    bullmq.run("orders", count=5)
    hoofprint.wait_until(lambda: hoofprint.metric("bullderdash_store_queue_depth") == 5)
    (writer,) = hoofprint.children()
    os.killpg(hoofprint.pid, number)
    assert (hoofprint.wait(), hoofprint.count(), psutil.pid_exists(writer)) == (0, 5, False)


@pytest.mark.parametrize("victim", ["main", "writer"])
def test_killing_either_process_in_a_write_ends_both(bullmq, start_on_bad_disk, victim):
    hoofprint = start_on_bad_disk("frozen")
    bullmq.run("orders", data=NUMBERED, count=20)
    assert_counted_live(hoofprint, bullmq.finishes())
    hoofprint.wait_until(lambda: hoofprint.metric("bullderdash_store_queue_depth") < 20)
    (writer,) = hoofprint.children()
    held = [Path(file.path).name for file in psutil.Process(writer).open_files()]
    assert "history.db.lock" in held  # No other collector can start while it may still commit.
    os.kill({"main": hoofprint.pid, "writer": writer}[victim], signal.SIGKILL)
    assert hoofprint.wait() == {"main": -signal.SIGKILL, "writer": 1}[victim]
    assert ("writing process ended with signal 9" in hoofprint.log) == (victim == "writer")
    wait_for(lambda: not is_held(hoofprint.db_path))
    assert_recorded(hoofprint.start(), bullmq.finishes())
    assert gaps(hoofprint) == []


def test_the_writer_outlives_a_signal_of_its_lifeline_that_is_not_its_end(bullmq, start_hoofprint):
    """The system may signal the message that starts the writer after that has been read."""
    hoofprint = start_hoofprint("collect")
    assert_recorded(hoofprint, bullmq.run("orders"))
    (writer,) = hoofprint.children()
    os.kill(writer, signal.SIGIO)
    bullmq.run("orders")
    assert_recorded(hoofprint, bullmq.finishes())
    assert hoofprint.stop() == 0


def test_a_second_collector_is_refused(bullmq, start_hoofprint, make_hoofprint):
    first = start_hoofprint("collect")
    second = make_hoofprint().call("collect")
    assert second.returncode == 1
    assert "Another collector is writing" in second.stderr
    assert_recorded(first, bullmq.run("orders"))


@pytest.mark.parametrize(
    ("kind", "message"),
    [("foreign", "another program"), ("newer", "Upgrade"), ("text", "cannot be read")],
)
def test_a_file_that_is_not_ours_is_refused_untouched(make_hoofprint, kind, message):
    hoofprint = make_hoofprint()
    path = hoofprint.db_path
    if kind == "text":
        path.write_text("Not a database, though long enough to be taken for one.\n" * 10)
    else:
        if kind == "newer":
            seed(path)
        with connect(path) as db:
            db.executescript("create table notes (text); pragma user_version = 99")
    files = {file: file.read_bytes() for file in path.parent.glob("history*")}
    result = hoofprint.call("collect")
    assert (result.returncode, message in result.stderr) == (1, True)
    assert {file: file.read_bytes() for file in path.parent.glob("history*")} == files


def test_without_a_store_there_are_metrics_and_no_file(bullmq, start_hoofprint):
    hoofprint = start_hoofprint("run", executable=COMMAND, STORE_ENABLED="false")
    assert_counted_live(hoofprint, bullmq.run("orders", "charge", count=5, removeOnComplete=True))
    assert hoofprint.metric("bullmq_jobs_finished_total", name="charge") == 5
    assert hoofprint.get("/v1/search", q="charge").status_code == 503
    assert hoofprint.stop() == 0
    assert list(hoofprint.directory.glob("history*")) == []


def test_a_file_locked_by_another_process(redis_server, bullmq, start_hoofprint):
    """The lock lasts until the writer has given up twice and the buffer has overflowed."""
    hoofprint = start_hoofprint(
        "collect", executable=COMMAND, **least_privilege(redis_server), STORE_WRITE_BUFFER=50
    )
    assert_recorded(hoofprint, bullmq.run("orders"))
    with connect(hoofprint.db_path) as db:
        db.execute("begin immediate")
        bullmq.produce("orders", data=NUMBERED, rate=50)
        wait_for(lambda: hoofprint.metric("bullderdash_store_writes_dropped_total") > 0)
        wait_for(lambda: hoofprint.metric("bullderdash_store_write_errors_total") > 1)
        finishes = bullmq.finishes(1 + bullmq.stop_producing())
        assert_counted_live(hoofprint, finishes)
        assert hoofprint.metric("bullderdash_store_queue_depth") <= 50
        assert hoofprint.count() == 1
    assert_made_whole(hoofprint, finishes)
    assert [gap["status"] for gap in closed_gaps(hoofprint)] == ["repaired"]
    assert hoofprint.log.count("Cannot write") == 1
