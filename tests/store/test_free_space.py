"""Wiping a file's unused bytes removes all that was deleted, and changes nothing else."""

import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from collector.core.errors import HoofprintError
from collector.store.database import PAGE_SIZE
from collector.store.purge.scrub import scrub
from tests.support.history import open_history

SIZES = (1, 10, 100, 250, 500, 1015, 1030, 2100, 4000)  # In words: around each limit of a cell.
# It has the deleted text in its cache, and writes those pages again when it is told to.
WRITER = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.executescript("pragma secure_delete = off; select * from notes")
print(flush=True)
input()
db.execute("update notes set text = upper(text)")
"""


def churn(path, seed):
    """Returns the rows that are left, after the others have been moved about and deleted."""
    chance = random.Random(seed)
    with closing(open_history(path)) as db:
        db.execute("create table notes (id integer primary key, text text)")
        db.execute("create index notes_by_text on notes (text)")
        for _ in range(12):
            db.execute("begin")
            for _ in range(60):
                word = chance.choice(("DELETED", "kept___")) + chance.choice("abcdef")
                text = word * (chance.choice(SIZES) + chance.randrange(9))
                db.execute("replace into notes values (?, ?)", (chance.randrange(300) << 50, text))
            db.execute("commit")
        db.execute("delete from notes where text glob 'DELETED*'")
        return db.execute("select * from notes").fetchall()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("keeps_free_pages", [False, True])
def test_deleted_text_goes_and_the_rest_stays(tmp_path, monkeypatch, seed, keeps_free_pages):
    if keeps_free_pages:  # As those that a collector frees at the last moment.
        monkeypatch.setattr("collector.store.purge.scrub.shrink_file", lambda *_, **__: iter(()))
    path = tmp_path / "history.db"
    rows = churn(path, seed)
    assert b"DELETED" in path.read_bytes()
    scrub(path)
    assert b"DELETED" not in path.read_bytes()
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert db.execute("select * from notes").fetchall() == rows


def test_another_connection_does_not_write_the_text_back(tmp_path):
    path = tmp_path / "history.db"
    with closing(open_history(path)) as db:
        db.execute("create table notes (text text)")
        db.execute("insert into notes values ('a'), ('some DELETED text'), ('b')")
        db.execute("delete from notes where rowid = 2")
    command = [sys.executable, "-c", WRITER, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        scrub(path)
        writer.communicate(b"\n")
    assert writer.returncode == 0 and b"DELETED" not in path.read_bytes()


def test_a_file_that_another_program_has_rewritten_is_scrubbed_too(tmp_path):
    path = tmp_path / "history.db"
    with closing(open_history(path)) as db:
        db.executescript("pragma auto_vacuum = none; vacuum")
    churn(path, 0)
    scrub(path)
    assert b"DELETED" not in path.read_bytes()


def test_a_page_in_use_is_not_wiped_because_a_damaged_map_calls_it_free(tmp_path):
    path = tmp_path / "history.db"
    rows = churn(path, 0)
    scrub(path)
    with closing(sqlite3.connect(path)) as db:
        (root,) = db.execute("select rootpage from sqlite_master where name = 'notes'").fetchone()
    with path.open("r+b") as file:
        file.seek(PAGE_SIZE + 5 * (root - 3))
        file.write(b"\2")
    with pytest.raises(HoofprintError, match=f"is damaged: page {root} "):
        scrub(path)
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("select * from notes").fetchall() == rows
