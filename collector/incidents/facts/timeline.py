"""A queue's runs over the last two days: by the hour, then by the minute, then by the second."""

import sqlite3
from collections.abc import Collection
from dataclasses import dataclass, field

from collector.core.clock import DAY, HOUR, MINUTE
from collector.incidents.facts.rise import Share
from collector.model.keys import first_seq
from collector.model.record import FAILED, STATES
from collector.store import meta
from collector.store.bulk_sql import select_rows
from collector.store.database import as_json

_THROWN = "thrown"
_WANTED = "queue in (select value from json_each(:queues))"
# Totals are ordered by time before queue, so each time is looked up on its own.
_AT_TIMES = "span = :span and start in (select value from json_each(:starts))"
_FROM_TOTALS = f"""(
  select queue, start, state, error_group, seen as runs from totals
  where split = 'error' and {_AT_TIMES} and state in {STATES} and {_WANTED}
  union all
  select queue, start, '{_THROWN}', error_group, attempts from attempt_totals
  where {_AT_TIMES} and {_WANTED}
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
    recovered: int = 0  # The jobs that completed after a throw.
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
            elif group:
                self.recovered += runs
        self.runs += runs


def read(
    db: sqlite3.Connection, queues: Collection[str], now: int, finest: int
) -> dict[str, list[Slice]]:
    """Each queue's slices that hold a run, newest first."""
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
        if source is _FROM_TOTALS:
            values["starts"] = as_json(list(range(since // span * span, until, span)))
        rows = select_rows(db, "queue, start, state, error_group, runs", source, **values)
        for queue, start, state, group, runs in sorted(rows, key=lambda row: row[2] == _THROWN):
            part = slices[queue].get(start) or Slice(start, start + span)
            slices[queue][start] = part
            part.add(state, group, runs)
    return {
        queue: [found[start] for start in sorted(found, reverse=True)]
        for queue, found in slices.items()
    }


def latest_shares(db: sqlite3.Connection, now: int) -> dict[str, list[tuple[Share, Share]]]:
    """Each queue's failures, and then its throws: since the hour before, and the minute before."""
    source = f"""(
      select queue, sum(finishes) as finishes, sum(failed) as failed, sum(thrown) as thrown from (
        select queue, seen as finishes, iif(state = '{FAILED}', seen, 0) as failed, 0 as thrown
        from totals where split = 'error' and span = ?1 and start >= ?2
        union all
        select queue, 0, 0, attempts from attempt_totals where span = ?1 and start >= ?2
      ) group by queue
    )"""

    def shares(span: int) -> dict[str, tuple[Share, Share]]:
        columns = "queue, finishes, failed, max(failed, thrown)"
        rows = select_rows(db, columns, source, span, now // span * span - span)
        return {
            queue: (Share(failed, finishes), Share(thrown, finishes + thrown - failed))
            for queue, finishes, failed, thrown in rows
        }

    hours = shares(HOUR)
    return {
        q: list(zip(hours.get(q, last), last, strict=True)) for q, last in shares(MINUTE).items()
    }
