"""Whether rows are ending before their time or writes are failing, and why.

`current` answers for any reader of the file. The collector also has the writer's own last word,
as `Metrics.shortage`, since a file that takes no writes cannot always be told so.
"""

import sqlite3

import orjson

from collector.core.clock import now_ms
from collector.model.shortage import FULL, Shortage
from collector.store import disk, meta
from collector.store.database import as_json


def current(db: sqlite3.Connection) -> Shortage | None:
    """The graver one, if there are two."""
    if disk.is_full(path := disk.path_of(db)):
        return Shortage(FULL, str(disk.DiskFull(path)))
    return noted(db, meta.WRITES_FAIL) or noted(db, meta.ENDING_EARLY)


def noted(db: sqlite3.Connection, key: str) -> Shortage | None:
    found = Shortage(*orjson.loads(text)) if (text := meta.get(db, key, None)) else None
    return found if found and found.until > now_ms() else None


def note(db: sqlite3.Connection, shortage: Shortage) -> None:
    meta.put(
        db, meta.WRITES_FAIL if shortage.is_failure else meta.ENDING_EARLY, as_json([*shortage])
    )


def clear(db: sqlite3.Connection, key: str) -> None:
    db.execute("delete from meta where key = ?", (key,))
