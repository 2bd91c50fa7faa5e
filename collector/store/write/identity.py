"""One row per finish, whichever sources report it and in whatever order.

Cursors keep a stream from repeating itself. A copy (from repair, backfill or import) has no
stream id, so it is the same finish as a row with its queue, id, state and `finishedOn`. Where
either lacks `finishedOn`, the nearest in time within a few minutes stands in, one to one.
"""

import sqlite3
from operator import attrgetter
from typing import TypeVar

from collector.core.clock import MINUTE
from collector.model.keys import SEQ_BITS, digest
from collector.model.record import Attempt, JobFields, Record
from collector.store import meta
from collector.store.bulk_sql import not_found, select_rows
from collector.store.database import as_json

NEAR_MS = 5 * MINUTE

T = TypeVar("T", bound=JobFields | Attempt)
_identity = attrgetter("queue", "id", "state", "finished_at", "finished_on", "stream_id")


def without_known(db: sqlite3.Connection, records: list[Record]) -> list[Record]:
    """Leave out finishes that have a row or were purged. The row is marked as matched."""
    overlap = meta.get(db, meta.COPIED_TO) + NEAR_MS
    suspects = [
        r
        for r in records
        if r.stream_id is None
        or r.finished_at <= overlap
        or (r.finished_on and r.finished_on <= overlap)
    ]
    if not suspects:
        return records
    unpurged = _without_purged(db, suspects)
    known = set(map(id, suspects)) - set(map(id, unpurged))
    taken = set()
    for _, place, seq, incomplete in sorted(_candidates(db, unpurged)):
        if id(record := unpurged[place]) not in known and seq not in taken:
            known.add(id(record))
            taken.add(seq)
            if incomplete:
                db.execute(
                    "update jobs set stream_id = coalesce(stream_id, ?),"
                    " finished_on = coalesce(finished_on, ?) where seq = ?",
                    (record.stream_id, record.finished_on, seq),
                )
    return [record for record in records if id(record) not in known]


def without_purged_jobs(db: sqlite3.Connection, items: list[T]) -> list[T]:
    """Leave out what belongs to a job that was purged while it was still unfinished."""
    if not items or not db.execute("select 1 from purged_unfinished").fetchone():
        return items
    # Without its hash, a job's time is that of its `added` event, so that need not be equal.
    purged = """cross join purged_unfinished on digest = value ->> 0
    where created_at = value ->> 1 or value ->> 1 between 1 and purged_at"""
    return not_found(db, items, lambda item: (digest(item.queue, item.id), item.created_at), purged)


def worth_reading(db: sqlite3.Connection, copies: list[Record]) -> list[Record]:
    """Without writing, leave out the copies that would surely be refused."""
    known = {place for distance, place, *_ in _candidates(db, copies) if distance < 0}
    return [record for place, record in enumerate(copies) if place not in known]


def _candidates(db: sqlite3.Connection, records: list[Record]) -> list[list[int]]:
    """Rows that each record may be, as (distance, record's place, seq, row lacks an identifier)."""
    return select_rows(
        db,
        "distance, place, seq, incomplete",
        f"""(
          with new as materialized (
            select key as place, value->>0 as queue, value->>1 as id, value->>2 as state,
              value->>3 as at, value->>4 as finished_on, value->>5 as stream_id
            from json_each(?1)
          ), pair as (
            select new.*, seq, -1 as distance from new cross join jobs
              on jobs.id = new.id and jobs.finished_on = new.finished_on
            union all
            select new.*, seq, abs(finished_at - at) from new cross join jobs
              on jobs.id = new.id and jobs.finished_on is null
              and seq between (at - ?2) << {SEQ_BITS} and (at + ?2) << {SEQ_BITS}
            union all
            select new.*, seq, abs(finished_at - at) from new cross join jobs
              on new.finished_on is null and jobs.id = new.id
              and jobs.finished_on between at - ?2 and at + ?2
          )
          select distance, place, seq,
            (jobs.stream_id is null and pair.stream_id is not null)
              or (jobs.finished_on is null and pair.finished_on is not null) as incomplete
          from pair cross join jobs using (seq)
          where jobs.queue = pair.queue and jobs.state = pair.state
            and (jobs.stream_id is null or pair.stream_id is null)
        )""",
        *(as_json(list(map(_identity, records))), NEAR_MS),
    )


def _without_purged(db: sqlite3.Connection, records: list[Record]) -> list[Record]:
    if not db.execute("select 1 from purged").fetchone():
        return records
    purged = f"""cross join purged on digest = value->>0 and state = value->>1 where coalesce(
      finished_on = value->>3, value->>4 is null and abs(finished_at - (value->>2)) <= {NEAR_MS}
    )"""
    return not_found(db, records, lambda r: (digest(r.queue, r.id), *_identity(r)[2:]), purged)
