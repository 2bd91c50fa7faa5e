"""The history's disk: what is free on it, and how much of that the history may take."""

import shutil
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from collector.core.errors import HoofprintError

LEAST_FREE_BYTES = 2**20  # With less, the disk counts as full.
_RESERVE_BYTES = 256 * 2**20


class DiskFull(HoofprintError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"The disk of {path} is full, so nothing can be recorded. Free space or enlarge it."
        )


class Space(NamedTuple):
    """In bytes."""

    pages: int  # What the file takes once the write-ahead log is copied into it.
    log: int
    spare: int  # What is free on the disk after that.

    @property
    def room(self) -> int:
        """How large the file may grow. The rest is for the log, and for writes during a sweep."""
        total = self.pages + self.log + self.spare
        return int(total - min(max(0.1 * total, _RESERVE_BYTES), 0.3 * total))


def space(db: sqlite3.Connection) -> Space:
    sql = "select page_count * page_size from pragma_page_count, pragma_page_size"
    (pages,), path = db.execute(sql).fetchone(), path_of(db)
    growth = pages - bytes_on_disk(path, [""])
    return Space(pages, bytes_on_disk(path, ["-wal"]), free_bytes(path) - growth)


def path_of(db: sqlite3.Connection) -> Path:
    return Path(db.execute("select file from pragma_database_list").fetchone()[0])


def free_bytes(path: Path) -> int:
    """On the disk where this file is, or would be."""
    for folder in path.resolve().parents:
        with suppress(OSError):
            return shutil.disk_usage(folder).free
    return 0


def is_full(path: Path, error: BaseException | None = None) -> bool:
    """SQLite calls only some of the failures on a full disk by that name."""
    is_named = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL
    return is_named or free_bytes(path) < LEAST_FREE_BYTES


def unwritable(path: Path, error: Exception) -> HoofprintError:
    if is_full(path, error):
        return DiskFull(path)
    return HoofprintError(
        f"Cannot write {path}: {error}. Point STORE_DB_PATH at a writable folder with free space."
    )


def bytes_on_disk(path: Path, suffixes: Sequence[str] = ("", "-wal")) -> int:
    total = 0
    for suffix in suffixes:
        with suppress(OSError):
            total += Path(f"{path.resolve()}{suffix}").stat().st_size
    return total
