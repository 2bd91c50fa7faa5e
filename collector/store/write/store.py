"""Committing a batch: its jobs, attempts, gaps and cursors together, or not at all."""

import sqlite3
from collections import Counter
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from collector.model.queues import MAX_QUEUES
from collector.model.record import Batch, Cursor, JobFields, Record
from collector.store import gaps, meta
from collector.store.bulk_sql import insert_rows
from collector.store.database import tables, transaction
from collector.store.write import attempts, job_changes, queue_series, rows, unfinished

_NO_LIMIT = unfinished.Usage(float("inf"), float("inf"))


class Committed(NamedTuple):
    new: int  # Finishes that now have a row.
    known: int
    expired: int
    without_payload: Counter[str]  # Of the new ones, by queue.
    checkpoint: int | None = None


def commit(
    db: sqlite3.Connection,
    batch: Batch,
    limit: unfinished.Usage = _NO_LIMIT,
    on_added: Callable[[list[Record]], None] = lambda _: None,
) -> Committed:
    """The one way into the history, for the live reader, repair, backfill and import."""
    new = known = expired = 0
    without_payload: Counter[str] = Counter()
    with transaction(db):
        if batch.first_start is not None:
            meta.set_once(db, meta.FIRST_START, batch.first_start)
        if batch.checkpoint:
            meta.put(db, meta.CHECKPOINT, batch.checkpoint)
        for gap in batch.gaps:
            gaps.note(db, gap)
        # Not sqlite-utils, which would make a lost table anew and so hide the damage.
        insert_rows(db, "replace into streams", list(batch.cursors.values()))
        jobs = (job for job in (*batch.records, *batch.changes) if isinstance(job, JobFields))
        attempts.add(db, batch.attempts, jobs)
        changed = set(map(id, batch.changes))
        whole = [record for record in batch.records if id(record) not in changed]
        slices = job_changes.apply(db, batch.changes, limit) if changed else iter(())
        # In as few groups as memory allows, since each is a segment of the index.
        for records in chain([whole + next(slices, [])], slices):
            added = rows.add(db, records)
            new, known, expired = new + len(added.new), known + added.known, expired + added.expired
            without_payload.update(r.queue for r in added.new if r.payload == "missed")
            on_added(added.new)
        queue_series.add_arrivals(db, batch.added)
        if batch.repair:
            gaps.advance(db, batch.repair, new)
        unfinished.note_scans(db, batch.scans)
        unfinished.note_left_out(db, batch.left_out.items())
    return Committed(new, known, expired, without_payload, batch.checkpoint)


def saved_cursors(db: sqlite3.Connection) -> list[Cursor]:
    """Those of the queues that exist, and of as many of the last to vanish, which come first."""
    rows = tables(db).table("streams").rows_where
    gone = rows("vanished_at is not null", order_by="vanished_at desc", limit=MAX_QUEUES)
    return [Cursor(**row) for row in (*reversed(list(gone)), *rows("vanished_at is null"))]
