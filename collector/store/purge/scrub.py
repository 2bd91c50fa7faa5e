"""Leaving no deleted text in the index, in unused bytes or in the write-ahead log.

VACUUM would do, but holds the collector up for as long as it takes to write the file twice.
`secure_delete` would not, as it leaves copies behind when SQLite moves rows between pages.
So the index is merged in steps, and then the few unused bytes that need it are set to zero.
"""

import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from io import FileIO
from pathlib import Path

from collector.core.errors import HoofprintError
from collector.store import indexes, schema
from collector.store.database import PAGE_SIZE, damage_message, open_for_writing, transaction
from collector.store.purge import free_space
from collector.store.retention import shrink_file
from collector.store.write.bulk_insert import WritePacer, paced

_TRIES = 5
_READER_WAIT_MS = 1000  # Short, since the collector cannot write during this wait.


def scrub(path: Path) -> None:
    """This process must have no other connection to the file: closing it here drops its locks."""
    try:
        with (
            path.open("r+b", buffering=0) as file,
            closing(open_for_writing(path)) as db,
            closing(open_for_writing(path)) as checkpointer,
        ):
            # A deletion only adds markers to the index. Merging it whole drops the words.
            for index in indexes.ALL:
                paced(index.drop_deleted(db))
            paced(shrink_file(db, spare_share=0))
            while file.read(2**20):  # Into the system's cache, before the collector has to wait.
                pass
            is_clean = _tried(lambda: _wipe(db, checkpointer, file))
            is_clean = is_clean and _tried(lambda: _checkpoint(db, "truncate"))
            os.fsync(file.fileno())
    except free_space.DamagedPageError as error:
        raise HoofprintError(damage_message(path, error)) from error
    except (OSError, sqlite3.OperationalError) as error:
        raise HoofprintError(
            f"The text may still be in the bytes of {path}, which could not be written: {error}. "
            "Check its disk, and run the same purge again."
        ) from error
    if not is_clean:
        raise HoofprintError(
            f"The text may still be in the bytes of {path} and its -wal file, because a program "
            "is in the middle of reading them. Close it, then run the same purge again."
        )


def _tried(work: Callable[[], bool]) -> bool:
    pacer = WritePacer()
    for _ in range(_TRIES):
        with pacer:
            if work():
                return True
    return False


def _wipe(db: sqlite3.Connection, checkpointer: sqlite3.Connection, file: FileIO) -> bool:
    """False if a reader still needs an older state of the file."""
    if not _checkpoint(db, "truncate"):
        return False
    if not free_space.has_known_layout(file.fileno()):  # Another program has rewritten the file.
        folder = str(Path(file.name).resolve().parent).replace("'", "''")
        # VACUUM's copy belongs on the history's disk, not in memory or a container's small /tmp.
        db.executescript(f"pragma temp_store = 1; pragma temp_store_directory = '{folder}'; vacuum")
        return True
    with transaction(db):
        # With the write lock held and the whole log copied, nobody else can change the file.
        deadline = time.monotonic() + _READER_WAIT_MS / 1000
        while not _checkpoint(checkpointer, "passive"):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
        (page_count,) = db.execute("pragma page_count").fetchone()
        zeros = memoryview(bytes(PAGE_SIZE))
        for offset, length in free_space.leftovers(file.fileno(), page_count):
            os.pwrite(file.fileno(), zeros[:length], offset)
        # A commit makes the other connections drop their cached pages, which have the old bytes.
        db.execute(f"pragma user_version = {schema.FORMAT}")
    return True


def _checkpoint(db: sqlite3.Connection, mode: str) -> bool:
    """Whether the file now holds all of the log."""
    (patience,) = db.execute("pragma busy_timeout").fetchone()
    db.execute(f"pragma busy_timeout = {_READER_WAIT_MS}")
    while True:
        busy, frames, copied = db.execute(f"pragma wal_checkpoint({mode})").fetchone()
        # SQLite does not wait for another's checkpoint.
        if not (busy and frames < 0):
            break
        time.sleep(0.1)
    db.execute(f"pragma busy_timeout = {patience}")
    return not busy and copied == frames
