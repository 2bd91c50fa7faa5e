"""Adding and deleting failed attempts, with their index and totals in step.

Each function runs inside the caller's transaction.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterable
from operator import attrgetter

from collector.core.clock import HOUR, MINUTE
from collector.model.keys import SEQ_BITS
from collector.model.record import Attempt, JobFields, Record
from collector.query.text import needs_folding
from collector.store import indexes, swept
from collector.store.bulk_sql import insert_rows, not_found
from collector.store.database import as_json
from collector.store.write import identity, job_errors, time_keys

_FIELDS = [name for name in Attempt.__struct_fields__ if name != "whole_stack"]
_INSERT = f"insert into attempts (seq, error_group, needs_folding, {', '.join(_FIELDS)})"
_values = attrgetter(*_FIELDS)
_identity = attrgetter("id", "queue", "event_id", "started_at", "attempt", "ended_at")


def add(db: sqlite3.Connection, attempts: list[Attempt], jobs: Iterable[JobFields] = ()) -> None:
    """Store the attempts that are not stored yet. A restart reports the latest ones again."""
    if not attempts:
        return
    stored = """where exists (
      select 1 from attempts where id = value ->> 0 and queue = value ->> 1
        and event_id = value ->> 2
    ) or value ->> 2 is null and exists (
      select 1 from attempts where id = value ->> 0 and queue = value ->> 1
        and started_at = value ->> 3 and (attempt = value ->> 4 or ended_at = value ->> 5)
    )"""
    unknown = {_identity(each): each for each in not_found(db, attempts, _identity, stored)}
    gone = swept.spans(db, swept.ATTEMPTS, {attempt.queue for attempt in attempts})
    new = [each for each in unknown.values() if each.ended_at not in gone.get(each.queue, ())]
    new = identity.without_purged_jobs(db, new)
    groups = job_errors.of_attempts(db, new, jobs)
    _insert(db, list(zip(new, groups, strict=True)))


def add_final(db: sqlite3.Connection, records: list[Record], groups: list[str]) -> None:
    """Store the last attempt of each new failure, whose error already has its group."""
    pairs = zip(records, groups, strict=True)
    _insert(db, [(_final(r), group) for r, group in pairs if r.final_stack is not None])


def _final(job: Record) -> Attempt:
    started_at = None if job.duration_ms is None else job.finished_at - job.duration_ms
    return Attempt(
        *(job.queue, job.id, job.name, job.created_at, job.trace_id, job.attempts, "failed"),
        *(started_at, job.finished_at, job.worker, job.last_error, job.final_stack or ""),
    )


def _insert(db: sqlite3.Connection, grouped: list[tuple[Attempt, str]]) -> None:
    if not grouped:
        return
    grouped = sorted(grouped, key=lambda pair: pair[0].ended_at)
    seqs = time_keys.allocate(db, "attempts", [attempt.ended_at for attempt, _ in grouped])
    rows = []
    totals: Counter[tuple[int, int, str, str]] = Counter()
    for seq, (attempt, group) in zip(seqs, grouped, strict=True):
        attempt.ended_at = ended_at = seq >> SEQ_BITS
        rows.append((seq, group, needs_folding(attempt), *_values(attempt)))
        for span in (MINUTE, HOUR):
            totals[span, ended_at // span * span, attempt.queue, group] += 1
    insert_rows(db, _INSERT, rows)
    indexes.ATTEMPTS.add(db, seqs)
    insert_rows(
        db,
        "insert into attempt_totals",
        [(*key, count) for key, count in totals.items()],
        "on conflict do update set attempts = attempts + excluded.attempts",
    )


def delete(db: sqlite3.Connection, seqs: list[int]) -> None:
    indexes.ATTEMPTS.remove(db, seqs)
    db.execute(f"delete from attempts where {indexes.GIVEN}", (as_json(seqs),))
