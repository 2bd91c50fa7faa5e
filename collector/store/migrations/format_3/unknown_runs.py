"""Format 3: how many of a finish's runs may or may not have thrown, and a gap's lost jobs."""

from sqlite_utils import Database

_TABLES = """
alter table jobs add column unknown_runs integer not null default 0;

update jobs set unknown_runs = found.runs from (
  select seq, (select count(*) from json_each(runs) where value ->> 3 = 'unknown') as runs
  from job_contents where instr(runs, '"unknown"')
) as found where found.seq = jobs.seq;

create index jobs_uncertain on jobs (seq) where unknown_runs > 0;

-- Of the events that Hoofprint itself has lost, those that were a job's fate and not an attempt.
alter table gaps add column jobs_lost integer;
update gaps set jobs_lost = events_lost where reason in ('dropped', 'write_failed');
"""


def migrate(db: Database) -> None:
    db.executescript(_TABLES)
