"""The cap on the file's bytes, and the word that a cap is ending rows before their time."""

import sqlite3
from dataclasses import replace

from collector.core.settings import Settings
from collector.core.wording import show_duration, show_size
from collector.model.keys import LAST_MS
from collector.model.shortage import DISK, MAX_BYTES, MAX_ROWS, Shortage
from collector.store import disk, lifetimes, meta, shortage
from collector.store.database import bytes_in_use
from collector.store.swept import ATTEMPTS


class Caps:
    def __init__(self, db: sqlite3.Connection, settings: Settings) -> None:
        self._db = db
        self._settings = settings
        self._disk_cap: int | None = None

    def bytes(self) -> int:
        """STORE_MAX_BYTES or the room on the disk, whichever is less.

        When another program takes that room, the cap falls only to the file's size. Deleting
        history for its sake would only let it take more, until no history was left.
        """
        space = disk.space(self._db)
        before = self._disk_cap or meta.get(self._db, meta.DISK_CAP, space.pages)
        self._disk_cap = cap = max(space.room, min(before, space.pages))
        return min(cap, self._settings.store_max_bytes or cap)

    def as_settings(self) -> Settings:
        return replace(self._settings, store_max_bytes=self.bytes())

    def byte_cause(self) -> str:
        return MAX_BYTES if self.bytes() == self._settings.store_max_bytes else DISK

    def may_shrink_file(self) -> bool:
        """On a tight disk, free pages that were given back might be gone when they are needed."""
        space = disk.space(self._db)
        return space.room > 1.25 * space.pages

    def note_early_end(self, cause: str, now: int, kind: str, queue: str, ended_at: int) -> None:
        """A cap has deleted the rows up to this one."""
        settings = self._settings
        kept = lifetimes.lifetime(settings, kind, queue)
        if (until := ended_at + kept if kept else LAST_MS) <= now:
            return
        rows = "Failed attempts" if kind == ATTEMPTS else f"{kind} jobs"
        size = show_size(self.bytes())
        reason, remedy = {
            DISK: (f"the history has taken the {size} that its disk has room for", "Enlarge that"),
            MAX_BYTES: (f"the history has reached STORE_MAX_BYTES, {size}", "Raise that"),
            MAX_ROWS: ("the history has reached STORE_MAX_ROWS", "Raise that"),
        }[cause]
        text = (
            f"{rows} are being deleted early, after {show_duration(max(now - ended_at, 0))}, "
            f"because {reason}. {remedy}, or keep busy queues for less time with STORE_RETENTION."
        )
        shortage.note(self._db, Shortage(cause, text, until))

    def settle(self) -> None:
        """After a sweep: save the disk's cap, and withdraw the word if its cap is far away now."""
        db, cap = self._db, self.bytes()
        # Else each start would take the file's size for the cap, and the file would creep up.
        if abs(meta.get(db, meta.DISK_CAP) / (self._disk_cap or 1) - 1) > 0.01:
            meta.put(db, meta.DISK_CAP, self._disk_cap)
        if not (noted := shortage.noted(db, meta.ENDING_EARLY)):
            return
        is_near = bytes_in_use(db) > 0.6 * cap
        if noted.cause == MAX_ROWS:
            sql = "select max((select count(*) from jobs), (select count(*) from attempts))"
            is_near = 0 < 0.9 * self._settings.store_max_rows < db.execute(sql).fetchone()[0]
        if not is_near:
            shortage.clear(db, meta.ENDING_EARLY)
