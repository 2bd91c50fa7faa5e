"""Upgrading a file of format 1."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from collector.store.database import format_of, open_for_writing
from collector.store.lock import collector_lock
from collector.store.schema import FORMAT

# Dies at the migration's first report of progress, when its tables are made but not committed.
KILLED_HALF_WAY = """
import logging, os, pathlib, signal, sys
from collector.store.database import open_for_writing
logging.basicConfig(level="INFO")
logging.root.handlers[0].flush = lambda: os.kill(os.getpid(), signal.SIGKILL)
open_for_writing(pathlib.Path(sys.argv[1]))
"""


@pytest.fixture
def path(tmp_path):
    return shutil.copyfile(Path(__file__).with_name("format-1.db"), tmp_path / "history.db")


def finishes(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("select seq, id, state, data from job_records").fetchall()


def test_an_upgrade_that_is_killed_leaves_the_old_file_and_is_made_again(path):
    before = finishes(path)
    killed = subprocess.run([sys.executable, "-c", KILLED_HALF_WAY, path], capture_output=True)
    assert killed.returncode == -signal.SIGKILL
    assert b"Upgrading the history to format 2: 0%" in killed.stderr
    assert (finishes(path), format_of(path)) == (before, 1)
    open_for_writing(path).close()
    assert (finishes(path), format_of(path)) == (before, FORMAT)


def test_a_failure_that_a_retry_had_completed_is_marked(path):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("create temp table retry as select * from jobs where id = 'declined'")
        db.execute("update retry set seq = seq + 1, state = 'Completed', finished_at = 77")
        db.execute("insert into jobs select * from retry")
    with closing(open_for_writing(path)) as db:
        sql = "select id, state, resolved_at from jobs where resolved_at"
        assert db.execute(sql).fetchall() == [("declined", "Failed", 77)]


def test_a_search_upgrades_the_file_but_not_under_an_older_collector(path, make_hoofprint):
    hoofprint = make_hoofprint()
    with collector_lock(path):
        assert "older format" in hoofprint.call("search", "creme").stderr
        hoofprint.call("backup", "before.db").check_returncode()
    assert format_of(path) == format_of(path.with_name("before.db")) == 1
    assert "send" in hoofprint.call("search", "creme").stdout
