"""Opening the history file."""

import multiprocessing
import sqlite3
import threading
from contextlib import closing

from collector.history.database import is_ready, open_for_writing

WRITERS = 3


def open_each(paths, together):
    for path in paths:
        together.wait(60)
        try:
            open_for_writing(path).close()
        except Exception:
            together.abort()
            raise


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
