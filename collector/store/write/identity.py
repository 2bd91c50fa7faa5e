"""One row per finish, whichever sources report it and in whatever order.

Cursors keep a stream from repeating itself. A copy (from repair, backfill or import) has no
stream id, so it is the same finish as a row with its queue, id, state and `finishedOn`. Where
either lacks `finishedOn`, the nearest in time within a few minutes stands in, one to one.
"""

import sqlite3
from typing import TypeVar

from collector.core.clock import MINUTE
from collector.model.keys import SEQ_BITS, digest
from collector.model.record import Attempt, JobFields, Record
from collector.store import meta
from collector.store.bulk_sql import select_rows
from collector.store.database import as_json

NEAR_MS = 5 * MINUTE

T = TypeVar("T", bound=JobFields | Attempt)


def without_known(db: sqlite3.Connection, records: list[Record]) -> list[Record]:
    """Leave out finishes that have a row or were purged. The row is marked as matched."""
    overlap = meta.get(db, meta.COPIED_TO) + NEAR_MS
    suspects = {
        index: record
        for index, record in enumerate(records)
        if record.stream_id is None
        or min(record.finished_at, record.finished_on or 2**62) <= overlap
    }
    if not suspects:
        return records
    known = _purged(db, suspects)
    taken = set()
    for _, index, seq, incomplete in sorted(_candidates(db, suspects)):
        if index not in known and seq not in taken:
            known.add(index)
            taken.add(seq)
            if incomplete:
                db.execute(
                    "update jobs set stream_id = coalesce(stream_id, ?),"
                    " finished_on = coalesce(finished_on, ?) where seq = ?",
                    (records[index].stream_id, records[index].finished_on, seq),
                )
    return [record for index, record in enumerate(records) if index not in known]


def without_purged_jobs(db: sqlite3.Connection, items: list[T]) -> list[T]:
    """Leave out what belongs to a job that was purged while it was still unfinished."""
    if not items or not db.execute("select 1 from purged_unfinished").fetchone():
        return items
    purged = select_rows(
        db,
        "key",
        """json_each(?) cross join purged_unfinished on digest = value ->> 0
        -- Without its hash, a job's time is that of its `added` event, so that need not be equal.
        where created_at = value ->> 1 or value ->> 1 between 1 and purged_at""",
        as_json([(digest(item.queue, item.id), item.created_at) for item in items]),
    )
    left_out = {place for (place,) in purged}
    return [item for place, item in enumerate(items) if place not in left_out]


def worth_reading(db: sqlite3.Connection, copies: list[Record]) -> list[Record]:
    """Without writing, leave out the copies that would surely be refused."""
    numbered = dict(enumerate(copies))
    known = {index for distance, index, *_ in _candidates(db, numbered) if distance < 0}
    return [record for index, record in numbered.items() if index not in known]


def _candidates(db: sqlite3.Connection, records: dict[int, Record]) -> list[list[int]]:
    """Rows that each record may be, as (distance, record's index, seq, row lacks an identifier)."""
    wanted = [
        (index, r.queue, r.id, r.state, r.finished_at, r.finished_on, r.stream_id)
        for index, r in records.items()
    ]
    return select_rows(
        db,
        "distance, place, seq, incomplete",
        f"""(
          with new as materialized (
            select value->>0 as place, value->>1 as queue, value->>2 as id, value->>3 as state,
              value->>4 as at, value->>5 as finished_on, value->>6 as stream_id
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
        *(as_json(wanted), NEAR_MS),
    )


def _purged(db: sqlite3.Connection, records: dict[int, Record]) -> set[int]:
    if not db.execute("select 1 from purged").fetchone():
        return set()
    wanted = [
        (index, digest(r.queue, r.id), r.state, r.finished_at, r.finished_on, r.stream_id)
        for index, r in records.items()
    ]
    rows = select_rows(
        db,
        "value->>0",
        """json_each(?1) cross join purged on digest = value->>1 and state = value->>2
        where coalesce(
          finished_on = value->>4, value->>5 is null and abs(finished_at - (value->>3)) <= ?2
        )""",
        *(as_json(wanted), NEAR_MS),
    )
    return {index for (index,) in rows}
