"""Large history files, written by the store itself and spread over the last day."""

import functools
import itertools
import os
import shutil
import time
from contextlib import closing
from pathlib import Path

from benchmarks import synthetic, workload
from benchmarks.baseline import store as baseline
from benchmarks.cache import cached
from collector.core.clock import DAY, now_ms
from collector.model.record import Batch, Cursor
from collector.store import database
from collector.store.write import store

_BATCH = 4096
_FRESH_SECONDS = 2 * 3600


def history(rows: int, *, fresh: bool = False) -> Path:
    """A cached file, only to be read. `fresh` is for readers that look at "the last day"."""
    key = sample()
    get = functools.partial(
        cached, f"history-{rows}", key, lambda path: write(path, rows, now_ms())
    )
    return get(afresh=fresh and time.time() - get().stat().st_mtime > _FRESH_SECONDS)


def baseline_history(rows: int) -> Path:
    """The same rows in the baseline's tables."""
    source = history(rows)
    key = (baseline.SCHEMA, source.name, source.stat().st_mtime)
    return cached(f"baseline-{rows}", key, lambda path: baseline.copy_history(source, path))


def copy_for_collector(source: Path, folder: Path) -> dict[str, object]:
    """Copy a history, and return the settings of a collector that adds to it and expires none."""
    folder.mkdir(exist_ok=True)
    path = shutil.copyfile(source, folder / "history.db")
    with closing(database.open_for_writing(path)) as db:
        db.execute("delete from streams")  # Its cursors belong to no Redis.
    os.sync()  # Or the copy would be written out during the measurement.
    return {"STORE_DB_PATH": path, "STORE_COMPLETED_TTL_HOURS": 0, "STORE_FAILED_TTL_HOURS": 0}


def warm(path: Path) -> Path:
    """Bring a file into the system's page cache, so that no design is timed on a cold disk."""
    with path.open("rb", buffering=0) as file:
        while file.read(2**24):
            pass
    return path


def sample() -> list[object]:
    """The schema and a few stored rows, which change with the format, the store or the workload."""
    with closing(database.open_for_writing(Path(":memory:"))) as db:
        store.commit(db, Batch(list(synthetic.records(500, DAY, 2 * DAY))))
        tables = ("job_records", "job_contents", "jobs_text", "totals")
        queries = ("select sql from sqlite_master", *(f"select * from {name}" for name in tables))
        return [db.execute(sql).fetchall() for sql in queries]


def write(path: Path, rows: int, until_ms: int) -> None:
    start = until_ms - DAY
    records = synthetic.records(rows, start, until_ms)
    streams = {
        key: Cursor(key, "bull", queue, queue, start, f"{until_ms}-0")
        for queue in workload.QUEUES
        for key in [f"bull:{queue}:events"]
    }
    with closing(database.open_for_writing(path)) as db:
        db.execute("pragma synchronous = off")
        store.commit(db, Batch(cursors=streams, first_start=start))
        while batch := list(itertools.islice(records, _BATCH)):
            store.commit(db, Batch(batch))
