"""Opening the history file."""

import multiprocessing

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
