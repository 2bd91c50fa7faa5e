"""Applying what happened to unfinished jobs, in order, to their stored rows.

tracking/merge.py says what a row becomes. This module finds the rows and writes them.
"""

import functools
import sqlite3
from collections.abc import Iterator
from operator import attrgetter

from msgspec.structs import replace

from collector.model.record import OPEN_STATUSES, Attempt, Change, Gone, Record, Unfinished
from collector.store.bulk_sql import not_found, select_rows
from collector.store.database import as_json
from collector.store.write import attempts, identity, job_errors, unfinished
from collector.store.write.unfinished import IS_OPEN, Usage
from collector.tracking import merge

# Jobs that only wait may fill this share of the limit. The rest is kept for those that run.
WAITING_SHARE = 0.9
_SLICE_BYTES = 2 * 2**20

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
        self._attempts: list[Attempt] = []
        self._new_by_kept_id: dict[Key, set[int]] = {}
        self._reuse = functools.cache(functools.partial(unfinished.ids_may_be_reused_until, db))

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
        if row := self._row_of(finish):
            del self._rows[self._seqs.pop(_key(finish))]
        whole, late = merge.finished(row, finish, bool(row and self._is_before_gap(row)))
        self._attempts += late
        if finish.successor_id:
            self._undo_drop(finish)
        return whole

    def _save(self, job: Unfinished) -> None:
        if not (row := self._row_of(job)):
            self._insert(replace(job))
            return
        self._rows[self._seqs[_key(job)]] = merge.continued(row, job, self._is_before_gap(row))
        if job.status not in OPEN_STATUSES:
            del self._seqs[_key(job)]

    def _is_before_gap(self, row: Unfinished) -> bool:
        return row.seen_at < self._reuse(row.queue).custom_ids

    def _gone(self, gone: Gone) -> None:
        seq = self._seqs.get(_key(gone))
        if seq and self._rows[seq].seen_at < gone.seen_at:
            if gone.has_vanished:
                self._vanish(_key(gone), gone.seen_at)
            else:
                del self._rows[self._seqs.pop(_key(gone))]

    def _deduplicate(self, job: Unfinished) -> None:
        if seq := self._seqs.get(_key(job)):
            self._rows[seq] = merge.with_duplicate(self._rows[seq], job)
        else:
            self._insert(replace(job))

    def _undo_drop(self, kept: Record) -> None:
        sql = "select seq from unfinished where queue = ? and kept_id = ? and kept_id != ''"
        seqs = {seq for (seq,) in self._db.execute(sql, (kept.queue, kept.id))}
        if others := list(seqs - self._before.keys()):
            loaded = unfinished.load(self._db, as_json(others))
            self._before |= loaded
            self._rows |= loaded
        seqs |= self._new_by_kept_id.get((kept.queue, kept.id), set())
        for seq in seqs & self._rows.keys():
            if fewer := merge.without_duplicate(self._rows[seq], kept.successor_id):
                self._rows[seq] = fewer
            else:
                self._seqs.pop(_key(self._rows.pop(seq)), None)

    def _row_of(self, job: Record | Unfinished) -> Unfinished | None:
        """The job's open row. The row of an earlier job with this id is marked as vanished."""
        if not (seq := self._seqs.get(_key(job))):
            return None
        row = self._rows[seq]
        may_be_reused = self._reuse(job.queue).covers(row.has_custom_id, row.seen_at)
        if merge.is_same_job(row, job, may_be_reused):
            return row
        if row.opts or row.added_event:
            self._vanish(_key(job), max(job.created_at, row.seen_at))
        else:  # Too little is known of the earlier job to keep it as vanished.
            del self._rows[self._seqs.pop(_key(job))]
        return None

    def _vanish(self, key: Key, time_ms: int) -> None:
        seq = self._seqs.pop(key)
        self._rows[seq] = replace(
            self._rows[seq], status="vanished", status_since=time_ms, seen_at=time_ms, due_at=None
        )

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
        if job.kept_id:
            self._new_by_kept_id.setdefault((job.queue, job.kept_id), set()).add(self._last_seq)

    def _write(self) -> None:
        db = self._db
        attempts.add(db, self._attempts)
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
    vanished = """cross join unfinished indexed by unfinished_by_id
      on unfinished.id = value ->> 0 and queue = value ->> 1
    where status = 'vanished' and coalesce(added_event = value ->> 2, seen_at > value ->> 3)"""
    return not_found(db, new, attrgetter("id", "queue", "added_event", "seen_at"), vanished)
