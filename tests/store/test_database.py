"""Opening the history file."""

import multiprocessing
import sqlite3
import threading
from contextlib import closing

from collector.model.record import Batch
from collector.store import meta
from collector.store.database import is_ready, open_for_writing, tables
from collector.store.prefix import recorded_prefix
from collector.store.write import store
from tests.support.history import finish

WRITERS = 3


def open_each(paths, together):
    for path in paths:
        together.wait(60)
        try:
            open_for_writing(path).close()
        except Exception:
            together.abort()
            raise


def test_a_script_is_split_only_where_a_statement_ends_and_stays_in_the_transaction():
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.execute("begin")
        tables(db).executescript("""
            create table a (x);  -- one; two
            create trigger t after insert on a begin delete from a where x = 1; select 2; end;
            insert into a values (1), ('b;c')
            -- the last has no semicolon""")
        assert db.execute("select x from a").fetchall() == [("b;c",)]
        db.rollback()
        assert db.execute("select name from sqlite_master").fetchall() == []


def test_several_writers_may_create_one_file_at_once(tmp_path):
    """As when a first `run` and a `backfill` start together."""
    paths = [tmp_path / f"{n}.db" for n in range(10)]
    context = multiprocessing.get_context("spawn")
    together = context.Barrier(WRITERS)
    writers = [context.Process(target=open_each, args=(paths, together)) for _ in range(WRITERS)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [writer.exitcode for writer in writers] == [0] * WRITERS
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
