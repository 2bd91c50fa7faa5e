"""A queue's runs over the last two days: by the hour, then by the minute, then by the second."""

import sqlite3
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import orjson

from collector.core.clock import DAY, HOUR, MINUTE
from collector.model.keys import first_seq
from collector.model.record import FAILED, STATES
from collector.store import meta
from collector.store.bulk_sql import select_rows
from collector.store.database import as_json

_THROWN = "thrown"
_WANTED = "queue in (select value from json_each(:queues))"
_FROM_TOTALS = f"""(
  select queue, start, state, error_group, seen as runs from totals
  where split = 'error' and span = :span and start >= :since and start < :until and {_WANTED}
  union all
  select queue, start, '{_THROWN}', error_group, attempts from attempt_totals
  where span = :span and start >= :since and start < :until and {_WANTED}
)"""
_FROM_ROWS = f"""(
  select queue, :since + (finished_at - :since) / :span * :span as start, state, error_group,
    count(*) as runs
  from jobs where seq >= :first and seq < :end and {_WANTED} group by 1, 2, 3, 4
  union all
  select queue, :since + (ended_at - :since) / :span * :span, '{_THROWN}', error_group, count(*)
  from attempts where seq >= :first and seq < :end and {_WANTED} group by 1, 2, 4
)"""


@dataclass(slots=True)
class Slice:
    start: int
    end: int
    finishes: int = 0
    runs: int = 0  # Also those that were retried.
    # By error group: the jobs that failed for good, and the runs that threw and were retried.
    failed: dict[str, int] = field(default_factory=dict)
    retried: dict[str, int] = field(default_factory=dict)

    def add(self, state: str, group: str, runs: int) -> None:
        """Throws must be added after failures, which they include."""
        if state == _THROWN:
            runs = self.retried[group] = max(0, runs - self.failed.get(group, 0))
        else:
            self.finishes += runs
            if state == FAILED:
                self.failed[group] = runs
        self.runs += runs


def read(
    db: sqlite3.Connection, queues: Collection[str], now: int, finest: int
) -> dict[str, list[Slice]]:
    """Each queue's slices that hold a run, oldest first."""
    # Retention deletes completed jobs sooner than failed ones. What is left of such a time would
    # look like an outage, so it is read from coarser totals, which are still whole.
    marks = (*map(meta.swept_to, STATES), meta.ATTEMPTS_SWEPT_TO)
    swept_to = min(now, max(meta.get(db, mark) for mark in marks))
    minutes_from = max(now - HOUR, swept_to) // HOUR * HOUR
    rows_from = max(now - MINUTE, swept_to + MINUTE) // MINUTE * MINUTE
    slices: dict[str, dict[int, Slice]] = {queue: {} for queue in queues}
    for source, span, since, until in (
        (_FROM_TOTALS, HOUR, now - 2 * DAY - 2 * HOUR, minutes_from),
        (_FROM_TOTALS, MINUTE, minutes_from, rows_from),
        (_FROM_ROWS, finest, rows_from, now + 1),
    ):
        values = {"queues": as_json(list(queues)), "span": span, "since": since, "until": until}
        values |= {"first": first_seq(since), "end": first_seq(until)}
        rows = _select(db, source, values)
        for queue, start, state, group, runs in sorted(rows, key=lambda row: row[2] == _THROWN):
            part = slices[queue].get(start) or Slice(start, start + span)
            slices[queue][start] = part
            part.add(state, group, runs)
    return {queue: [found[start] for start in sorted(found)] for queue, found in slices.items()}


def _select(db: sqlite3.Connection, source: str, values: dict[str, object]) -> list[Any]:
    """In one step, as `select_rows` does and for its reason, but with named parameters."""
    columns = "queue, start, state, error_group, runs"
    sql = f"select json_group_array(json_array({columns})) from {source}"
    rows: list[Any] = orjson.loads(db.execute(sql, values).fetchone()[0])
    return rows


def erring_queues(db: sqlite3.Connection, now: int, share: float) -> set[str]:
    """The queues in which this share of runs threw, in this minute or the one before."""
    source = f"""(
      select queue from (
        select queue, start, seen as runs, iif(state = '{FAILED}', seen, 0) as threw from totals
        where split = 'error' and span = {MINUTE} and start >= ?1
        union all
        select queue, start, 0, attempts from attempt_totals where span = {MINUTE} and start >= ?1
      ) group by queue, start having sum(threw) >= ?2 * sum(runs)
    )"""
    since = now // MINUTE * MINUTE - MINUTE
    return {queue for (queue,) in select_rows(db, "queue", source, since, share)}
