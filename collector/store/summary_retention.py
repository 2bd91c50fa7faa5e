"""Retention of what outlives the rows: totals, error groups, gaps and the marks of purges.

The generators yield between transactions, as those of Retention do.
"""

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
# The rows of each table that have expired. A table may depend on those above it.
_EXPIRED = {
    "error_groups": "last_seen < :expiry and id not in (select error_group from attempt_totals)",
    "error_queues": """error_group not in (select id from error_groups) or last_seen < :expiry
      and (error_group, queue) not in (select error_group, queue from attempt_totals)""",
    "earlier_groups": "error_group not in (select id from error_groups)",
    "streams": "vanished_at < :expiry",
    # While shipping is behind, ClickHouse may not have heard of a gap.
    "gaps": f"""to_ms < :expiry and :lag <= {MINUTE}
      or id <= (select id from gaps order by id desc limit 1 offset {MAX_GAPS})""",
    "purged_unfinished": "purged_at < :expiry",
    "unfinished_totals": "not jobs",
    "unfinished_scans": "queue not in (select queue from streams)",
    "attempt_totals": f"""span in ({MINUTE}, {HOUR}) and start < :swept
      and (span = {MINUTE} or start < :expiry - {HOUR}) and start <=
        (select to_ms from swept where kind = '{ATTEMPTS}' and queue = attempt_totals.queue)""",
    "swept": f"to_ms < :expiry - {DAY} and queue not in (select queue from streams)",
}


def fold(db: sqlite3.Connection, batch: int) -> Iterator[int]:
    """Where a queue's rows of an hour are gone, drop the minutes and fold the rare names."""
    minutes = f"span = ? and start >= ? and start < ? and state = ? and {totals.HAS_NO_ROWS}"
    for state in STATES:
        end = meta.get(db, meta.swept_to(state)) // HOUR * HOUR
        due = "swept_hours where state = ? and start < ?"
        for (hour,) in select_rows(db, "start", due, state, end):
            for span in totals.SPANS[:-1]:
                while _delete(db, batch, minutes, span, hour, hour + HOUR, state, hour, state):
                    yield 0
            for keys in totals.long_tail(db, hour, state, batch):
                with transaction(db):
                    totals.fold_names(db, keys)
                yield 0
            db.execute("delete from swept_hours where state = ? and start = ?", (state, hour))


def expire(db: sqlite3.Connection, settings: Settings, now: int) -> Iterator[int]:
    # Trends last as long as the longest rule, or that queue would be alone in their start.
    kept = [int(settings.store_totals_ttl_days * DAY)]
    kept += [lifetime for *_, lifetime in settings.store_retention or ()]
    expiry = now - max(kept) if all(kept) else 0
    while drop_oldest(db, settings.store_sweep_batch, expiry - HOUR):
        yield 0
    while db.execute(_FORGOTTEN).rowcount:
        yield 0
    # Whatever describes a stored row stays as long as the row.
    oldest_row = db.execute("select min(seq) >> ? from jobs", (SEQ_BITS,)).fetchone()[0]
    values = {"expiry": min(expiry, oldest_row or expiry), "lag": outbox.lag_ms(db)}
    values["swept"] = meta.get(db, meta.ATTEMPTS_SWEPT_TO) // HOUR * HOUR
    with transaction(db):
        for table, rows in _EXPIRED.items():
            db.execute(f"delete from {table} where {rows}", values)
        sql = f"delete from purged where finished_at < :expiry - {HOUR} returning finished_at"
        if forgotten := db.execute(sql, values).fetchall():
            meta.raise_to(db, meta.PURGES_FORGOTTEN_TO, max(forgotten)[0])


def drop_oldest(db: sqlite3.Connection, batch: int, before_ms: int) -> int:
    old = "span = ? and start < ? and stored = 0"
    return sum(_delete(db, batch, old, span, before_ms) for span in totals.SPANS)


def _delete(db: sqlite3.Connection, batch: int, condition: str, *values: object) -> int:
    sql = f"""delete from totals where ({totals.KEY}) in (
      select {totals.KEY} from totals where split = ? and {condition} order by start limit ?
    )"""
    return sum(db.execute(sql, (split, *values, batch)).rowcount for split in totals.SPLITS)
