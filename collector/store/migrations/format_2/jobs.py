"""Format 2: unfinished jobs, failed attempts, logs, and failures that a retry resolved."""

import logging

from sqlite_utils import Database

log = logging.getLogger(__name__)

_ROWS_PER_STEP = 250_000

_TABLES = """
-- For a failure: when a manual retry of the same job completed. It outlives that retry's row.
alter table jobs add column resolved_at integer;
-- The OpenTelemetry trace that added the job. It is empty in the rows of format 1.
alter table jobs add column otel_trace_id text not null default '';
-- In the legacy manner, views go on naming job_details, which becomes a view below.
pragma legacy_alter_table = on;
alter table job_details rename to job_contents;
pragma legacy_alter_table = off;
-- A JSON array of job.log() lines, and the last progress as JSON.
alter table job_contents add column logs text not null default '';
alter table job_contents add column progress text not null default '';
-- See more_words.py. It is null in the rows of format 1.
alter table job_contents add column more_words text;
-- The id of the job's options in `shared_opts`, or 0 if the row holds them itself.
alter table job_contents add column shared_opts integer not null default 0;
alter table gaps add column jobs_missing integer;

insert into meta select 'format_1_to', seq from jobs order by seq desc limit 1;

create table shared_opts (
  id integer primary key,
  opts text not null unique,
  jobs integer not null -- How many rows of job_contents refer to them.
);

-- What details.py stores in short, written out.
create view job_details as
select
  seq, data,
  coalesce((select opts from shared_opts where id = shared_opts), opts) as opts,
  result, stacktrace,
  iif(runs glob ' *', printf(
    '[[%d,%d,%d,"completed"]]',
    (seq >> 10) - (runs ->> 0), (seq >> 10) - (runs ->> 1), (seq >> 10) - (runs ->> 2)
  ), runs) as runs,
  logs, progress, more_words
from job_contents;

-- For a row of format 1 this gives the very text that was indexed, as deleting it requires. Any
-- other row also has its more_words, and tags for its worker and scheduler.
-- text.search_text explains where the words come from.
drop view jobs_text;
create view jobs_text as
select seq, words, words || tags as text from (
  select
    seq,
    case
      when search_text is null then id || ' ¶ ' || name || ' ¶ ' || data || (
        iif(trace_id = id, '', ' ¶ ' || trace_id) || iif(last_error = '', '', ' ¶ ' || last_error)
        || iif(otel_trace_id = '', '', ' ¶ ' || otel_trace_id)
      )
      when search_text = '' then hoofprint_words(
        id, name, data, trace_id, last_error, otel_trace_id
      )
      else search_text
    end as words,
    ' §q' || hex(queue) || ' §n' || hex(name) || ' §t' || hex(trace_id)
    || iif(state = 'Failed', ' §failed', iif(errored, ' §recovered', ' §clean'))
    || iif(stalls, ' §stalled', '')
    || iif(error_group = '', '', ' §g' || hex(error_group))
    || coalesce(' §d' || length(duration_ms)
      || ' §d' || length(duration_ms) || 'x' || substr(duration_ms, 1, 2), '')
    || coalesce(replace(more_words, ' ', ' ¤')
      || iif(worker = '', '', ' §w' || hex(worker))
      || iif(scheduler_id = '', '', ' §k' || hex(scheduler_id)), '') as tags
  from jobs join job_contents using (seq)
);

-- Jobs with no finish. See record.Unfinished for the columns. A queue and id have at most one row
-- that is open, and any number that are removed, deduplicated or vanished.
create table unfinished (
  seq integer primary key autoincrement,
  id text not null,
  queue text not null,
  name text not null,
  status text not null,
  status_since integer not null,
  created_at integer not null,
  due_at integer,
  attempts integer not null,
  max_attempts integer,
  stalls integer not null,
  error_group text not null,
  payload text not null,
  trace_id text not null,
  execution_depth integer not null,
  parent_queue text not null,
  parent_id text not null,
  root_queue text not null,
  root_id text not null,
  worker text not null,
  scheduler_id text not null,
  deduplication_id text not null,
  kept_id text not null,
  count integer not null,
  added_event text,
  seen_event text not null,
  seen_at integer not null,
  starts integer,
  has_custom_id integer not null,
  has_secrets integer,
  bytes integer not null, -- Roughly what the job takes in the file, with its words in the index.
  last_error text not null,
  runs text not null,
  otel_trace_id text not null default ''
);
create index unfinished_by_id on unfinished (id, queue);
create index unfinished_by_status on unfinished (queue, status, status_since);
create index unfinished_by_kept_id on unfinished (queue, kept_id) where kept_id != '';

-- Apart from `unfinished`, so that a change of status rewrites no payload.
create table unfinished_details (
  seq integer primary key references unfinished (seq),
  data text not null,
  opts text not null,
  stacktrace text not null,
  logs text not null,
  progress text not null,
  dropped_ids text not null,
  search_text text,
  more_words text not null
);

-- As jobs_text. The status has no tag, because changing a tag means indexing the payload again.
create view unfinished_text as
select seq, words, words || tags as text from (
  select
    seq,
    case
      when search_text is null then id || ' ¶ ' || name || ' ¶ ' || data || (
        iif(trace_id = id, '', ' ¶ ' || trace_id) || iif(last_error = '', '', ' ¶ ' || last_error)
        || iif(otel_trace_id = '', '', ' ¶ ' || otel_trace_id)
      )
      when search_text = '' then hoofprint_words(
        id, name, data, trace_id, last_error, otel_trace_id, deduplication_id, dropped_ids
      )
      else search_text
    end as words,
    ' §q' || hex(queue) || ' §n' || hex(name) || ' §t' || hex(trace_id)
    || iif(error_group = '', '', ' §g' || hex(error_group))
    || replace(more_words, ' ', ' ¤') as tags
  from unfinished join unfinished_details using (seq)
);
create virtual table unfinished_fts using fts5 (
  text, content="unfinished_text", content_rowid="seq", tokenize="ascii", columnsize=0
);
insert into unfinished_fts (unfinished_fts, rank)
values ('automerge', 16), ('crisismerge', 32), ('hashsize', 4194304);
create virtual table unfinished_terms using fts5vocab (unfinished_fts, instance);

create table unfinished_totals (
  queue text not null,
  status text not null,
  jobs integer not null,
  bytes integer not null,
  primary key (queue, status)
) without rowid;

-- When each queue's unfinished jobs were last compared with Redis, and one was last left out.
create table unfinished_scans (
  queue text primary key,
  scanned_at integer,
  was_refused integer not null default 0,
  left_out_at integer
) without rowid;

-- Runs that threw or stalled. The key is made from `ended_at`, as that of `jobs` is.
create table attempts (
  seq integer primary key,
  id text not null,
  queue text not null,
  name text not null,
  created_at integer not null,
  attempt integer not null,
  outcome text not null,
  started_at integer,
  ended_at integer not null,
  worker text not null,
  error_group text not null,
  trace_id text not null,
  event_id text,
  error text not null,
  stack text not null,
  search_text text
);
create index attempts_by_id on attempts (id, queue, event_id);

create view attempts_text as
select seq, words, words || tags as text from (
  select
    seq,
    coalesce(search_text, id || ' ¶ ' || name || ' ¶ ' || error) as words,
    ' §q' || hex(queue) || ' §n' || hex(name) || ' §t' || hex(trace_id)
    || iif(error_group = '', '', ' §g' || hex(error_group)) as tags
  from attempts
);
create virtual table attempts_fts using fts5 (
  text, content="attempts_text", content_rowid="seq", tokenize="ascii", columnsize=0
);
insert into attempts_fts (attempts_fts, rank) values ('automerge', 16), ('crisismerge', 32);
create virtual table attempts_terms using fts5vocab (attempts_fts, instance);

-- Attempts per minute and per hour (`span`, in ms). The hours outlive the rows.
create table attempt_totals (
  span integer not null,
  start integer not null,
  queue text not null,
  error_group text not null,
  attempts integer not null,
  primary key (span, start, queue, error_group)
) without rowid;

-- Purged unfinished jobs, by a digest of queue and id, so that their later events are not stored.
create table purged_unfinished (
  digest text not null,
  created_at integer not null,
  purged_at integer not null
);
create index purged_unfinished_by_digest on purged_unfinished (digest);

drop view failures;
drop view job_records;
create view job_records as
select
  seq, strftime('%Y-%m-%d %H:%M:%fZ', finished_at / 1000.0, 'unixepoch') as finished,
  id, queue, name, state, finished_at, created_at, duration_ms, wait_ms, attempts, stalls,
  errored, last_error, error_group, trace_id, execution_depth, parent_queue, parent_id, worker,
  scheduler_id, source, payload,
  nullif(data, '') as data, nullif(opts, '') as opts, nullif(result, '') as result, stacktrace,
  nullif(logs, '') as logs, nullif(progress, '') as progress, resolved_at, otel_trace_id
from jobs join job_details using (seq);

create view failures as select * from job_records where state = 'Failed';

create view unfinished_jobs as
select
  seq, id, queue, name, status, status_since, created_at, due_at, attempts, max_attempts, stalls,
  last_error, error_group, trace_id, execution_depth, parent_queue, parent_id, worker,
  scheduler_id, deduplication_id, kept_id, count, payload,
  nullif(data, '') as data, nullif(opts, '') as opts, stacktrace,
  nullif(logs, '') as logs, nullif(progress, '') as progress, otel_trace_id
from unfinished join unfinished_details using (seq);

create view failed_attempts as
select
  seq, strftime('%Y-%m-%d %H:%M:%fZ', ended_at / 1000.0, 'unixepoch') as ended,
  id, queue, name, attempt, outcome, started_at, ended_at, worker, error, error_group, stack,
  trace_id, created_at
from attempts;

-- Why a followed queue's unfinished jobs may be incomplete; null if nothing suggests it.
create view unfinished_coverage as
select queue, scanned_at, case
  when not coalesce((select value from meta where key = 'keeps_unfinished'), 1) then 'off'
  when was_refused then 'refused'
  when left_out_at >= scanned_at then 'left_out'
  when scanned_at is null
    or scanned_at < (
      select max(to_ms) from gaps where gaps.queue = followed.queue and reason != 'unshipped'
    ) then 'reading'
  end as problem
from (select distinct queue from streams where vanished_at is null) as followed
left join unfinished_scans using (queue);
"""

_MARK_RESOLVED = """
update jobs set resolved_at = (
  select min(later.finished_at) from jobs as later
  where later.id = jobs.id and later.queue = jobs.queue and later.created_at = jobs.created_at
    and later.state = 'Completed' and later.seq > jobs.seq
)
where seq > ? and seq <= ? and state = 'Failed' and created_at != 0
"""


def migrate(db: Database) -> None:
    db.executescript(_TABLES)
    total = db.table("jobs").count
    after = -1
    for done in range(0, total, _ROWS_PER_STEP):
        log.info("Upgrading the history to format 2: %d%% of %d jobs.", 100 * done // total, total)
        step = "select max(seq) from (select seq from jobs where seq > ? order by seq limit ?)"
        (last,) = db.execute(step, (after, _ROWS_PER_STEP)).fetchone()
        db.execute(_MARK_RESOLVED, (after, last))
        after = last
