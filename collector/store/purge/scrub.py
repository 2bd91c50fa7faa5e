"""Leaving no deleted text in the index, in unused bytes or in the write-ahead log.

VACUUM would do, but holds the collector up for as long as it takes to write the file twice.
`secure_delete` would not, as it leaves copies behind when SQLite moves rows between pages.
So the index is merged in steps, and then the few unused bytes that need it are set to zero.
"""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from collector.core.errors import HoofprintError
from collector.store import indexes, schema
from collector.store.checkpoints import HeldByReader, WritingConnection
from collector.store.database import PAGE_SIZE, damage_message, open_for_writing
from collector.store.purge import free_space
from collector.store.retention import shrink_file
from collector.store.write.bulk_insert import WritePacer, paced

_TRIES = 5
_READER_WAIT_SECONDS = 1  # Short, since the collector cannot write during this wait.


def scrub(path: Path) -> None:
    """This process must have no other connection to the file: closing it here drops its locks."""
    try:
        with path.open("r+b", buffering=0) as file, closing(open_for_writing(path)) as db:
            # A deletion only adds markers to the index. Merging it whole drops the words.
            for index in indexes.ALL:
                paced(index.drop_deleted(db))
            paced(shrink_file(db, spare_share=0))
            db.copy_log()
            while file.read(2**20):  # Into the system's cache, before the collector has to wait.
                pass
            is_clean = _tried(lambda: _wipe(db, file.fileno()))
            is_clean = is_clean and _tried(lambda: db.empty_log(_READER_WAIT_SECONDS))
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
        with pacer, suppress(HeldByReader):
            if work():
                return True
    return False


def _wipe(db: WritingConnection, file: int) -> bool:
    with db.whole_file(_READER_WAIT_SECONDS) as locked:
        if free_space.has_known_layout(file):
            (page_count,) = locked.execute("pragma page_count").fetchone()
            zeros = memoryview(bytes(PAGE_SIZE))
            for offset, length in free_space.leftovers(file, page_count):
                os.pwrite(file, zeros[:length], offset)
            # A commit makes other connections drop their cached pages, which have the old bytes.
            locked.execute(f"pragma user_version = {schema.FORMAT}")
            return True
    # Another program has rewritten the file. VACUUM's copy belongs on the history's disk, and
    # not in memory or a container's small /tmp.
    folder = str(db.path.resolve().parent).replace("'", "''")
    db.executescript(f"pragma temp_store = 1; pragma temp_store_directory = '{folder}'; vacuum")
    return True
