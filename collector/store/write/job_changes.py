"""Applying what happened to unfinished jobs, in order, to their stored rows.

The reader forgets jobs when its memory is full, so a change may hold only the latest part of a
job's life. The rest comes from the job's row, once it is sure to be the same job.
"""

import functools
import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeVar

import orjson

from collector.model import packing
from collector.model.record import (
    FAILED,
    MAX_RUNS,
    OPEN_STATUSES,
    Change,
    Gone,
    JobFields,
    Record,
    Unfinished,
)
from collector.store.bulk_sql import select_rows
from collector.store.database import as_json
from collector.store.write import identity, job_errors, unfinished
from collector.store.write.unfinished import IS_OPEN, Usage

MAX_DROPPED_IDS = 100
WITHHELD_ERROR = "[withheld: it may quote a secret of the payload, which Redis no longer has]"
# Jobs that only wait may fill this share of the limit. The rest is kept for those that run.
WAITING_SHARE = 0.9
_SLICE_BYTES = 2 * 2**20

_FROM_THE_HASH = (
    *("name", "created_at", "payload", "data", "opts", "stacktrace", "trace_id", "scheduler_id"),
    *("execution_depth", "parent_queue", "parent_id", "root_queue", "root_id", "has_secrets"),
    "otel_trace_id",
)

J = TypeVar("J", bound=JobFields)
Key = tuple[str, ...]  # A queue and an id; or for deduplicated jobs a queue, kept id and key.


def apply(db: sqlite3.Connection, changes: list[Change], limit: Usage) -> Iterator[list[Record]]:
    """Yields the finishes among the changes, completed from their rows, a few MB at a time."""
    found = _find(db, changes)
    start = size = 0
    seqs: dict[Key, int] = {}
    # Only if a job comes twice can one slice change which row a later one needs.
    has_repeats = len(set(map(_key, changes))) < len(changes)
    for end, change in enumerate(changes, 1):
        if row := found.get(key := _key(change)):
            seqs[key] = row[0]
            size += row[1]
        if type(change) is Unfinished:
            size += change.size
        if size > _SLICE_BYTES or end == len(changes):
            part = changes[start:end]
            if start and has_repeats:
                seqs = {key: seq for key, (seq, _) in _find(db, part).items()}
            yield _Slice(db, part, seqs, limit).apply()
            start, size, seqs = end, 0, {}


def _key(change: Change) -> Key:
    if type(change) is Unfinished and change.dropped_ids:
        return change.queue, change.kept_id, change.deduplication_id
    return change.queue, change.id


def _find(db: sqlite3.Connection, changes: list[Change]) -> dict[Key, tuple[int, int]]:
    """The key and size of the row that each change applies to."""
    keys = list(set(map(_key, changes)))
    found = select_rows(
        db,
        "place, seq, bytes",
        f"""(
          select key as place, seq, bytes from json_each(?1)
          cross join unfinished indexed by unfinished_by_id
            on value ->> 2 is null and unfinished.id = value ->> 1 and queue = value ->> 0
          where {IS_OPEN}
          union all
          select key, seq, bytes from json_each(?1)
          cross join unfinished indexed by unfinished_by_kept_id
            on deduplication_id = value ->> 2 and kept_id = value ->> 1 and queue = value ->> 0
          where kept_id != ''
        )""",
        as_json(keys),
    )
    return {keys[place]: (seq, size) for place, seq, size in found}


