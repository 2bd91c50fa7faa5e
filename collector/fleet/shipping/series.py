"""Sending `queue_series`, whose rows grow in place and are too many to send whole.

Their figures only ever rise, so the sum of a period's rows tells whether any of them has changed.
The sums to compare with are first read from ClickHouse, so nothing needs to be remembered.
"""

import sqlite3
import time

from collector.core.clock import MINUTE, now_ms
from collector.fleet.connection import ClickHouse
from collector.fleet.schema import TABLES
from collector.fleet.shipping.claim import Claim, State
from collector.fleet.shipping.summaries import insert_versions
from collector.store.write.totals import SPANS

_RECENT_MS = 10 * MINUTE
# Older periods change only while a collector catches up, so they are compared less often.
_SECONDS_BETWEEN_WHOLE_LOOKS = 600
_ROWS_PER_INSERT = 100_000
_SUMS = "select span, start, sum(1 + added + waiting + oldest_wait_ms) from queue_series"


class SeriesSender:
    def __init__(self, store: ClickHouse, db: sqlite3.Connection, state: State) -> None:
        self._store = store
        self._db = db
        self._next_whole_look = 0.0
        sums = store.tuples(
            f"{_SUMS} final where instance = {{instance:String}}"
            " or file in {former:Array(UInt32)} group by span, start",
            instance=state.instance,
            former=state.former_files,
        )
        self._sent = {(span, start): total for span, start, total in sums}

    def send(self, claim: Claim) -> None:
        is_whole = time.monotonic() >= self._next_whole_look
        sums = {
            (span, start): total
            for span in SPANS
            for _, start, total in self._db.execute(
                f"{_SUMS} where span = ? and start > ? group by start",
                (span, 0 if is_whole else now_ms() - _RECENT_MS - span),
            )
        }
        columns = TABLES["queue_series"].shipped()
        sql = f"select {', '.join(columns)} from queue_series where span = ? and start = ?"
        rows: list[tuple[object, ...]] = []
        for period, total in sums.items():
            if total != self._sent.get(period):
                rows += self._db.execute(sql, period)
            if len(rows) >= _ROWS_PER_INSERT:
                insert_versions(self._store, claim, "queue_series", columns, rows)
                rows = []
        insert_versions(self._store, claim, "queue_series", columns, rows)
        self._sent = sums if is_whole else self._sent | sums
        if is_whole:
            self._next_whole_look = time.monotonic() + _SECONDS_BETWEEN_WHOLE_LOOKS
