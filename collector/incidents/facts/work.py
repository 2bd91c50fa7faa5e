"""A queue's unfinished work: its workers, its active and stalled jobs, its flows and schedulers."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import orjson

from collector.core.clock import DAY, HOUR, MINUTE
from collector.incidents.facts.queue import Facts
from collector.model.depths import Depths
from collector.model.keys import SEQ_BITS, first_seq
from collector.model.record import COMPLETED, FAILED
from collector.store.indexes import tag
from collector.store.write.unfinished import IS_OPEN

LEAST_STALLS = 3  # A deploy stalls a job once, and a second deploy may meet it again.
_MOST_PARENTS = 200
_MOST_ROWS = 2000  # Of a queue's failures, attempts or active jobs.
_MOST_DELAYED = 100_000
_RUN_TIME_DAYS = 35  # So that a monthly job's last run is among them.
_LONG_ABANDONED = 7 * DAY
# After a gap, a row may show a job as unfinished until it has been compared with the source.
_UNSURE = "unfinished_coverage where problem in ('reading', 'off')"
_WITH_PARENTS = "unfinished_totals where status = 'waiting-children' and jobs"
# A stall has no error.
_WITH_STALLS = f"""(
  select queue from attempt_totals where span = {MINUTE} and start > ? and error_group = ''
  group by queue having sum(attempts) >= {LEAST_STALLS}
)"""


class QueueState(NamedTuple):
    """What the polls of a queue have shown."""

    depths: Depths
    # Whether a worker holds the lock of its oldest active job. A killed worker's job stays active.
    is_worked: bool = False
    # Since when every poll has shown jobs ready, none being worked, and no pause or rate limit.
    idle_since: int | None = None
    held_at: int = 0  # When it was last seen paused or rate-limited.


def next_state(
    before: QueueState | None, depths: Depths, is_abandoned: bool, now: int
) -> QueueState:
    before = before or QueueState(depths)
    is_held = depths.is_paused or depths.is_rate_limited
    is_worked = bool(depths.counts.get("active")) and not is_abandoned
    is_idle = bool(depths.ready or depths.due_since) and not (is_held or is_worked)
    idle_since = (before.idle_since or now) if is_idle else None
    return QueueState(depths, is_worked, idle_since, now if is_held else before.held_at)


class Stall(NamedTuple):
    at: int
    id: str
    name: str
    is_unfinished: bool


class FailedChild(NamedTuple):
    failed_at: int
    parent_id: str
    parent_name: str
    trace_id: str
    name: str
    error_group: str
    opts: str
    # It stalled, and no other child is left. Old versions then apply none of its options.
    was_forgotten: bool


class PastRuns(NamedTuple):
    runs: int = 0
    longest_ms: int = 0


class Run(NamedTuple):
    finished_at: int
    has_failed: bool


@dataclass
class Work(Facts):
    state: QueueState

    def _is_in(self, source: str, *values: int) -> bool:
        """One statement thus spares most queues a dearer one of their own."""
        return self.name in self.seen.by_queue("1", source, *values)

    @cached_property
    def last_run_end(self) -> int:
        """0 if no row tells."""
        newest = "coalesce((select rowid from {}_fts(?1) order by rowid desc limit 1), 0)"
        sql = f"select max({newest.format('jobs')}, {newest.format('attempts')}) >> {SEQ_BITS}"
        return int(self.seen.db.execute(sql, (tag("q", self.name),)).fetchone()[0])

    def hourly_waits(self) -> list[int]:
        """The longest wait of each hour in the last week."""
        hour, rest = self.now // HOUR * HOUR, "split = 'error' group by start"
        hours = range(hour - 7 * DAY, hour, HOUR)
        return [wait for (wait,) in self.completed("max(wait_max)", HOUR, hours, rest)]

    def past_runs(self, name: str | None = None) -> PastRuns:
        """Those of a name, or else of the queue, whose totals are split by error."""
        last = self.now // HOUR * HOUR
        starts = range(last - _RUN_TIME_DAYS * DAY, last + 1, HOUR)
        rest = "split = ? and name = ? and run_count group by start order by 2 desc"
        split = ("error", "") if name is None else ("name", name)
        if not (
            hours := self.completed("sum(run_count), max(run_max)", HOUR, starts, rest, *split)
        ):
            return PastRuns()
        # Given a day's worth of hours, the worst one is left out: it may hold a job that was stuck.
        return PastRuns(sum(runs for runs, _ in hours), hours[len(hours) >= 24][1])

    def due(self) -> tuple[int, int]:
        """The delayed jobs and the schedulers whose time has come. Only a worker moves them on."""
        sql = f"""select (
          select count(*) from (
            select due_at from unfinished where queue = ?1 and status in ('delayed', 'retrying')
            limit {_MOST_DELAYED}
          ) where due_at <= ?2
        ), (select count(*) from schedulers where queue = ?1 and next_run_at <= ?2)"""
        jobs, schedulers = self.seen.db.execute(sql, (self.name, self.now)).fetchone()
        return max(1, jobs) if self.state.depths.due_since else 0, schedulers

    def silent_jobs(self, since: int) -> list[tuple[int, str, str]]:
        """The start, id and name of active jobs without an event since then, oldest first."""
        if (self.state.depths.oldest_active_ms or self.now) > since or self._is_in(_UNSURE):
            return []
        source = f"""(
          select * from unfinished where queue = :queue and status = 'active' and seen_at < :since
          order by status_since limit {_MOST_ROWS}
        )"""
        return self.select("status_since, id, name", source, since=since)

    @cached_property
    def stalls(self) -> list[Stall]:
        """Those within `Limits.stalls`, of jobs that have not completed since."""
        since = self.now - self.limits.stalls
        if not self._is_in(_WITH_STALLS, since - MINUTE):
            return []
        columns = f"""ended_at, id, name, exists (
          select 1 from unfinished indexed by unfinished_by_id
          where id = attempts.id and queue = attempts.queue and {IS_OPEN}
        )"""
        source = f"""attempts where outcome = 'stalled' and seq in (
          select rowid from attempts_fts(:tag) where rowid >= :first
          order by rowid desc limit {_MOST_ROWS}
        ) and not exists (
          select 1 from jobs where id = attempts.id and queue = attempts.queue
            and state = '{COMPLETED}' and created_at = attempts.created_at
        )"""
        return list(map(Stall._make, self.select(columns, source, first=first_seq(since))))

    def failed_children(self, before: int) -> list[FailedChild]:
        """Those that had failed by then, and whose parents in this queue still wait."""
        if not self._is_in(_WITH_PARENTS) or self._is_in(_UNSURE):
            return []
        waiting = f"""(
          select * from unfinished where queue = :queue and status = 'waiting-children'
          order by status_since limit {_MOST_PARENTS}
        )"""
        if not (parents := self.select("trace_id, created_at", waiting)):
            return []
        traces = " OR ".join({tag("t", trace_id) for trace_id, _ in parents})
        since = max(self.seen.first_watched_at, min(created_at for _, created_at in parents))
        # No index leads from a parent to its children. They are sought in the traces of the oldest
        # parents, and among the latest failures, since a child may have a trace of its own.
        failures = (
            "select * from (select rowid from jobs_fts({}) where rowid between :first and :last"
            f" order by rowid desc limit {_MOST_ROWS})"
        )
        columns = f"""child.finished_at, parent.id, parent.name, parent.trace_id, child.name,
        child.error_group, opts, child.stalls and not exists (
          select 1 from unfinished where parent_id = parent.id and parent_queue = parent.queue
            and {IS_OPEN}
            and seq in (select rowid from unfinished_fts('"§t' || hex(child.trace_id) || '"'))
        )"""
        source = f"""({failures.format(":traced")} union {failures.format(":failed")}) as failure
        cross join jobs as child on child.seq = failure.rowid
        cross join unfinished as parent indexed by unfinished_by_id
          on parent.id = child.parent_id and parent.queue = child.parent_queue
        cross join job_details on job_details.seq = child.seq
        where child.parent_queue = :queue and child.state = '{FAILED}' and child.resolved_at is null
          and parent.status = 'waiting-children' and parent.created_at <= child.finished_at
          and not exists (
            select 1 from unfinished indexed by unfinished_by_id
            where id = child.id and queue = child.queue and {IS_OPEN}
          )"""
        terms = {"traced": f'"§failed" AND ({traces})', "failed": '"§failed"'}
        rows = self.select(columns, source, first=first_seq(since), last=first_seq(before), **terms)
        return list(map(FailedChild._make, rows))

    def overdue(self, problem: str) -> list[tuple[int, str]]:
        """Each such scheduler's due time and id, unless it had stopped long before any watch."""
        source = "schedulers where status = 'overdue' and next_run_at > ?"
        since = self.seen.first_watched_at - _LONG_ABANDONED
        rows = self.seen.by_queue("problem, next_run_at, scheduler_id", source, since)
        return [(due_at, id) for own, due_at, id in rows.get(self.name, ()) if own == problem]

    def failing_schedulers(self) -> dict[str, list[Run]]:
        """The latest runs, newest first, of the schedulers whose last run failed."""
        source = f"schedulers where last_state = '{FAILED}' and next_run_at is not null"
        rows = self.seen.by_queue("scheduler_id, recent_runs || ''", source)
        return {
            id: [Run(run["finished_at"], run["state"] == FAILED) for run in orjson.loads(runs)]
            for id, runs in rows.get(self.name, ())
        }
