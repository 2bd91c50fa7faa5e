"""Resolving a failure once the job that `hoofprint replay` added for it completes."""

import sqlite3

from collector.core.clock import MINUTE, SECOND
from collector.model import replay
from collector.model.keys import digest, first_seq
from collector.model.record import COMPLETED, FAILED, Record
from collector.store.actions import where
from collector.store.database import tables


def resolve(db: sqlite3.Connection, records: list[Record]) -> None:
    times = [record.created_at for record in records]
    sql = "select 1 from actions where kind = ? and at between ? and ?"
    if db.execute(sql, (replay.REPLAY, min(times) - MINUTE, max(times) + SECOND)).fetchone():
        for job in records:
            if job.state == COMPLETED:
                _resolve_original(db, job.queue, job.id, job.created_at, job.finished_at)


def _resolve_original(
    db: sqlite3.Connection, queue: str, id: str, created_at: int, at: int
) -> None:
    for action in where(db, "subject = ?", digest(queue, id)):
        if not replay.has_added(action, created_at):
            continue
        failed_at = action.details["failed_at"]
        rows = "seq between ? and ? and queue = ? and state = ? and resolved_at is null"
        values = first_seq(failed_at), first_seq(failed_at + 1) - 1, queue, FAILED
        for failure in list(tables(db).table("jobs").rows_where(rows, values)):
            if replay.is_original(action, failure, id):
                job = queue, failure["id"], failure["created_at"]
                db.execute(
                    "update jobs set resolved_at = ? where queue = ? and id = ? and created_at = ?"
                    " and state = ? and resolved_at is null",
                    (at, *job, FAILED),
                )
                _resolve_original(db, *job, at)  # That job may itself have been a replay.
