"""Noticing that the history file or its log was deleted or replaced while we had it open.

SQLite goes on writing to the files that it opened, which nobody else can then see.
"""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from collector.core.clock import now_ms
from collector.model.record import Gap
from collector.store import gaps
from collector.store.checkpoints import WritingConnection
from collector.store.database import open_for_writing, transaction
from collector.store.write import store


class FileWatch:
    def __init__(self, path: Path) -> None:
        """The file must be open already, and in use, so that its log exists."""
        self._path = path
        _, self._log, self._index = files = _files(path)
        self._identities = dict(zip(files, file_identities(path), strict=True))

    def change(self) -> str | None:
        """What has happened to the files, in words; None if nothing has."""
        for file, identity in self._identities.items():
            if (found := _identity(file)) != identity:
                return f"{file} was {'replaced' if found else 'deleted'}"
        return None

    def prepare_restart(self, db: WritingConnection) -> None:
        """Leave the folder so that a new start finds a sound file, and knows what it lacks."""
        if self._is_ours(self._path):
            # Only a file beside it is gone. We can still read the log, so nothing need be lost.
            with suppress(sqlite3.Error):
                db.empty_log(seconds=2)
        lost = [] if self._path.exists() else _covered(db)
        # Applied to another file, or without its index, our log would damage that file.
        for file in filter(self._is_ours, (self._log, self._index)):
            file.unlink()
        # A file that took our place has cursors of its own, from which its gaps follow.
        if lost:
            with closing(open_for_writing(self._path)) as new, transaction(new):
                for gap in lost:
                    gaps.note(new, gap)

    def _is_ours(self, file: Path) -> bool:
        return _identity(file) == self._identities[file] and file.exists()


def _covered(db: sqlite3.Connection) -> list[Gap]:
    """The time that a deleted file covered. Its rows are not restored, as that may be meant."""
    with suppress(sqlite3.Error):
        cursors = (cursor for cursor in store.saved_cursors(db) if cursor.vanished_at is None)
        return [
            Gap(each.queue, each.recorded_since, now_ms(), "file_lost", None) for each in cursors
        ]
    return []


def file_identities(path: Path) -> list[tuple[int, int] | None]:
    """Values that change when the file, its log or the log's index is deleted or replaced."""
    return list(map(_identity, _files(path)))


def _files(path: Path) -> tuple[Path, Path, Path]:
    real = path.resolve()
    return path, Path(f"{real}-wal"), Path(f"{real}-shm")


def _identity(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
