"""Sending the tables that have no outbox, by comparing them with what was last sent."""

import sqlite3
import time
from typing import Any

from collector.core.clock import MINUTE, now_ms
from collector.fleet.connection import ClickHouse
from collector.fleet.schema import TABLES
from collector.fleet.shipping.claim import Claim, State
from collector.store.write.totals import SPANS

_QUEUES = """(
  select queue, min(recorded_since) as recorded_since, scanned_at, problem as unfinished_problem
  from streams left join unfinished_coverage using (queue) group by queue
)"""
_SAME = ("error_groups", "error_queues", "earlier_groups", "schedulers", "incidents", "gaps")
# Where the file has the rows of each small table. Its columns have ClickHouse's names.
_SOURCES = {name: name for name in _SAME} | {"queues": _QUEUES}
_COLUMNS = {name: TABLES[name].shipped() for name in (*_SOURCES, "queue_series")}
_RECENT_MS = 10 * MINUTE
# Older periods change only while a collector catches up, so they are compared less often.
_SECONDS_BETWEEN_WHOLE_LOOKS = 600
_ROWS_PER_INSERT = 50_000
# The figures only ever rise, so the sum of a period's rows tells whether any of them has changed.
_SUMS = "select span, start, sum(1 + added + waiting + oldest_wait_ms) from queue_series"


class SummarySender:
    """It serves one claim, and begins with what ClickHouse has, so the file remembers nothing."""

    def __init__(self, store: ClickHouse, db: sqlite3.Connection, state: State) -> None:
        self._store = store
        self._db = db
        self.claim = state.claim
        self._sent: dict[str, set[int]] = {}
        self._next_whole_look = 0.0
        sql = "select queue, scheduler_id from present_schedulers where claim = {claim:UInt64}"
        self._schedulers = set(map(tuple, store.tuples(sql, claim=state.claim)))
        sql = f"""{_SUMS} final where instance = {{name:String}} or file in {{files:Array(UInt32)}}
        group by span, start"""
        sums = store.tuples(sql, name=state.instance, files=state.former_files)
        self._sums = {(span, start): total for span, start, total in sums}

    def send_small_tables(self, claim: Claim) -> None:
        """They are bounded, so each is read whole."""
        for table, source in _SOURCES.items():
            rows, sent = {hash(r): r for r in self._read(table, source)}, self._sent.get(table, ())
            self._send(claim, table, [row for key, row in rows.items() if key not in sent])
            self._sent[table] = set(rows)
            # What the other tables lose to retention is history, and stays in ClickHouse.
            if table == "schedulers":
                present = {row[:2] for row in rows.values()}
                gone = self._schedulers - present
                marks = ({"queue": queue, "scheduler_id": id, "deleted": 1} for queue, id in gone)
                claim.send(self._store, table, marks)
                self._schedulers = present

    def send_series(self, claim: Claim) -> None:
        """The rows of `queue_series` grow in place, and are too many to read whole."""
        is_whole = time.monotonic() >= self._next_whole_look
        sums = {
            (span, start): total
            for span in SPANS
            for _, start, total in self._db.execute(
                f"{_SUMS} where span = ? and start > ? group by start",
                (span, 0 if is_whole else now_ms() - _RECENT_MS - span),
            )
        }
        rows: list[Any] = []
        for period, _ in sorted(sums.items() - self._sums.items()):
            rows += self._read("queue_series", "queue_series where span = ? and start = ?", *period)
            if len(rows) >= _ROWS_PER_INSERT:
                self._send(claim, "queue_series", rows)
                rows = []
        self._send(claim, "queue_series", rows)
        self._sums = sums if is_whole else self._sums | sums
        if is_whole:
            self._next_whole_look = time.monotonic() + _SECONDS_BETWEEN_WHOLE_LOOKS

    def _read(self, table: str, source: str, *values: int) -> sqlite3.Cursor:
        return self._db.execute(f"select {', '.join(_COLUMNS[table])} from {source}", values)

    def _send(self, claim: Claim, table: str, rows: list[Any]) -> None:
        claim.send(self._store, table, (dict(zip(_COLUMNS[table], r, strict=True)) for r in rows))
