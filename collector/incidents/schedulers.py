"""The `schedulers` table: when each queue's schedulers are read, and what is made of them."""

import logging
import re
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from collector.core.clock import MINUTE, SECOND
from collector.core.errors import Refused
from collector.incidents.limits import Limits
from collector.incidents.rules.scheduler_failing import RECENT_RUNS
from collector.model.depths import Depths
from collector.model.queues import Queue
from collector.model.snapshot import JobSnapshot
from collector.redaction.privacy import label
from collector.sources.answers import MAX_SCHEDULERS, Scheduler
from collector.sources.source import Pause, Source
from collector.store.bulk_sql import insert_rows, select_rows
from collector.store.database import as_json, transaction
from collector.tracking.status import StreamStatus

log = logging.getLogger(__name__)

MAX_REMOVED = 10_000
_MS_PER_SCHEDULER = 50  # A queue with many is read less often, so its cost per second is bounded.
_MOST_PER_LOOK = 1000  # A look goes on to no further queue once it has read so many.
_MOST_QUEUES_PER_LOOK = 200
_CRON = re.compile(r"@\w+|[\d*?][^\s=]*(\s+[^\s=]+){4}(?P<sixth>\s+\S+)?")


class Row(NamedTuple):
    queue: str
    scheduler_id: str
    first_seen: int
    name: str = ""
    pattern: str | None = None
    every_ms: int | None = None
    tz: str | None = None
    status: str = "ok"
    problem: str = ""
    next_run_at: int | None = None
    next_job_id: str = ""
    last_run_at: int | None = None
    last_state: str | None = None
    recent_runs: str = "[]"
    removed_at: int | None = None


_COLUMNS = ", ".join(Row._fields)


@dataclass
class _Reading:
    """What the last read of a queue leaves for the next."""

    not_before: int = 0
    not_after: int = 0  # Even if the queue has not changed.
    activity: object = None
    # A worker adds the next job a moment after it starts one, so one miss proves nothing.
    missing_jobs: set[str] = field(default_factory=set)


