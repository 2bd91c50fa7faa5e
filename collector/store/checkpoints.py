"""The connection that writes the history file, and the one safe way to checkpoint it.

Up to 3.51.2, SQLite loses commits if one connection restarts the write-ahead log just as another
starts a checkpoint. So SQLite's own checkpoints are off, and during each of ours a second
connection is in a transaction. Either that keeps the log from restarting, or it began with the
whole log copied, and keeps the checkpoint from copying more.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from collector.store import disk, lock

_USUAL_LOG_BYTES = 24 * 2**20


class HeldByReader(sqlite3.OperationalError):
    """A reader needs an older state of the file, so the log cannot be emptied."""

    sqlite_errorcode = sqlite3.SQLITE_BUSY


class WritingConnection(sqlite3.Connection):
    is_collectors_writer = False  # While a collector runs, the others leave the log to it.

    def __init__(self, path: Path, timeout: float) -> None:
        super().__init__(path, timeout, isolation_level=None, check_same_thread=False)
        self.path = path
        # Opened now, since the path may later lead to a file that has replaced this one.
        self._guard = sqlite3.connect(path, timeout, isolation_level=None, check_same_thread=False)
        for db in (self, self._guard):
            db.execute("pragma wal_autocheckpoint = 0")
            db.execute(f"pragma journal_size_limit = {_USUAL_LOG_BYTES}")

    def use_log(self, busy_seconds: float) -> None:
        """The switch turns a read lock into a write lock, for which SQLite itself never waits."""
        deadline = time.monotonic() + busy_seconds
        for db in (self, self._guard):
            db.execute(f"pragma busy_timeout = {int(busy_seconds * 1000)}")
            while True:
                try:
                    db.executescript("pragma journal_mode = wal; pragma user_version")
                    break
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise
                time.sleep(0.01)

    def commit(self) -> None:
        super().commit()
        is_long = disk.bytes_on_disk(self.path, ["-wal"]) > _USUAL_LOG_BYTES
        if is_long and (self.is_collectors_writer or not lock.is_held(self.path)):
            self.copy_log()

    def close(self) -> None:
        self._guard.close()
        super().close()

    def copy_log(self) -> None:
        """As far as readers allow, and without waiting. The next write then restarts it.

        It never fails, since the caller of a commit would then write the same rows again.
        """
        with suppress(sqlite3.DatabaseError), self._guarded("deferred"):
            self._checkpoint("passive")

    @contextmanager
    def whole_file(self, seconds: float) -> Iterator[sqlite3.Connection]:
        """Hold the write lock, with every commit in the file itself. Yields who has the lock."""
        with self._guarded("immediate"):
            deadline = time.monotonic() + seconds
            while not (is_copied := self._checkpoint("passive")):
                if is_copied is not None and time.monotonic() > deadline:
                    raise HeldByReader
                time.sleep(0.01)
            yield self._guard

    def empty_log(self, seconds: float) -> bool:
        """Returns whether readers and other writers allowed that within about this time."""
        (patience,) = self.execute("pragma busy_timeout").fetchone()
        self.execute(f"pragma busy_timeout = {int(seconds * 1000)}")
        try:
            with self.whole_file(seconds):
                pass
            with self._guarded("deferred"):
                return bool(self._checkpoint("truncate"))
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            return False
        finally:
            self.execute(f"pragma busy_timeout = {patience}")

    @contextmanager
    def _guarded(self, kind: str) -> Iterator[None]:
        with self._guard:
            self._guard.executescript(f"begin {kind}; pragma user_version")
            yield

    def _checkpoint(self, mode: str) -> bool | None:
        """Whether it did all that was asked, or None if another checkpoint is under way."""
        busy, frames, copied = self.execute(f"pragma wal_checkpoint({mode})").fetchone()
        return None if busy and frames < 0 else not busy and frames == copied
