"""Retention of what outlives the rows: totals, error groups, gaps and the marks of purges."""

import sqlite3
from collections.abc import Iterator

from collector.core.clock import DAY, HOUR, MINUTE
from collector.core.settings import Settings
from collector.model.keys import SEQ_BITS
from collector.model.record import STATES
from collector.store import meta, outbox
from collector.store.bulk_sql import select_rows
from collector.store.database import transaction
from collector.store.gaps import MAX_GAPS
from collector.store.swept import ATTEMPTS
from collector.store.write import totals

# Some applications make a queue for each task. We keep so many that are gone and have no rows.
MAX_VANISHED = 1000
_FORGOTTEN = f"""
delete from streams where key in (
  select key from streams
  where vanished_at <= (
      select vanished_at from streams order by vanished_at desc limit 1 offset {MAX_VANISHED}
    )
    and key != (select key from streams order by recorded_since limit 1) -- It dates the history.
    and queue not in (
      select queue from totals where split = 'error' and span = {HOUR} and stored > 0
        and start > (select min(seq) >> {SEQ_BITS} from jobs) - {HOUR}
    )
  limit 20000
)
"""


class SummaryRetention:
    """Its generators yield between transactions, as those of Retention do."""

    def __init__(self, db: sqlite3.Connection, settings: Settings) -> None:
        self._db = db
        self._settings = settings
        self._batch = settings.store_sweep_batch

    def fold(self) -> Iterator[int]:
        """Where a queue's rows of an hour are gone, drop the minutes and fold the rare names."""
        db = self._db
        for state in STATES:
            end = meta.get(db, meta.swept_to(state)) // HOUR * HOUR
            due = "swept_hours where state = ? and start < ?"
            for (hour,) in select_rows(db, "start", due, state, end):
                yield from self._fold_hour(hour, state)

    def _fold_hour(self, hour: int, state: str) -> Iterator[int]:
        db = self._db
        minutes = f"span = ? and start >= ? and start < ? and state = ? and {totals.HAS_NO_ROWS}"
        for span in totals.SPANS[:-1]:
            while self._delete_totals(minutes, span, hour, hour + HOUR, state, hour, state):
                yield 0
        for keys in totals.long_tail(db, hour, state, self._batch):
            with transaction(db):
                totals.fold_names(db, keys)
            yield 0
        db.execute("delete from swept_hours where state = ? and start = ?", (state, hour))

    def expire(self, now: int) -> Iterator[int]:
        db, settings = self._db, self._settings
        # Trends last as long as the longest rule, or that queue would be alone in their start.
        kept = [int(settings.store_totals_ttl_days * DAY)]
        kept += [lifetime for *_, lifetime in settings.store_retention or ()]
        expiry = now - max(kept) if all(kept) else 0
        while self.drop_oldest(expiry - HOUR):
            yield 0
        while db.execute(_FORGOTTEN).rowcount:
            yield 0
        # Whatever describes a stored row stays as long as the row.
        oldest_row = db.execute("select min(seq) >> ? from jobs", (SEQ_BITS,)).fetchone()[0]
        expiry = min(expiry, oldest_row or expiry)
        with transaction(db):
            db.execute(
                "delete from error_groups where last_seen < ?"
                " and id not in (select error_group from attempt_totals)",
                (expiry,),
            )
            db.execute(
                "delete from error_queues where error_group not in (select id from error_groups)"
                " or last_seen < ?"
                " and (error_group, queue) not in (select error_group, queue from attempt_totals)",
                (expiry,),
            )
            db.execute(
                "delete from earlier_groups where error_group not in (select id from error_groups)"
            )
            db.execute("delete from streams where vanished_at < ?", (expiry,))
            db.execute(
                "delete from gaps where to_ms < ?"
                " or id <= (select id from gaps order by id desc limit 1 offset ?)",
                # While shipping is behind, ClickHouse may not have heard of a gap.
                (0 if outbox.lag_ms(db) > MINUTE else expiry, MAX_GAPS),
            )
            db.execute("delete from purged_unfinished where purged_at < ?", (expiry,))
            db.execute("delete from unfinished_totals where not jobs")
            db.execute(
                "delete from unfinished_scans where queue not in (select queue from streams)"
            )
            swept_hour = meta.get(db, meta.ATTEMPTS_SWEPT_TO) // HOUR * HOUR
            for span, before in ((MINUTE, swept_hour), (HOUR, min(expiry - HOUR, swept_hour))):
                db.execute(
                    "delete from attempt_totals where span = ? and start < ? and start <="
                    " (select to_ms from swept where kind = ? and queue = attempt_totals.queue)",
                    (span, before, ATTEMPTS),
                )
            db.execute(
                "delete from swept where to_ms < ? and queue not in (select queue from streams)",
                (expiry - DAY,),
            )
            sql = "delete from purged where finished_at < ? returning finished_at"
            if forgotten := db.execute(sql, (expiry - HOUR,)).fetchall():
                meta.raise_to(db, meta.PURGES_FORGOTTEN_TO, max(forgotten)[0])

    def drop_oldest(self, before_ms: int) -> int:
        return sum(
            self._delete_totals("span = ? and start < ? and stored = 0", span, before_ms)
            for span in totals.SPANS
        )

    def _delete_totals(self, condition: str, *values: object) -> int:
        sql = f"""delete from totals where ({totals.KEY}) in (
          select {totals.KEY} from totals where split = ? and {condition} order by start limit ?
        )"""
        return sum(
            self._db.execute(sql, (split, *values, self._batch)).rowcount for split in totals.SPLITS
        )
