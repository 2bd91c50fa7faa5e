"""Sending the small tables: error groups, schedulers, incidents, gaps and the followed queues.

They are bounded, so each is read whole and compared with what was last sent.
"""

import sqlite3

import orjson

from collector.fleet.connection import ClickHouse
from collector.fleet.schema import TABLES
from collector.fleet.shipping.claim import Claim

_QUEUES = """(
  select queue, min(recorded_since) as recorded_since, scanned_at, problem as unfinished_problem
  from streams left join unfinished_coverage using (queue) group by queue
)"""
_SAME = ("error_groups", "error_queues", "earlier_groups", "schedulers", "incidents", "gaps")
# Where the file has the rows of each table. Its columns have the same names as in ClickHouse.
_SOURCES = {name: name for name in _SAME} | {"queues": _QUEUES}


class SummarySender:
    def __init__(self, store: ClickHouse, db: sqlite3.Connection, claim: int) -> None:
        self._store = store
        self._db = db
        self.claim = claim
        self._sent: dict[str, set[int]] = {}
        sql = "select queue, scheduler_id from present_schedulers where claim = {claim:UInt64}"
        self._schedulers = {tuple(row) for row in store.tuples(sql, claim=claim)}

    def send(self, claim: Claim) -> None:
        for table, source in _SOURCES.items():
            columns = TABLES[table].shipped()
            cursor = self._db.execute(f"select {', '.join(columns)} from {source}")
            rows = {hash(row): row for row in cursor}
            sent = self._sent.get(table, ())
            changed = [row for key, row in rows.items() if key not in sent]
            insert_versions(self._store, claim, table, columns, changed)
            self._sent[table] = set(rows)
            # What the other tables lose to retention is history, and stays in ClickHouse.
            if table == "schedulers":
                present = {row[:2] for row in rows.values()}
                marks = [(*key, 1) for key in self._schedulers - present]
                insert_versions(self._store, claim, table, [*columns[:2], "deleted"], marks)
                self._schedulers = present


def insert_versions(
    store: ClickHouse, claim: Claim, table: str, columns: list[str], rows: list[tuple[object, ...]]
) -> None:
    if rows:
        source = (claim.instance, claim.file, claim.claim, claim.next_version())
        lines = b"\n".join(orjson.dumps(source + row) for row in rows)
        store.insert(table, ["instance", "file", "claim", "version", *columns], lines)
