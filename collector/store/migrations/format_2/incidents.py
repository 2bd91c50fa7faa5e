"""Format 2: schedulers and incidents."""

from sqlite_utils import Database

_TABLES = """
-- Job schedulers and legacy repeatable jobs, as Redis last listed them. A row stays while Redis
-- has the scheduler, and for STORE_TOTALS_TTL_DAYS after that, whatever becomes of its jobs' rows.
create table schedulers (
  queue text not null,
  scheduler_id text not null, -- Its jobs have the same value in `jobs` and `unfinished`.
  name text not null, -- Of the jobs that it adds.
  -- A scheduler has a cron pattern or an interval. The other is null, as is a zone that is not set.
  pattern text,
  every_ms integer,
  tz text,
  -- ok:      its next run is not due, or is only a little late.
  -- overdue: its next run has not started in time, or never will. `problem` says which.
  -- ended:   it has reached its limit of runs or its end date.
  -- removed: Redis no longer has it, since `removed_at`.
  status text not null,
  -- Empty unless it is overdue.
  -- late:        the next job is there, and no worker has started it.
  -- paused:      as late, but the queue is paused or rate-limited, so no incident opens.
  -- job_missing: the next job is gone, so nothing runs until the scheduler is added again. That
  --              shows at once, when `next_run_at` may still lie in the future.
  problem text not null default '',
  next_run_at integer, -- Null once it has ended or been removed.
  next_job_id text not null default '',
  -- When its latest job finished, and as `Completed` or `Failed`. Null if no finish is known.
  last_run_at integer,
  last_state text,
  -- Its latest 20 finishes, newest first, as a JSON array of objects with `id`, `state`,
  -- `finished_at` and `duration_ms`. Their rows in `jobs` may have expired.
  recent_runs text not null default '[]',
  first_seen integer not null,
  removed_at integer,
  primary key (queue, scheduler_id)
) without rowid;

-- What is or was wrong. docs/incidents.md has the rules. A closed incident is kept for
-- STORE_TOTALS_TTL_DAYS. meta's `watched_at` is when the collector last looked for incidents, which
-- it notes every 15 seconds. If that is absent or old, no open incident does not mean all is well.
create table incidents (
  id integer primary key autoincrement,
  -- retry_storm, failure_spike, new_error, scheduler_overdue, job_stuck, flow_blocked, queue_stuck
  kind text not null,
  queue text not null,
  -- What it is about: the error's pattern for the first three kinds, then the scheduler's id, the
  -- job's name, the parent job's name, and nothing for queue_stuck or for a mix of errors.
  subject text not null,
  -- One sentence that starts with the queue, with times in UTC. It is job text. It follows the
  -- incident while that is open. For the first three kinds it keeps the wording of the peak.
  summary text not null,
  -- Leads to the jobs. It starts with a slash, and is relative to the console's base URL.
  url text not null,
  opened_at integer not null, -- When the collector noticed it.
  closed_at integer, -- Null while it is open.
  started_at integer not null default 0, -- When the trouble began, as the summary says.
  seen_at integer not null default 0, -- When the trouble was last seen.
  jobs integer not null default 0, -- How many jobs or schedulers the summary counts.
  error_group text not null default '', -- The largest group behind it, if an error is its cause.
  cause text not null default '', -- A queue has one open incident per cause. It holds no job text.
  reopenings integer not null default 0, -- How often it came back soon after it had closed.
  -- What NOTIFY_URLS has been told of it: nothing (empty), `opened` or `closed`.
  notified text not null default ''
);
create index incidents_open on incidents (queue) where closed_at is null;
create index incidents_by_time on incidents (opened_at);
"""


def migrate(db: Database) -> None:
    db.executescript(_TABLES)
