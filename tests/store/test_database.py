"""Opening the history file."""

import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, suppress

import pytest

from collector.model.record import Batch
from collector.store import checkpoints, meta
from collector.store.database import is_ready, open_for_writing, transaction
from collector.store.lock import collector_lock, shipper_lock
from collector.store.prefix import recorded_prefix
from collector.store.write import store
from tests.support import ROOT
from tests.support.history import finish

WRITERS = 3
# Forks that open each path together.
OPENING = f"""
import multiprocessing, pathlib, sys
from collector.store.database import open_for_writing

def open_each():
    for path in sys.argv[1:]:
        together.wait(60)
        open_for_writing(pathlib.Path(path)).close()

context = multiprocessing.get_context("fork")
together = context.Barrier({WRITERS})
for writer in (writers := [context.Process(target=open_each) for _ in range({WRITERS})]):
    writer.start()
print([writer.join() or writer.exitcode for writer in writers])
"""


def modes(folder):
    return {file.name: file.stat().st_mode & 0o777 for file in (folder, *folder.iterdir())}


def test_a_new_history_and_the_files_beside_it_are_private(tmp_path):
    path = tmp_path / "data" / "history.db"
    with collector_lock(path), shipper_lock(path), closing(open_for_writing(path)) as db:
        store.commit(db, Batch([finish("1")]))
        files = (f"history.db{end}" for end in ("", "-wal", "-shm", ".lock", ".ship.lock"))
        assert modes(path.parent) == {"data": 0o700} | dict.fromkeys(files, 0o600)


@pytest.mark.parametrize(("before", "after"), [(0o644, 0o600), (0o660, 0o660)])
def test_an_upgrade_makes_a_file_private_unless_its_mode_was_chosen(tmp_path, before, after):
    path = shutil.copyfile(ROOT / "tests/frozen/format-2.db", tmp_path / "history.db")
    path.chmod(before)
    with closing(open_for_writing(path)):
        assert {mode for name, mode in modes(tmp_path).items() if "history" in name} == {after}


def test_other_writers_leave_checkpoints_to_a_collector(tmp_path):
    def is_checkpointed(path):
        with closing(open_for_writing(path)) as db:
            db.execute("create table pad (bytes)")
            with transaction(db):
                db.execute("insert into pad values (zeroblob(26000000))")
            return path.stat().st_size > 26_000_000

    assert is_checkpointed(tmp_path / "alone.db")
    with collector_lock(tmp_path / "followed.db"):
        assert not is_checkpointed(tmp_path / "followed.db")


@pytest.mark.parametrize("was_copied", [False, True])
@pytest.mark.parametrize("checkpoint", [lambda db: db.copy_log(), lambda db: db.empty_log(0)])
def test_no_checkpoint_copies_a_log_that_restarts_as_it_begins(db, checkpoint, was_copied):
    """That is how SQLite up to 3.51.2 loses commits. Each restart gives the log a new header."""
    log, steps = db.path.with_name("history.db-wal"), []

    def commit_meanwhile(statement):
        if "wal_checkpoint" in statement:
            header = log.read_bytes()[:32]
            with suppress(sqlite3.OperationalError):
                meta.increase(other, "commits", 1)
            steps.append((log.read_bytes()[:32] != header, db.path.stat().st_mtime_ns))

    with closing(open_for_writing(db.path, busy_seconds=0)) as other:
        meta.increase(other, "commits", 1)
        if was_copied:
            db.copy_log()
        os.utime(db.path, ns=(0, 0))
        db.set_trace_callback(commit_meanwhile)
        checkpoint(db)

    has_restarted, written_at = steps[-1]
    assert not has_restarted or db.path.stat().st_mtime_ns == written_at
    assert meta.get(db, "commits") == 2


def test_a_writer_in_the_way_only_keeps_the_log_from_being_emptied(db):
    with closing(open_for_writing(db.path, busy_seconds=0)) as other:
        with transaction(db):
            assert not other.empty_log(0)
        assert other.empty_log(0)


def test_a_commit_that_was_made_does_not_fail_with_the_checkpoint_after_it(db, monkeypatch):
    """Its batch would be written again. SQLite refuses to checkpoint a file that was cut short."""
    db.execute("create table pad as select zeroblob(1000000)")
    assert db.empty_log(0)
    meta.increase(db, "commits", 1)
    os.truncate(db.path, db.path.stat().st_size // 2)
    monkeypatch.setattr(checkpoints, "_USUAL_LOG_BYTES", 0)
    with transaction(db):
        meta.increase(db, "commits", 1)
    assert meta.get(db, "commits") == 2


def test_several_writers_may_create_one_file_at_once(tmp_path):
    """As when a first `run` and a `backfill` start together."""
    paths = [tmp_path / f"{n}.db" for n in range(10)]
    exit_codes = subprocess.check_output([sys.executable, "-c", OPENING, *paths], text=True)
    assert exit_codes == f"{[0] * WRITERS}\n"
    assert all(map(is_ready, paths))


def test_the_switch_to_the_write_ahead_log_waits_for_another_writer(tmp_path):
    path = tmp_path / "history.db"
    open_for_writing(path).close()
    with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as other:
        other.executescript("pragma journal_mode = delete; begin immediate")
        release = threading.Timer(0.3, other.commit)
        release.start()
        try:
            with closing(open_for_writing(path)) as db:
                assert db.execute("pragma journal_mode").fetchone() == ("wal",)
        finally:
            release.join()


def test_a_prefix_is_recorded_only_once_it_has_named_a_queue(tmp_path):
    path = tmp_path / "history.db"
    with closing(open_for_writing(path)) as db:
        meta.settle_first_prefix(db, "typo")
        assert recorded_prefix(path) is None
        assert meta.settle_first_prefix(db, "bull") == "bull"
        store.commit(db, Batch([finish("1", 1_767_225_600_000)]))
        assert meta.settle_first_prefix(db, "another") == recorded_prefix(path) == "bull"
