"""The series of each queue: jobs added, jobs waiting and the oldest wait."""

import sqlite3
from collections.abc import Iterable, Mapping

from collector.core.clock import HOUR, MINUTE
from collector.history.time_ranges import SERIES_KEPT_MS
from collector.store.bulk_sql import insert_rows
from collector.store.write.totals import SPANS


def add_arrivals(db: sqlite3.Connection, added: Mapping[tuple[str, int], int]) -> None:
    """`added` is by queue and minute."""
    _add(db, [(queue, minute, jobs, 0, 0) for (queue, minute), jobs in added.items()])


def add_depths(db: sqlite3.Connection, polls: Iterable[tuple[str, int, int, int]]) -> None:
    """Each poll has its queue, its time, the waiting jobs and the oldest wait.

    An empty queue gets no row. One with no name tells that from a time when nobody looked.
    """
    polls = list(polls)
    looks = [("", at, 0, 0, 0) for at in {at for _, at, *_ in polls}]
    _add(db, [*looks, *((queue, at, 0, *depths) for queue, at, *depths in polls if any(depths))])


def _add(db: sqlite3.Connection, rows: list[tuple[object, ...]]) -> None:
    insert_rows(
        db,
        "with given (queue, at, added, waiting, oldest_wait_ms) as (",
        rows,
        f""") insert into queue_series
        select span, at / span * span, queue, added, (added > 0) << (at % span / {MINUTE}),
          waiting, oldest_wait_ms
        from given cross join (select value as span from json_each('{list(SPANS)}')) where true
        on conflict do update set
          added = added + excluded.added, added_minutes = added_minutes | excluded.added_minutes,
          waiting = max(waiting, excluded.waiting),
          oldest_wait_ms = max(oldest_wait_ms, excluded.oldest_wait_ms)""",
    )


def expire(db: sqlite3.Connection, before: int, now: int) -> None:
    for span, kept_ms in {**SERIES_KEPT_MS, HOUR: now}.items():
        sql = "delete from queue_series where span = ? and start < ?"
        db.execute(sql, (span, max(before - HOUR, now - kept_ms)))
