"""Format 3: the file is private to its owner, unless they have chosen another mode."""

from contextlib import suppress
from pathlib import Path

from sqlite_utils import Database

from collector.store.disk import path_of

_SQLITE_DEFAULT = 0o644


def migrate(db: Database) -> None:
    for file in (Path(f"{path_of(db.conn)}{suffix}") for suffix in ("", "-wal", "-shm")):
        with suppress(OSError):
            if file.stat().st_mode & 0o777 == _SQLITE_DEFAULT:
                file.chmod(0o600)
