"""Sending the small tables: error groups, schedulers, incidents, gaps and the followed queues.

They are bounded, so each is read whole and compared with what was last sent.
"""

import sqlite3

import orjson

from collector.fleet.connection import ClickHouse
from collector.fleet.shipping.claim import Claim

_SELECTS = {
    "error_groups": "select id, first_seen, last_seen, pattern, sample from error_groups",
    "error_queues": "select error_group, queue, first_seen, last_seen, sample from error_queues",
    "earlier_groups": "select earlier, error_group from earlier_groups",
    "schedulers": """
        select queue, scheduler_id, name, pattern, every_ms, tz, status, problem, next_run_at,
          next_job_id, last_run_at, last_state, recent_runs, first_seen, removed_at
        from schedulers""",
    "incidents": """
        select id, kind, queue, subject, summary, url, opened_at, closed_at, started_at, seen_at,
          jobs, error_group
        from incidents""",
    "gaps": """
        select id, queue, from_ms, to_ms, reason, status, events_lost, jobs_recovered, jobs_missing
        from gaps""",
    "queues": """
        select queue, min(recorded_since) as recorded_since, scanned_at,
          problem as unfinished_problem
        from streams left join unfinished_coverage using (queue) group by queue""",
}


class SummarySender:
    def __init__(self, store: ClickHouse, db: sqlite3.Connection, claim: int) -> None:
        self._store = store
        self._db = db
        self.claim = claim
        self._sent: dict[str, set[int]] = {}
        sql = "select queue, scheduler_id from present_schedulers where claim = {claim:UInt64}"
        self._schedulers = {tuple(row) for row in store.tuples(sql, claim=claim)}

    def send(self, claim: Claim) -> None:
        for table, select in _SELECTS.items():
            cursor = self._db.execute(select)
            rows = {hash(row): row for row in cursor}
            sent = self._sent.get(table, ())
            columns = [column for column, *_ in cursor.description]
            changed = [row for key, row in rows.items() if key not in sent]
            self._insert(claim, table, columns, changed)
            self._sent[table] = set(rows)
            # What the other tables lose to retention is history, and stays in ClickHouse.
            if table == "schedulers":
                present = {row[:2] for row in rows.values()}
                marks = [(*key, 1) for key in self._schedulers - present]
                self._insert(claim, table, [*columns[:2], "deleted"], marks)
                self._schedulers = present

    def _insert(
        self, claim: Claim, table: str, columns: list[str], rows: list[tuple[object, ...]]
    ) -> None:
        if rows:
            source = (claim.instance, claim.file, claim.claim, claim.next_version())
            lines = b"\n".join(orjson.dumps(source + row) for row in rows)
            self._store.insert(table, ["instance", "file", "claim", "version", *columns], lines)
