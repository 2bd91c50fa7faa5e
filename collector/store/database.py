"""Opening the history file: what it must be, and its connections and transactions."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import orjson
from sqlite_utils import Database

from collector.core.errors import HoofprintError
from collector.query import text
from collector.store import disk, lock, schema
from collector.store.checkpoints import WritingConnection

PAGE_SIZE = 8192
_MIGRATION_WAIT_SECONDS = 600  # For another process that is upgrading the file.


def is_ready(path: Path) -> bool:
    """Whether the file holds a history that can be read now. One of an older format is upgraded."""
    if 0 < format_of(path) < schema.FORMAT:
        if not os.access(path, os.W_OK) or not os.access(path.resolve().parent, os.W_OK):
            raise HoofprintError(
                f"{path} has an older format, and this user cannot upgrade it there. "
                "Copy it to a writable folder, or start the collector on it."
            )
        if lock.is_held(path):
            raise HoofprintError(
                f"{path} has an older format, and a collector is using it. If that is upgrading "
                "it, wait. If it is an older Hoofprint, stop it and start this one."
            )
        open_for_writing(path).close()
    return format_of(path) == schema.FORMAT


def format_of(path: Path) -> int:
    """The file's format, or 0 if there is none yet. Refuses, untouched, a file that is not ours."""
    if sqlite3.sqlite_version_info < (3, 40):
        raise HoofprintError(
            f"This Python has SQLite {sqlite3.sqlite_version}. Use one with 3.40 or later."
        )
    if path.is_dir():
        raise HoofprintError(f"{path} is a folder. Point STORE_DB_PATH at a file inside it.")
    if not path.exists():
        return 0
    try:
        with closing(peek(path)) as db:
            application, version, names = db.execute(
                "select *, (select json_group_array(name) from sqlite_master)"
                " from pragma_application_id, pragma_user_version"
            ).fetchone()
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_READONLY_ROLLBACK:
            return 0  # Its creation was cut short; the next writer rolls that back.
        if disk.is_full(path, error):
            raise disk.DiskFull(path) from error
        raise HoofprintError(
            f"{path} cannot be read as a history: {error}. Check STORE_DB_PATH and its permissions."
        ) from error
    if application != schema.APPLICATION_ID and (application or names != "[]"):
        raise HoofprintError(_foreign_file(path, orjson.loads(names)))
    if version > schema.FORMAT:
        raise HoofprintError(
            f"{path} has format {version}, and this Hoofprint knows formats up to "
            f"{schema.FORMAT}. Upgrade Hoofprint, or point STORE_DB_PATH at another file."
        )
    return int(version)


def _foreign_file(path: Path, names: list[str]) -> str:
    if "job_history" in names:
        return (
            f"{path} is a bull-der-dash database. Point STORE_DB_PATH at a new file, "
            f"then copy this one in with `hoofprint import {path}`."
        )
    return f"{path} belongs to another program. Point STORE_DB_PATH at a new file."


def peek(path: Path) -> sqlite3.Connection:
    """Connect to any SQLite file without leaving `-wal` and `-shm` files beside it."""
    path = path.resolve()
    in_use = any(Path(f"{path}-{suffix}").exists() for suffix in ("wal", "journal"))
    if in_use:
        return connect_to_read(path)
    return sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)


def connect_to_read(path: Path) -> sqlite3.Connection:
    """Its first read makes the log and the log's index, if no writer has."""

    def connect(options: str) -> sqlite3.Connection:
        uri = f"{path.resolve().as_uri()}?{options}"
        db = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
        try:
            db.execute("pragma user_version")
        except sqlite3.Error:
            db.close()
            raise
        return db

    try:
        return connect("mode=ro")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_IOERR_SHMSIZE:
            raise
    # The disk has no room for the index. SQLite then keeps it in memory until a writer comes.
    return connect("mode=ro&readonly_shm=1")


def open_for_reading(path: Path, *, any_format: bool = False) -> sqlite3.Connection:
    if not (format_of(path) if any_format else is_ready(path)):
        raise HoofprintError(
            f"There is no history at {path}. Name the file with --db, or start `hoofprint run`."
        )
    db = connect_to_read(path)
    add_functions(db)
    return db


def open_for_writing(path: Path, busy_seconds: float = 60) -> WritingConnection:
    """Create or migrate the file. Writers keep no state outside it, so several may be open."""
    found, db = format_of(path), None
    try:
        if not path.exists() and path.name != ":memory:":
            path.resolve().parent.mkdir(0o700, parents=True, exist_ok=True)
            path.touch(0o600)  # SQLite gives the files beside it the same mode.
        db = WritingConnection(path, _MIGRATION_WAIT_SECONDS)
        add_functions(db)
        if found < schema.FORMAT:
            db.executescript(
                f"pragma page_size = {PAGE_SIZE}; pragma auto_vacuum = incremental;"
                f"pragma application_id = {schema.APPLICATION_ID};"
            )
            # sqlite-utils looks for pending migrations before it locks, so two would both run them.
            with transaction(db):
                schema.migrations.apply(tables(db))
        db.use_log(busy_seconds)
        # A power cut may undo the last commits, but their cursors go with them.
        db.executescript("""
            pragma synchronous = normal; pragma cache_size = -6000;
            pragma secure_delete = off; pragma temp_store = memory;
        """)
    except (OSError, sqlite3.Error) as error:
        if db:
            db.close()
        raise disk.unwritable(path, error) from error
    return db


def add_functions(db: sqlite3.Connection) -> None:
    """What the indexes' text views call. The public views and a `match` need none of it."""
    db.create_function("hoofprint_words", -1, text.words, deterministic=True)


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


def is_damage(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def damage_message(path: Path, cause: object) -> str:
    return (
        f"{path} is damaged: {cause}. Save the rest with `hoofprint backup --salvage NEW.db` "
        "and move that file into its place, or restore a backup."
    )


def tables(db: sqlite3.Connection) -> Database:
    """The connection as sqlite-utils sees it. Its writes join a transaction that is open."""
    return Database(db, execute_plugins=False, recursive_triggers=False)


def as_json(value: object) -> str:
    """A parameter for `json_each`."""
    return orjson.dumps(value).decode()


def bytes_in_use(db: sqlite3.Connection) -> int:
    sql = (
        "select (page_count - freelist_count) * page_size"
        " from pragma_page_count, pragma_freelist_count, pragma_page_size"
    )
    return int(db.execute(sql).fetchone()[0])
