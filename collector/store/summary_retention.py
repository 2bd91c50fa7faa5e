"""Retention of what outlives the rows: totals, error groups, gaps and the marks of purges."""

import sqlite3
from collections.abc import Iterator

from collector.core.clock import DAY, HOUR, MINUTE
from collector.core.settings import Settings
from collector.model.keys import SEQ_BITS
from collector.model.record import STATES
from collector.store import meta, outbox
from collector.store.database import transaction
from collector.store.gaps import MAX_GAPS
from collector.store.write import totals


class SummaryRetention:
    """Its generators yield between transactions, as those of Retention do."""

    def __init__(self, db: sqlite3.Connection, settings: Settings) -> None:
        self._db = db
        self._settings = settings
        self._batch = settings.store_sweep_batch

    def fold(self) -> Iterator[int]:
        """For each hour whose rows are gone, drop the minutes and fold the rare names."""
        db = self._db
        for state in STATES:
            end = meta.get(db, meta.swept_to(state)) // HOUR * HOUR
            while hour := db.execute(
                "select start from totals where split = 'error' and span = ?"
                " and start >= ? and start < ? and state = ? order by start limit 1",
                (HOUR, meta.get(db, meta.folded_to(state)), end, state),
            ).fetchone():
                yield from self._fold_hour(hour[0], state)

    def _fold_hour(self, hour: int, state: str) -> Iterator[int]:
        minutes = "span = ? and start >= ? and start < ? and state = ?"
        for span in totals.SPANS[:-1]:
            while self._delete_totals(minutes, span, hour, hour + HOUR, state):
                yield 0
        for keys in totals.long_tail(self._db, hour, state, self._batch):
            with transaction(self._db):
                totals.fold_names(self._db, keys)
            yield 0
        meta.raise_to(self._db, meta.folded_to(state), hour + HOUR)

    def expire(self, now: int) -> Iterator[int]:
        db = self._db
        days = self._settings.store_totals_ttl_days
        expiry = now - int(days * DAY) if days else 0
        while self.drop_oldest(expiry - HOUR):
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
                    "delete from attempt_totals where span = ? and start < ?", (span, before)
                )
            for state in STATES:
                db.execute(
                    "delete from purged where state = ? and finished_at < ?",
                    (state, meta.get(db, meta.swept_to(state)) - HOUR),
                )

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