class Schedulers:
    def __init__(
        self, db: sqlite3.Connection, source: Source, limits: Limits, pause: Pause
    ) -> None:
        self._db, self._source, self._names, self._limits = db, source, source.names, limits
        self._pause = pause
        self._readings: dict[Queue, _Reading] = {}

    def refresh(self, streams: Mapping[Queue, StreamStatus], now: int) -> None:
        """Read the queues that are due. One without events or due schedulers is read rarely."""
        # A queue that has vanished is read once more, which shows its schedulers as removed.
        source = "(select distinct queue from schedulers where status != 'removed')"
        stored = [self._names.from_label(q) for (q,) in select_rows(self._db, "queue", source)]
        for queue in stored:
            if not self._names.wants(queue):
                self._db.execute("delete from schedulers where queue = ?", (queue.label,))
        self._readings = {
            queue: self._readings.get(queue) or _Reading()
            for queue in filter(self._names.wants, (*streams, *stored))
        }
        schedulers = queues = 0
        for queue, reading in sorted(self._readings.items(), key=lambda item: item[1].not_before):
            stream = streams.get(queue)
            if stream and (stream.is_behind or not stream.poll):
                continue
            depths = stream.poll.depths if stream and stream.poll else None
            activity = stream and depths and (stream.last_id, depths.counts, depths.is_rate_limited)
            has_changed = activity != reading.activity
            if now < (reading.not_before if has_changed else reading.not_after):
                continue
            rows = self._read(queue, depths, reading, now)
            reading.activity = activity
            reading.not_before = now + max(
                self._limits.read_schedulers, _MS_PER_SCHEDULER * len(rows)
            )
            due_times = [row.next_run_at or 0 for row in rows if row.status == "ok"]
            # After a change it is read again, because the latest finish may not be stored yet.
            wanted_at = now if rows and (has_changed or reading.missing_jobs) else None
            wanted_at = wanted_at or min([now + self._limits.read_idle_schedulers, *due_times])
            reading.not_after = max(reading.not_before, wanted_at)
            schedulers, queues = schedulers + len(rows), queues + 1
            if schedulers >= _MOST_PER_LOOK or queues >= _MOST_QUEUES_PER_LOOK:
                return

    def _read(self, queue: Queue, depths: Depths | None, reading: _Reading, now: int) -> list[Row]:
        """Bring a queue's rows up to date, and return those of the schedulers that exist."""
        stored = select_rows(self._db, _COLUMNS, "schedulers where queue = ?", queue.label)
        before = {row.scheduler_id: row for row in map(Row._make, stored)}
        known = {id for id, row in before.items() if row.status != "removed"}
        try:
            found = {s.id: s for s in self._source.schedulers(queue, known, self._pause)}
        except Refused as error:
            log.warning("%s", error)
            return []
        if len(found) >= MAX_SCHEDULERS:
            log.warning("Only %d schedulers of %r are watched.", MAX_SCHEDULERS, queue.label)
        rows, missing = [], set()
        for id in sorted(found, key=lambda id: id not in known)[:MAX_SCHEDULERS]:
            old = before.get(id) or Row(queue.label, id, now)
            row = self._judge(found[id], old, depths, now)
            if row.problem == "job_missing" and old.problem != "job_missing":
                missing.add(row.next_job_id)
                if row.next_job_id not in reading.missing_jobs:
                    row = row._replace(status="ok", problem="")
            rows.append(row)
        reading.missing_jobs = missing
        removed = [
            self._with_runs(before[id])._replace(
                status="removed", problem="", next_run_at=None, next_job_id="", removed_at=now
            )
            for id in known - found.keys()
        ]
        if changed := [row for row in rows + removed if row != before.get(row.scheduler_id)]:
            with transaction(self._db):
                insert_rows(self._db, f"replace into schedulers ({_COLUMNS})", changed)
        return rows

    def _judge(self, scheduler: Scheduler, old: Row, depths: Depths | None, now: int) -> Row:
        row = self._with_runs(old._replace(next_job_id=label(scheduler.job_id)))._replace(
            name=label(scheduler.job and scheduler.job.name) or scheduler.name,
            pattern=scheduler.pattern,
            every_ms=scheduler.every_ms,
            tz=scheduler.tz,
            next_run_at=scheduler.due_ms,
            removed_at=None,
        )
        job, is_due = scheduler.job, scheduler.due_ms <= now
        may_be_ready = depths is None or depths.ready > 0
        if job:
            will_run = not job.processed_on and bool(scheduler.delayed_until or may_be_ready)
        else:  # Once such a job has left the delayed ones, its id may be unknown to us.
            will_run = scheduler.is_old and is_due and may_be_ready
        if not will_run:
            had_ended = old.status == "ended" and old.next_job_id == row.next_job_id
            if had_ended or self._was_last_run(scheduler, row, now):
                return row._replace(status="ended", problem="", next_run_at=None)
            return row._replace(status="overdue", problem="job_missing")
        if now - scheduler.due_ms < self._limits.scheduler_late:
            return row._replace(status="ok", problem="")
        is_held = depths and (depths.is_paused or depths.is_rate_limited)
        return row._replace(status="overdue", problem="paused" if is_held else "late")

    def _was_last_run(self, scheduler: Scheduler, row: Row, now: int) -> bool:
        """BullMQ leaves a scheduler in place after its last run, and merely adds no next job."""
        if scheduler.has_reached_limit or (scheduler.end_ms and scheduler.end_ms <= now):
            return True
        job = scheduler.job
        if not job:  # It may have removed itself, and left its options in the history.
            sql = "select opts from jobs join job_details using (seq) where id = ? and queue = ?"
            if not (finish := self._db.execute(sql, (row.next_job_id, row.queue)).fetchone()):
                return False
            job = JobSnapshot(opts=finish[0].encode(), processed_on=b"1")
        match job.option("repeat"):
            case {"limit": int(limit), "count": int(count)} if count >= limit:
                return True
        # A pattern's last time comes before the end date, and a custom strategy ends when it likes.
        may_end = scheduler.end_ms or not _follows_cron(scheduler)
        return bool(job.processed_on and scheduler.pattern and may_end)

    def _with_runs(self, row: Row) -> Row:
        """Add the stored finishes, whose ids differ from the next job's only in their time."""
        runs: list[dict[str, Any]] = orjson.loads(row.recent_runs)
        stem = row.next_job_id.rstrip("0123456789")
        oldest = runs[-1]["id"] if len(runs) == RECENT_RUNS else ""
        fields = ("id", "state", "finished_at", "duration_ms")
        finishes = select_rows(
            self._db,
            ", ".join(fields),
            """(
              select * from jobs indexed by jobs_by_id where id >= ? and id < ? and queue = ?
                and rtrim(id, '0123456789') = ? order by id desc limit ?
            )""",
            *(oldest if oldest.startswith(stem) else stem, f"{stem}:", row.queue, stem),
            RECENT_RUNS,
        )
        runs += (dict(zip(fields, finish, strict=True)) for finish in finishes)
        # Of a job that was retried by hand, the last finish counts.
        by_id = {run["id"]: run for run in sorted(runs, key=lambda run: run["finished_at"])}
        runs = sorted(by_id.values(), key=lambda run: -run["finished_at"])[:RECENT_RUNS]
        if not runs:
            return row
        last_run_at, last_state = runs[0]["finished_at"], runs[0]["state"]
        return row._replace(
            recent_runs=as_json(runs), last_run_at=last_run_at, last_state=last_state
        )


def _follows_cron(scheduler: Scheduler) -> bool:
    """A `repeatStrategy` shows only by a pattern, or by a time, that cron cannot have."""
    cron = _CRON.fullmatch((scheduler.pattern or "").strip())
    return bool(cron and scheduler.slot_ms % (SECOND if cron["sixth"] else MINUTE) == 0)


def overdue_seconds(db: sqlite3.Connection, now: int) -> list[tuple[str, str, float]]:
    """Each live scheduler's queue, id and lateness, those known longest first."""
    source = "(select * from schedulers where next_run_at is not null order by first_seen)"
    late = "iif(status = 'overdue', max(0, ? - next_run_at) / 1000.0, 0)"
    return select_rows(db, f"queue, scheduler_id, {late}", source, now)


def expire(db: sqlite3.Connection, before: int) -> None:
    db.execute(
        """delete from schedulers where removed_at < max(?, coalesce((
          select removed_at from schedulers order by removed_at desc limit 1 offset ?
        ), 0))""",
        (before, MAX_REMOVED),
    )
