"""Adding and deleting finishes, with the search index and the totals in step.

`add` and `delete` run inside the caller's transaction.
"""

import sqlite3
from collections.abc import Iterable
from itertools import compress
from operator import attrgetter, concat
from typing import NamedTuple

from collector.model.keys import SEQ_BITS
from collector.model.record import COMPLETED, STATES, Record
from collector.store import indexes, meta, swept
from collector.store.bulk_sql import insert_rows
from collector.store.database import as_json
from collector.store.indexes import GIVEN
from collector.store.write import (
    attempts,
    details,
    identity,
    job_errors,
    replays,
    time_keys,
    totals,
)

_JOB_FIELDS = (
    *("id", "queue", "name", "state", "finished_at", "created_at", "duration_ms", "wait_ms"),
    *("attempts", "stalls", "payload", "trace_id", "execution_depth", "parent_queue", "parent_id"),
    *("worker", "scheduler_id", "source", "root_queue", "root_id", "stream_id", "finished_on"),
    *("last_error", "otel_trace_id", "unknown_runs"),
)
# `or fail` spares SQLite a copy of each page to undo the statement with. The caller undoes it all.
_INSERT_JOBS = f"insert or fail into jobs (seq, errored, error_group, {', '.join(_JOB_FIELDS)})"
_job_values = attrgetter(*_JOB_FIELDS)


class Added(NamedTuple):
    """What became of the records."""

    new: list[Record]
    known: int
    expired: int


def add(db: sqlite3.Connection, records: list[Record]) -> Added:
    """Store the finishes that have no row yet, and cannot have had one that retention deleted."""
    copied_to = meta.get(db, meta.COPIED_TO) + identity.NEAR_MS
    queues = {record.queue for record in records}
    spans = {state: refused_spans(db, state, queues) for state in STATES}
    forgotten_to = meta.get(db, meta.PURGES_FORGOTTEN_TO, -identity.NEAR_MS) + identity.NEAR_MS
    current = [
        r
        for r in records
        # A stream never repeats itself, so its finish can be known only from a copy.
        if (r.stream_id is not None and r.finished_at > copied_to)
        or (r.finished_at > forgotten_to and r.finished_at not in spans[r.state].get(r.queue, ()))
    ]
    new = identity.without_purged_jobs(db, identity.without_known(db, current))
    new = sorted(new, key=attrgetter("finished_at"))
    if new:
        _insert(db, new)
    return Added(new, known=len(current) - len(new), expired=len(records) - len(current))


def refused_spans(db: sqlite3.Connection, state: str, queues: Iterable[str]) -> dict[str, range]:
    """By queue, the times at which a finish may be one that was deleted and is still counted."""
    spans = swept.spans(db, state, queues).items()
    return {queue: range(span.start - identity.NEAR_MS, span.stop) for queue, span in spans}


def _insert(db: sqlite3.Connection, records: list[Record]) -> None:
    seqs = time_keys.allocate(db, "jobs", [record.finished_at for record in records])
    for record, seq in zip(records, seqs, strict=True):
        record.finished_at = seq >> SEQ_BITS
    groups = job_errors.of_finishes(db, records)
    errored = [int(record.is_errored) for record in records]
    heads = zip(seqs, errored, groups, strict=True)
    insert_rows(db, _INSERT_JOBS, list(map(concat, heads, map(_job_values, records))))
    details.add(db, seqs, records)
    totals.count(db, zip(records, errored, groups, strict=True))
    attempts.add_final(db, records, groups)
    _resolve_failures(db, compress(records, errored))
    replays.resolve(db, records)
    if copies := [record.finished_at for record in records if record.stream_id is None]:
        meta.raise_to(db, meta.COPIED_TO, copies[-1])
    indexes.JOBS.add(db, seqs)


def _resolve_failures(db: sqlite3.Connection, errored: Iterable[Record]) -> None:
    """Mark the failures of jobs that a manual retry has now completed."""
    # A job that was followed from its `added` event has no earlier finish.
    retried = (r for r in errored if r.state == COMPLETED and r.added_event is None)
    insert_rows(
        db,
        "with retry (queue, id, created_at, at) as (",
        [(r.queue, r.id, r.created_at, r.finished_at) for r in retried],
        """) update jobs set resolved_at = at from retry
        where jobs.id = retry.id and jobs.queue = retry.queue and state = 'Failed'
          and resolved_at is null and finished_at <= at and iif(
            retry.created_at, jobs.created_at = retry.created_at,
            -- Without the retry's hash, the job is the one that last failed under this id.
            jobs.created_at = (
              select created_at from jobs as last where last.id = retry.id
                and last.queue = retry.queue and last.state = 'Failed' order by seq desc limit 1
            )
          )""",
    )


def delete(db: sqlite3.Connection, seqs: list[int]) -> None:
    given = (as_json(seqs),)
    totals.uncount(db, *given)
    indexes.JOBS.remove(db, seqs)
    details.delete(db, seqs)
    db.execute(f"delete from jobs where {GIVEN}", given)
