"""The incidents of Hoofprint itself, which must be told while nothing else can be watched.

While the file takes no writes they are kept in a history in memory, which hands them over later.
"""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from collector.core.settings import Settings
from collector.incidents import answers, incidents, judging
from collector.incidents.delivery import HEARD_KEY
from collector.incidents.facts.own import Own
from collector.incidents.limits import Limits
from collector.incidents.observation import Observation
from collector.model.action import MUTE, UNMUTE
from collector.model.shortage import FAULT, Shortage
from collector.store.actions import SqliteActions
from collector.store.database import open_for_writing, peek, tables, transaction
from collector.store.write import actions

_HEARD = f"key glob '{HEARD_KEY}*'"
_LATEST = "closed_at is null or id in (select id from incidents order by id desc limit 1000)"


class Itself:
    def __init__(self, settings: Settings, source: str, limits: Limits) -> None:
        self._path, self._silences = settings.store_db_path, settings.incidents_silence
        self._source, self._limits = source, limits
        self.stand_in: sqlite3.Connection | None = None
        self._since: dict[str, int] = {}  # Since when each condition has held.

    def look(
        self, db: sqlite3.Connection | None, now: int, is_down: bool, shortage: Shortage | None
    ) -> sqlite3.Connection:
        """Returns the history that now holds the incidents."""
        cause, limits = shortage.cause if shortage else "", self._limits
        holds = {"watching": True, "down": is_down, cause: True}
        since = self._since = {key: self._since.get(key, now) for key in holds if holds[key]}
        # A write may wait a while for a lock.
        has_lasted = cause != FAULT or now - since[cause] >= limits.write_fault
        if db and not (shortage and shortage.is_failure):
            self.hand_over(db)
        elif not self.stand_in and (not db or has_lasted):
            self.stand_in = _stand_in(self._path)
        db = self.stand_in or db
        assert db
        known = incidents.open_incidents(db, "queue = ''"), answers.mutes(db, self._silences)
        seen = Observation(db, now, limits, 0, since["watching"], *known)
        own = Own(seen, "", self._source, since.get("down"), cause, since[cause], has_lasted)
        incidents.note(seen, judging.apply(judging.OF_ITSELF, own))
        return db

    def hand_over(self, db: sqlite3.Connection) -> None:
        """Each keeps its id, by which a pager pairs its notices, unless another has taken that."""
        if not self.stand_in:
            return
        other = "select 1 from incidents where id = :id and opened_at != :opened_at"
        with transaction(db):
            for row in tables(self.stand_in).table("incidents").rows_where("queue = ''"):
                if db.execute(other, row).fetchone():
                    del row["id"]
                tables(db).table("incidents").insert(row, replace=True)
            _copy(self.stand_in, db, "meta", _HEARD)
        self.stand_in = None


def _stand_in(path: Path) -> sqlite3.Connection:
    """It has what the file knows of incidents, so that no notice is repeated or left out."""
    memory = open_for_writing(Path(":memory:"))
    with suppress(sqlite3.Error), closing(peek(path)) as db:
        _copy(db, memory, "incidents", _LATEST)
        _copy(db, memory, "meta", _HEARD)
        actions.add(memory, *SqliteActions(db).find(MUTE, UNMUTE))
    return memory


def _copy(source: sqlite3.Connection, target: sqlite3.Connection, table: str, where: str) -> None:
    for row in source.execute(f"select * from {table} where {where}").fetchall():
        target.execute(f"replace into {table} values ({', '.join('?' * len(row))})", row)
