"""The prefix under which a history file names queues, for commands that must not create it."""

from contextlib import closing
from pathlib import Path

from collector.history import meta
from collector.history.database import is_ready, open_for_reading


def recorded_prefix(path: Path) -> str | None:
    if not is_ready(path):
        return None
    with closing(open_for_reading(path)) as db:
        return meta.standing_first_prefix(db)