class _Slice:
    """Works on copies, so that a transaction that fails can be tried again."""

    def __init__(
        self, db: sqlite3.Connection, changes: list[Change], seqs: dict[Key, int], limit: Usage
    ) -> None:
        self._db = db
        self._changes = changes
        self._limit = limit
        self._seqs = seqs
        self._before = unfinished.load(db, as_json(list(self._seqs.values())))
        self._rows = dict(self._before)
        self._last_seq = unfinished.last_seq(db)
        self._usage = unfinished.usage(db)
        self._left_out: dict[str, int] = {}
        self._doubt = functools.cache(functools.partial(unfinished.doubt, db))

    def apply(self) -> list[Record]:
        finishes = []
        for change in self._changes:
            if isinstance(change, Record):
                finishes.append(self._finish(change))
            elif isinstance(change, Gone):
                self._gone(change)
            elif change.dropped_ids:
                self._deduplicate(change)
            else:
                self._save(change)
        self._write()
        return finishes

    def _finish(self, finish: Record) -> Record:
        if not (row := self._row_of(finish)):
            return finish
        del self._rows[self._seqs.pop(_key(finish))]
        joined, new_throws = _joined(row, finish)
        if finish.finished_on is None and finish.attempts:
            joined.attempts = max(finish.attempts, row.attempts + new_throws + 1)
        if row.attempts:
            joined.has_thrown = True
        if finish.state != FAILED and not finish.last_error:
            joined.last_error, joined.thrown_at = row.last_error, 0
        elif finish.has_secrets is None and row.has_secrets:
            joined.last_error = WITHHELD_ERROR
        return joined

    def _save(self, job: Unfinished) -> None:
        if not (row := self._row_of(job)):
            self._insert(packing.copy(job))
            return
        joined, new_throws = _joined(row, job)
        joined.last_error = job.last_error or row.last_error
        joined.has_custom_id = job.has_custom_id if job.opts else row.has_custom_id
        joined.max_attempts = job.max_attempts or row.max_attempts
        if job.starts is None:
            joined.attempts = max(job.attempts, row.attempts + new_throws)
        # A later throw may have the same message and come from another place.
        is_same_throw = (joined.last_error, joined.attempts) == (row.last_error, row.attempts)
        joined.error_group = row.error_group if is_same_throw else ""
        has_run = job.runs != "[]"
        if row.status == "retrying" and job.status in ("waiting", "delayed") and not has_run:
            joined.status = "retrying"
        if job.seen_at < row.seen_at and job.status in OPEN_STATUSES:
            joined.status, joined.due_at = row.status, row.due_at
            joined.seen_at, joined.seen_event = row.seen_at, row.seen_event
        if joined.status == row.status and joined.runs == row.runs:
            joined.status_since = row.status_since
        self._rows[self._seqs[_key(job)]] = joined
        if job.status not in OPEN_STATUSES:
            del self._seqs[_key(job)]

    def _gone(self, gone: Gone) -> None:
        seq = self._seqs.get(_key(gone))
        if seq and self._rows[seq].seen_at < gone.seen_at:
            if gone.has_vanished:
                self._vanish(_key(gone), gone.seen_at)
            else:
                del self._rows[self._seqs.pop(_key(gone))]

    def _deduplicate(self, job: Unfinished) -> None:
        if not (seq := self._seqs.get(_key(job))):
            self._insert(packing.copy(job))
            return
        row = self._rows[seq]
        ids = dict.fromkeys(orjson.loads(row.dropped_ids or "[]") + orjson.loads(job.dropped_ids))
        self._rows[seq] = replace(
            row,
            count=row.count + job.count,
            dropped_ids=as_json(list(ids)[-MAX_DROPPED_IDS:]),
            status_since=job.status_since,
            seen_at=job.seen_at,
        )

    def _row_of(self, job: Record | Unfinished) -> Unfinished | None:
        """The job's open row. The row of an earlier job with this id is marked as vanished."""
        if not (seq := self._seqs.get(_key(job))):
            return None
        row = self._rows[seq]
        if job.added_event and row.added_event:
            is_same = job.added_event == row.added_event
        elif job.opts and row.opts:  # Both were read from a hash, which holds the time of adding.
            is_same = job.created_at == row.created_at
        else:
            is_doubtful = self._doubt(job.queue).covers(row.has_custom_id, row.seen_at)
            is_same = not is_doubtful and not job.added_event
        if is_same:
            return row
        if row.opts or row.added_event:
            self._vanish(_key(job), max(job.created_at, row.seen_at))
        else:  # Too little is known of the earlier job to keep it as vanished.
            del self._rows[self._seqs.pop(_key(job))]
        return None

    def _vanish(self, key: Key, time_ms: int) -> None:
        seq = self._seqs.pop(key)
        changes: dict[str, Any] = {"status_since": time_ms, "seen_at": time_ms, "due_at": None}
        self._rows[seq] = replace(self._rows[seq], status="vanished", **changes)

    def _insert(self, job: Unfinished) -> None:
        if is_open := job.status in OPEN_STATUSES:
            allowed = 1 if job.status in ("active", "retrying") else WAITING_SHARE
            if self._usage.share_of(self._limit) >= allowed:
                self._left_out[job.queue] = max(job.seen_at, self._left_out.get(job.queue, 0))
                return
            jobs, size = self._usage
            self._usage = Usage(jobs + 1, size + unfinished.stored_bytes(job))
        self._last_seq += 1
        self._rows[self._last_seq] = job
        if is_open or job.dropped_ids:
            self._seqs[_key(job)] = self._last_seq

    def _write(self) -> None:
        db = self._db
        new = {seq: job for seq, job in self._rows.items() if seq not in self._before}
        unknown = _without_ended(db, list(new.values()))
        allowed = set(map(id, identity.without_purged_jobs(db, unknown)))
        rows = {seq: job for seq, job in self._rows.items() if seq not in new or id(job) in allowed}
        ungrouped = [job for job in rows.values() if job.last_error and not job.error_group]
        for job, group in zip(ungrouped, job_errors.of_unfinished(db, ungrouped), strict=True):
            job.error_group = group
        unfinished.write(db, self._before, rows)
        unfinished.note_left_out(db, self._left_out.items())


