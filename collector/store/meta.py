"""Single values that the history file keeps about itself."""

import sqlite3
from typing import Any

from collector.store.database import tables

FIRST_PREFIX = "first_prefix"  # Queues under this prefix go by their bare names.
FIRST_START = "first_start"  # When a collector first followed streams into this file.
CHECKPOINT = "checkpoint"  # The last `Batch.checkpoint`.
READING_AT = "reading_at"  # When a collector last noted that it was reading its source.
WATCHED_AT = "watched_at"  # When it last noted that it was looking for incidents.
ATTEMPTS_SWEPT_TO = "attempts_swept_to"
RETENTION_RULES = "retention_rules"  # STORE_RETENTION as JSON, as the last sweep had it.
PURGES_FORGOTTEN_TO = "purges_forgotten_to"  # The newest purged finish whose mark has expired.
KEEPS_UNFINISHED = "keeps_unfinished"  # STORE_UNFINISHED, as the last collector had it.
COPIED_TO = "copied_to"  # The newest finish that came from anywhere but a stream.
DISK_CAP = "disk_cap"  # The bytes that the disk had room for at the last sweep.
ENDING_EARLY = "ending_early"  # This and the next are a Shortage as JSON.
WRITES_FAIL = "writes_fail"


def swept_to(kind: str) -> str:
    """How far retention has come for queues without a rule. Before that hour, trends are hourly.

    swept.py has the exact times of each queue.
    """
    return ATTEMPTS_SWEPT_TO if kind == "attempts" else f"swept_to_{kind}"


def get(db: sqlite3.Connection, key: str, default: Any = 0) -> Any:
    # Not sqlite-utils' `query`: this also runs inside SQL functions, where no savepoint may open.
    row = db.execute("select value from meta where key = ?", (key,)).fetchone()
    return row[0] if row else default


def put(db: sqlite3.Connection, key: str, value: Any) -> None:
    tables(db).table("meta").upsert({"key": key, "value": value}, pk="key")


def set_once(db: sqlite3.Connection, key: str, value: Any) -> None:
    if get(db, key, None) is None:
        put(db, key, value)


def standing_first_prefix(db: sqlite3.Connection) -> str | None:
    """The recorded prefix, once a queue is stored under it. A mistyped one thus does not stay."""
    (is_used,) = db.execute(
        "select exists (select 1 from totals) or exists (select 1 from streams where anchored)"
    ).fetchone()
    prefix: str | None = get(db, FIRST_PREFIX, None) if is_used else None
    return prefix


def settle_first_prefix(db: sqlite3.Connection, configured: str) -> str:
    if standing := standing_first_prefix(db):
        return standing
    put(db, FIRST_PREFIX, configured)
    return configured


def raise_to(db: sqlite3.Connection, key: str, value: int) -> None:
    db.execute(
        "insert into meta values (?, ?) on conflict do update set value = max(value, ?)",
        (key, value, value),
    )


def increase(db: sqlite3.Connection, key: str, amount: int) -> None:
    sql = "insert into meta values (?1, ?2) on conflict do update set value = value + ?2"
    db.execute(sql, (key, amount))
