"""The rows of unfinished jobs, with their index and totals in step.

Each function that writes runs inside the caller's transaction.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from collector.core.settings import Settings
from collector.model.record import ENDED_STATUSES, OPEN_STATUSES, Scan, Unfinished
from collector.query.text import needs_folding
from collector.store import indexes
from collector.store.bulk_sql import insert_rows, select_rows
from collector.store.database import as_json, tables
from collector.store.indexes import GIVEN
from collector.store.write.more_words import more_words

IS_OPEN = f"status in {OPEN_STATUSES}"
IS_ENDED = f"status in {ENDED_STATUSES}"
# Of STORE_MAX_BYTES. The rest is left to the finishes and attempts.
_OPEN_SHARE = 0.5
_ENDED_SHARE = 0.1

_FIELDS = (
    *("id", "queue", "name", "status", "status_since", "created_at", "due_at", "attempts"),
    *("max_attempts", "stalls", "error_group", "payload", "trace_id", "execution_depth"),
    *("parent_queue", "parent_id", "root_queue", "root_id", "worker", "scheduler_id"),
    *("deduplication_id", "kept_id", "count", "added_event", "seen_event", "seen_at", "starts"),
    *("has_custom_id", "has_secrets", "last_error", "runs", "otel_trace_id"),
)
_DETAIL_FIELDS = ("data", "opts", "stacktrace", "logs", "progress", "dropped_ids")
_values = attrgetter(*_FIELDS)
_detail_values = attrgetter(*_DETAIL_FIELDS)
_indexed_values = attrgetter(
    *("name", "data", "trace_id", "last_error", "error_group", "otel_trace_id"),
    *("deduplication_id", "dropped_ids"),
)


class Usage(NamedTuple):
    jobs: float
    bytes: float

    def share_of(self, limit: "Usage") -> float:
        return max(self.jobs / limit.jobs, self.bytes / limit.bytes)


def limit(settings: Settings, statuses: str = IS_OPEN) -> Usage:
    share = _OPEN_SHARE if statuses == IS_OPEN else _ENDED_SHARE
    return Usage(settings.store_max_unfinished, settings.store_max_bytes * share or float("inf"))


def usage(db: sqlite3.Connection, statuses: str = IS_OPEN) -> Usage:
    sql = f"select total(jobs), total(bytes) from unfinished_totals where {statuses}"
    return Usage(*db.execute(sql).fetchone())


def stored_bytes(job: Unfinished) -> int:
    """An estimate. The payload counts twice, because its words are in the index too."""
    return 400 + len(job.data) + sum(map(len, (job.runs, *_detail_values(job))))


def open_jobs(db: sqlite3.Connection, most: int) -> list[Unfinished]:
    """Open jobs without their payloads: those that have run, and then the next to run."""
    choice = f"select seq from unfinished where {IS_OPEN} order by runs = '[]', seq limit ?"
    rows = db.execute(
        f"select {', '.join(_FIELDS)} from unfinished where seq in ({choice})", (most,)
    )
    return [Unfinished(**dict(zip(_FIELDS, values, strict=True))) for values in rows]


def load(db: sqlite3.Connection, seqs: str) -> dict[int, Unfinished]:
    """The rows with these keys, given as a JSON array, with their payloads."""
    names = (*_FIELDS, *_DETAIL_FIELDS)
    source = f"unfinished join unfinished_details using (seq) where {GIVEN}"
    rows = db.execute(f"select seq, {', '.join(names)} from {source}", (seqs,))
    return {seq: Unfinished(**dict(zip(names, values, strict=True))) for seq, *values in rows}


def last_seq(db: sqlite3.Connection) -> int:
    sql = "select coalesce(max(seq), 0) from sqlite_sequence where name = 'unfinished'"
    return int(db.execute(sql).fetchone()[0])


def write(
    db: sqlite3.Connection, before: dict[int, Unfinished], after: dict[int, Unfinished]
) -> None:
    """Turn the loaded rows `before` into `after`. The index changes only where the words do."""
    delete(db, [seq for seq in before if seq not in after])
    after = {seq: job for seq, job in after.items() if job is not before.get(seq)}
    more = {seq: more_words(job) for seq, job in after.items()}
    reworded = {
        seq
        for seq, job in after.items()
        if seq not in before
        or _indexed_values(job) != _indexed_values(before[seq])
        or more[seq] != more_words(before[seq])
    }
    indexes.UNFINISHED.remove(db, [seq for seq in reworded if seq in before])
    _count(db, [seq for seq in after if seq in before], -1)
    insert_rows(
        db,
        f"replace into unfinished (seq, bytes, {', '.join(_FIELDS)})",
        [(seq, stored_bytes(job), *_values(job)) for seq, job in after.items()],
    )
    insert_rows(
        db,
        "replace into unfinished_details"
        f" (seq, needs_folding, more_words, {', '.join(_DETAIL_FIELDS)})",
        [
            (seq, needs_folding(job, job.deduplication_id, job.dropped_ids), more[seq], *values)
            for seq, job in after.items()
            if (values := _detail_values(job))
            and (seq in reworded or values != _detail_values(before[seq]))
        ],
    )
    _count(db, list(after), 1)
    indexes.UNFINISHED.add(db, sorted(reworded))


def delete(db: sqlite3.Connection, seqs: list[int]) -> None:
    if seqs:
        indexes.UNFINISHED.remove(db, seqs)
        _count(db, seqs, -1)
        db.execute(f"delete from unfinished_details where {GIVEN}", (as_json(seqs),))
        db.execute(f"delete from unfinished where {GIVEN}", (as_json(seqs),))


def _count(db: sqlite3.Connection, seqs: list[int], sign: int) -> None:
    if seqs:
        db.execute(
            f"""insert into unfinished_totals
            select queue, status, ? * count(*), ? * sum(bytes) from unfinished
            where {GIVEN} group by queue, status
            on conflict do update set jobs = jobs + excluded.jobs, bytes = bytes + excluded.bytes
            """,
            (sign, sign, as_json(seqs)),
        )


def open_counts(db: sqlite3.Connection) -> dict[str, Counter[str]]:
    """For each queue that has open jobs, their number by status."""
    counts: dict[str, Counter[str]] = {}
    source = f"unfinished_totals where {IS_OPEN} and jobs"
    for queue, status, jobs in select_rows(db, "queue, status, jobs", source):
        counts.setdefault(queue, Counter())[status] = jobs
    return counts


def note_scans(db: sqlite3.Connection, scans: dict[str, Scan]) -> None:
    rows = [
        {"queue": queue, "scanned_at": scan.started_at, "was_refused": scan.was_refused}
        for queue, scan in scans.items()
    ]
    if rows:
        tables(db).table("unfinished_scans").upsert_all(rows, pk="queue")
    note_left_out(db, ((q, scan.started_at) for q, scan in scans.items() if not scan.is_whole))


def note_left_out(db: sqlite3.Connection, times: Iterable[tuple[str, int]]) -> None:
    insert_rows(
        db,
        "insert into unfinished_scans (queue, left_out_at)",
        list(times),
        "on conflict do update"
        " set left_out_at = max(coalesce(left_out_at, 0), excluded.left_out_at)",
    )


class IdReuse(NamedTuple):
    """Until when a queue's ids may have passed to other jobs without our seeing it."""

    custom_ids: int
    own_ids: int  # BullMQ's own ids start over only when a queue is obliterated.

    def covers(self, has_custom_id: bool, seen_at: int) -> bool:
        return seen_at < (self.custom_ids if has_custom_id else self.own_ids)


def ids_may_be_reused_until(db: sqlite3.Connection, queue: str) -> IdReuse:
    sql = """
    select coalesce(max(to_ms), 0), coalesce(max(to_ms) filter (where reason = 'reset'), 0)
    from gaps where queue = ? and reason != 'unshipped'
    """
    return IdReuse(*db.execute(sql, (queue,)).fetchone())
