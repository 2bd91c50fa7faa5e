"""Opening the history file: what it must be, who may write it, and its transactions."""

import fcntl
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import orjson
from sqlite_utils import Database

from collector.errors import HoofprintError
from collector.history import schema

_MAX_VARIABLES = 32_766


def is_ready(path: Path) -> bool:
    """Whether the file holds a history of this format. Refuses, untouched, one that never will."""
    if sqlite3.sqlite_version_info < (3, 40):
        raise HoofprintError(
            f"This Python has SQLite {sqlite3.sqlite_version}. Use one with 3.40 or later."
        )
    if path.is_dir():
        raise HoofprintError(f"{path} is a folder. Point STORE_DB_PATH at a file inside it.")
    if not path.exists():
        return False
    try:
        with closing(peek(path)) as db:
            application, version, tables = db.execute(
                "select *, (select json_group_array(name) from sqlite_master)"
                " from pragma_application_id, pragma_user_version"
            ).fetchone()
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_READONLY_ROLLBACK:
            return False  # Its creation was cut short; the next writer rolls that back.
        raise HoofprintError(
            f"{path} cannot be read as a history: {error}. Check STORE_DB_PATH and its permissions."
        ) from error
    if application != schema.APPLICATION_ID and (application or tables != "[]"):
        raise HoofprintError(_foreign_file(path, orjson.loads(tables)))
    if version > schema.FORMAT:
        raise HoofprintError(
            f"{path} has format {version}, and this Hoofprint knows formats up to "
            f"{schema.FORMAT}. Upgrade Hoofprint, or point STORE_DB_PATH at another file."
        )
    return bool(version == schema.FORMAT)


def _foreign_file(path: Path, tables: list[str]) -> str:
    if "job_history" in tables:
        return (
            f"{path} is a bull-der-dash database. Point STORE_DB_PATH at a new file, "
            f"then copy this one in with `hoofprint import {path}`."
        )
    return f"{path} belongs to another program. Point STORE_DB_PATH at a new file."


def peek(path: Path) -> sqlite3.Connection:
    """Connect to any SQLite file without leaving `-wal` and `-shm` files beside it."""
    path = path.resolve()
    in_use = any(Path(f"{path}-{suffix}").exists() for suffix in ("wal", "journal"))
    return sqlite3.connect(f"{path.as_uri()}?{'mode=ro' if in_use else 'immutable=1'}", uri=True)


def open_for_reading(path: Path) -> sqlite3.Connection:
    if not is_ready(path):
        raise HoofprintError(
            f"There is no history at {path}. Name the file with --db, or start `hoofprint run`."
        )
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, isolation_level=None)


def open_for_writing(path: Path, busy_seconds: float = 60) -> sqlite3.Connection:
    """Create or migrate the file. Writers keep no state outside it, so several may be open."""
    ready = is_ready(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(
            path, timeout=busy_seconds, isolation_level=None, check_same_thread=False
        )
        if not ready:
            db.executescript(
                "pragma page_size = 8192; pragma auto_vacuum = incremental;"
                f"pragma application_id = {schema.APPLICATION_ID};"
            )
            # sqlite-utils looks for pending migrations before it locks, so two would both run them.
            with transaction(db):
                schema.migrations.apply(
                    Database(db, execute_plugins=False, recursive_triggers=False)
                )
        _use_write_ahead_log(db, busy_seconds)
        # A power cut may undo the last commits, but their cursors go with them.
        db.executescript("""
            pragma synchronous = normal;
            pragma wal_autocheckpoint = 3000; pragma journal_size_limit = 33554432;
            pragma cache_size = -12000; pragma secure_delete = off; pragma temp_store = memory;
        """)
    except (OSError, sqlite3.Error) as error:
        raise _unwritable(path, error) from error
    return db


def _use_write_ahead_log(db: sqlite3.Connection, busy_seconds: float) -> None:
    """The switch turns a read lock into a write lock, for which SQLite itself never waits."""
    deadline = time.monotonic() + busy_seconds
    while True:
        try:
            db.executescript("pragma journal_mode = wal")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.01)


@contextmanager
def collector_lock(path: Path) -> Iterator[None]:
    """Hold the right to follow streams into this file. The system frees it when we die."""
    is_ready(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = Path(f"{path.resolve()}.lock").open("a")  # noqa: SIM115
    except OSError as error:
        raise _unwritable(path, error) from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HoofprintError(
                f"Another collector is writing {path}. Stop it, or set another STORE_DB_PATH."
            ) from None
        yield


def _unwritable(path: Path, error: Exception) -> HoofprintError:
    return HoofprintError(
        f"Cannot write {path}: {error}. Point STORE_DB_PATH at a writable folder with free space."
    )


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    # Not sqlite-utils' atomic(): its deferred BEGIN fails at once when another writer commits.
    db.execute("begin immediate")
    try:
        yield
        db.commit()
    except BaseException:
        db.rollback()
        raise


# SQLite gives up the GIL at every row, and a busy reader thread is slow to hand it back.
# So the writer moves many rows per statement, through the three functions below.


def insert_rows(
    db: sqlite3.Connection, head: str, rows: Sequence[Sequence[Any]], tail: str = ""
) -> None:
    """Run `head values (…), (…) tail` over all rows."""
    start = 0
    while start < len(rows):
        width = len(rows[0])
        # Powers of two, so that the statement cache holds every size.
        count = 1 << (min(len(rows) - start, 512, _MAX_VARIABLES // width).bit_length() - 1)
        marks = ",".join([f"({','.join('?' * width)})"] * count)
        values = list(chain.from_iterable(rows[start : start + count]))
        db.execute(f"{head} values {marks} {tail}", values)
        start += count


def select_rows(db: sqlite3.Connection, columns: str, source: str, *values: Any) -> list[Any]:
    """The rows of `select columns from source`, as lists, fetched in one step."""
    sql = f"select json_group_array(json_array({columns})) from {source}"
    rows: list[Any] = orjson.loads(db.execute(sql, values).fetchone()[0])
    return rows


def as_json(value: object) -> str:
    """A parameter for `json_each`."""
    return orjson.dumps(value).decode()


def bytes_in_use(db: sqlite3.Connection) -> int:
    sql = (
        "select (page_count - freelist_count) * page_size"
        " from pragma_page_count, pragma_freelist_count, pragma_page_size"
    )
    return int(db.execute(sql).fetchone()[0])


def bytes_on_disk(path: Path, suffixes: Sequence[str] = ("", "-wal")) -> int:
    total = 0
    for suffix in suffixes:
        try:
            total += Path(f"{path.resolve()}{suffix}").stat().st_size
        except FileNotFoundError:
            continue
    return total
