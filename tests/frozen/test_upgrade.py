"""Upgrading a file of format 1."""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from collector.query.filters import Filters
from collector.store import indexes
from collector.store.database import add_functions, format_of, open_for_writing
from collector.store.lock import collector_lock
from collector.store.read import sqlite_history
from collector.store.read.connection import Connection
from collector.store.schema import FORMAT

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
# A job's attempts, the outcomes that format 1 stored for its runs, and what they become.
RUNS_OF_FORMAT_1 = [
    (3, "retried retried failed", "retried retried failed"),
    (1, "delayed delayed failed", "delayed delayed failed"),
    (2, "delayed delayed failed", "unknown unknown failed"),
    (3, "retried delayed failed", "unknown unknown failed"),
]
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


def found(db, query):
    reader = sqlite_history(Connection(db))
    tables = (reader.finishes.search, reader.attempts.search)
    return [[row["id"] for row in search(Filters(query=query), 9).rows] for search in tables]


def assert_indexed_as_the_views_say(db):
    for index in indexes.ALL:
        fts = f"{index.table}_fts"
        db.execute(f"insert into {fts} ({fts}, rank) values ('integrity-check', 1)")


def test_an_upgrade_that_is_killed_among_the_index_entries_is_made_again(path):
    before = finishes(path)
    script = KILLED_HALF_WAY.replace(
        "flush = lambda:",
        "emit = lambda r: 'index to format 3: 50' in r.getMessage() and",
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert (finishes(path), format_of(path)) == (before, 1)
    with closing(open_for_writing(path)) as db:
        assert_indexed_as_the_views_say(db)
    assert finishes(path) == before


@pytest.mark.parametrize(
    ("metadata", "trace"),
    [(json.dumps({"traceparent": f"00-{TRACE}-0-01"}), TRACE), ("not JSON", ""), ("{}", "")],
)
def test_rows_of_format_1_are_found_like_any_other(path, metadata, trace):
    with closing(sqlite3.connect(path)) as db, db:  # Format 1 indexed none of these columns.
        (seq,) = db.execute("select seq from jobs where id = 'declined'").fetchone()
        sql = "update job_details set opts = ?, result = ? where seq = ?"
        db.execute(sql, (json.dumps({"tm": metadata}), '{"status":"posted"}', seq))
        db.execute('update job_details set opts = \'{"tm": "cut of\' where seq != ?', (seq,))
        db.execute("update jobs set worker = 'pod' where seq = ?", (seq,))
    with closing(open_for_writing(path)) as db:
        assert_indexed_as_the_views_say(db)
        query = f"posted result.status:posted worker:pod {trace}"
        assert found(db, query)[0] == ["declined"]
        sql = "select otel_trace_id from jobs where seq = ?"
        assert db.execute(sql, (seq,)).fetchone()[0] == trace


def test_rows_of_format_2_that_stored_their_text_or_hid_an_array_are_indexed_anew(tmp_path):
    path = shutil.copyfile(Path(__file__).with_name("format-2.db"), tmp_path / "history.db")
    data = json.dumps({"body": json.dumps({"tags": ["red", "blue"]})})
    with closing(sqlite3.connect(path)) as db, db:
        add_functions(db)
        seq, id = db.execute("select seq, id from jobs order by seq desc").fetchone()
        db.execute("update job_contents set data = ?, search_text = '' where seq = ?", (data, seq))
        for table in ("job_contents", "unfinished_details", "attempts"):
            first = f"select min(seq) from {table}"
            db.execute(f"update {table} set search_text = 'outdated' where seq = ({first})")
        for index in indexes.ALL:
            index.rebuild(db)
    with closing(open_for_writing(path)) as db:
        assert_indexed_as_the_views_say(db)
        assert found(db, "data.body.tags:blue")[0] == [id]
        assert found(db, "outdated") == [[], []]


@pytest.mark.parametrize(("attempts", "stored", "expected"), RUNS_OF_FORMAT_1)
def test_a_guess_of_which_runs_threw_becomes_unknown(path, attempts, stored, expected):
    runs = json.dumps([[1, 2, 3, outcome] for outcome in stored.split()])
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("update jobs set attempts = ?", (attempts,))
        db.execute("update job_details set runs = ?", (runs,))
    with closing(open_for_writing(path)) as db:
        job = sqlite_history(Connection(db)).finishes.get("declined")
    assert [run["outcome"] for run in job["runs"]] == expected.split()
    assert job["unknown_runs"] == expected.count("unknown")
