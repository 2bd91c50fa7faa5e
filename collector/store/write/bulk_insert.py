"""Adding many rows beside a live collector, and accounting for each: backfill and import."""

import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial

from collector.core.clock import now_ms
from collector.core.errors import HoofprintError
from collector.core.settings import Settings
from collector.core.wording import counted, show_duration
from collector.model.record import Batch, Record
from collector.store import disk, lifetimes
from collector.store.database import bytes_in_use
from collector.store.write import store

KNOWN = "already in the history, or purged from it"
SWEPT = "older than what retention has deleted from their queue (a new file would take them)"


class WritePacer:
    """SQLite has no queue for its write lock, so leave it free for as long as it was held."""

    def __init__(self) -> None:
        self._began = self._free_until = 0.0

    def __enter__(self) -> None:
        time.sleep(max(0, self._free_until - time.monotonic()))
        self._began = time.monotonic()

    def __exit__(self, *_: object) -> None:
        now = time.monotonic()
        self._free_until = now + min(now - self._began, 1)


def paced(steps: Iterator[int]) -> None:
    pacer = WritePacer()
    while True:
        with pacer:
            if next(steps, None) is None:
                return


class BulkInserter:
    def __init__(self, db: sqlite3.Connection, settings: Settings) -> None:
        self.db = db
        self.left_out: Counter[str] = Counter()  # By reason.
        self._settings = settings
        self._added = 0
        self._expiring: Counter[tuple[str, str]] = Counter()  # By state and queue.
        self._pacer = WritePacer()

    def add(self, records: list[Record]) -> None:
        if not records:
            return
        self._require_room()
        new: list[Record] = []
        with self._pacer:
            committed = store.commit(self.db, Batch(records), on_added=new.extend)
        expiry = cache(partial(lifetimes.expiry, self._settings, now_ms()))
        self._added += len(new)
        old = (r for r in new if r.finished_at < expiry(r.state, r.queue))
        self._expiring.update((r.state, r.queue) for r in old)
        self.left_out.update({KNOWN: committed.known, SWEPT: committed.expired})

    def _require_room(self) -> None:
        """Only a collector sweeps, so nothing else would keep these rows from filling the disk."""
        space = disk.space(self.db)
        if bytes_in_use(self.db) > max(space.room, 0.95 * space.pages) or space.log > space.spare:
            raise HoofprintError(
                f"The disk of {self._settings.store_db_path} is too full for more jobs. Enlarge "
                "it and run this again, which adds only the rest."
            )

    def summary(self) -> Iterator[str]:
        yield f"Added {counted(self._added, 'job')} to {self._settings.store_db_path}."
        for reason, jobs in (+self.left_out).most_common():
            yield f"Left out {counted(jobs, 'job')}: {reason}."
        if self._added:
            yield from list(self._retention_notes()) or ["Retention expires none of them yet."]

    def _retention_notes(self) -> Iterator[str]:
        settings = self._settings
        by_cause: Counter[tuple[str, str]] = Counter()
        for (state, queue), jobs in sorted(self._expiring.items()):
            name = f"STORE_{state.upper()}_TTL_HOURS"
            cause = f"{name} is {getattr(settings, name.lower()):g}"
            if kept := lifetimes.ruled(settings.store_retention or (), state, queue):
                cause = f"STORE_RETENTION keeps them for {show_duration(kept)}"
            by_cause[state, cause] += jobs
        for (state, cause), jobs in by_cause.items():
            yield (
                f"Retention will expire {counted(jobs, f'{state.lower()} job')} of them at the "
                f"collector's next sweep, as {cause}. Raise it before then to keep them."
            )
        if settings.store_max_rows:
            (stored,) = self.db.execute("select count(*) from jobs").fetchone()
            if (excess := stored - self._expiring.total() - settings.store_max_rows) > 0:
                yield f"STORE_MAX_ROWS will expire the oldest {counted(excess, 'job')}."
        if 0 < settings.store_max_bytes < bytes_in_use(self.db):
            yield "The file is over STORE_MAX_BYTES, so the oldest jobs will be expired."
