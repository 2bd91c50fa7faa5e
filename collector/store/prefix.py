"""The prefix under which a history file names queues, for commands that must not create it."""

import sqlite3
from contextlib import closing
from pathlib import Path

from collector.store import meta
from collector.store.database import format_of, open_for_reading


def recorded_prefix(path: Path) -> str | None:
    if not format_of(path):
        return None
    try:
        with closing(open_for_reading(path, any_format=True)) as db:
            return meta.standing_first_prefix(db)
    except sqlite3.DatabaseError:  # Damage must not stop `check` or the live pages.
        return None