def _without_ended(db: sqlite3.Connection, new: list[Unfinished]) -> list[Unfinished]:
    """Leave out jobs that are stored as vanished. A restart reads their last events again."""
    if not new or not unfinished.usage(db, unfinished.IS_ENDED).jobs:
        return new
    stale = select_rows(
        db,
        "key",
        """json_each(?) cross join unfinished indexed by unfinished_by_id
          on unfinished.id = value ->> 0 and queue = value ->> 1
        where status = 'vanished' and coalesce(added_event = value ->> 2, seen_at > value ->> 3)""",
        as_json([(job.id, job.queue, job.added_event, job.seen_at) for job in new]),
    )
    places = {place for (place,) in stale}
    return [job for place, job in enumerate(new) if place not in places]


def _joined(row: Unfinished, later: J) -> tuple[J, int]:
    """`later` with what only the row knows, and how many of its throws the row has not counted."""
    joined = packing.copy(later)
    for name in () if later.opts or not row.opts else _FROM_THE_HASH:
        setattr(joined, name, getattr(row, name))
    for name in ("name", "created_at", "worker", "logs", "progress", "added_event"):
        setattr(joined, name, getattr(joined, name) or getattr(row, name))
    joined.stalls = max(later.stalls, row.stalls)
    if row.execution_depth > joined.execution_depth:  # The ancestors have been removed since.
        joined.execution_depth, joined.trace_id = row.execution_depth, row.trace_id
        joined.root_queue, joined.root_id = row.root_queue, row.root_id
    runs = orjson.loads(later.runs)
    new_throws = sum(run[3] == "retried" and run[2] > row.seen_at for run in runs)
    if row.runs != "[]":
        # A run that the row has without an end was cut off by a gap, or is in `runs` too.
        first_start = runs[0][1] if runs else float("inf")
        earlier = [run for run in orjson.loads(row.runs) if run[2] and run[1] < first_start]
        joined.runs = as_json((earlier + runs)[-MAX_RUNS:])
    return joined, new_throws
