"""Seeding incidents and schedulers as the collector stores them."""

from contextlib import closing

from collector.core.clock import HOUR, now_ms
from collector.store import meta
from collector.store.database import as_json, open_for_writing, tables, transaction


def incident(kind, started_at, queue="emails", closed_at=None, **fields):
    """A row of `incidents`, opened a minute after the trouble began."""
    row = {"kind": kind, "queue": queue, "subject": "", "wording": f"a {kind}"}
    row |= {"selection": "{}", "opened_at": started_at + 60_000, "jobs": 3}
    row |= {"started_at": started_at, "seen_at": closed_at or now_ms(), "closed_at": closed_at}
    return row | {"last_at": row["seen_at"]} | fields


def scheduler(id, runs=(), **fields):
    """A row of `schedulers`. `runs` are its recent finishes, newest first."""
    row = {"queue": "emails", "scheduler_id": id, "name": "send", "pattern": "0 3 1 * *"}
    row |= {"status": "ok", "next_run_at": now_ms() + HOUR, "first_seen": now_ms() - HOUR}
    if runs:
        row |= {"last_run_at": runs[0]["finished_at"], "last_state": runs[0]["state"]}
    return row | {"recent_runs": as_json(runs)} | fields


def seed_watched(path, incidents=(), schedulers=(), **meta_values):
    with closing(open_for_writing(path)) as db, transaction(db):
        for table, rows in (("incidents", incidents), ("schedulers", schedulers)):
            for row in rows:
                tables(db).table(table).insert(row)
        for key, value in meta_values.items():
            meta.put(db, key, value)
