"""Format 3: how many of a finish's runs may or may not have thrown, and a gap's lost jobs."""

from sqlite_utils import Database

_TABLES = """
alter table jobs add column unknown_runs integer not null default 0;

-- Format 1 told a retry from a delay by the count of attempts, which fails for a job with some of
-- each. It then left a guess, where later formats say that they do not know.
update job_contents
set runs = replace(replace(runs, '"retried"', '"unknown"'), '"delayed"', '"unknown"')
where more_words is null and (instr(runs, '"retried"') or instr(runs, '"delayed"')) and (
  instr(runs, '"retried"') and instr(runs, '"delayed"')
  or (select attempts from jobs where seq = job_contents.seq) between 2 and (
    select count(*) from json_each(runs) where value ->> 3 in ('retried', 'delayed')
  )
);

update jobs set unknown_runs = found.runs from (
  select seq, (select count(*) from json_each(runs) where value ->> 3 = 'unknown') as runs
  from job_contents where instr(runs, '"unknown"')
) as found where found.seq = jobs.seq;

create index jobs_uncertain on jobs (seq) where unknown_runs > 0;

drop view job_records;
create view job_records as
select
  seq, strftime('%Y-%m-%d %H:%M:%fZ', finished_at / 1000.0, 'unixepoch') as finished,
  id, queue, name, state, finished_at, created_at, duration_ms, wait_ms, attempts, stalls,
  errored, last_error, error_group, trace_id, execution_depth, parent_queue, parent_id, worker,
  scheduler_id, source, payload,
  nullif(data, '') as data, nullif(opts, '') as opts, nullif(result, '') as result, stacktrace,
  nullif(logs, '') as logs, nullif(progress, '') as progress, resolved_at, otel_trace_id,
  unknown_runs
from jobs join job_details using (seq);

-- Of the events that Hoofprint itself has lost, those that were a job's fate and not an attempt.
alter table gaps add column jobs_lost integer;
update gaps set jobs_lost = events_lost where reason in ('dropped', 'write_failed');
"""


def migrate(db: Database) -> None:
    db.executescript(_TABLES)
