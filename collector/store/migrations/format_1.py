"""Format 1, with which every file begins."""

from sqlite_utils import Database


def migrate(db: Database) -> None:
    db.executescript("""
create table jobs (
  seq integer primary key,
  id text not null,
  queue text not null,
  name text not null,
  state text not null,
  finished_at integer not null,
  created_at integer not null,
  duration_ms integer,
  wait_ms integer,
  attempts integer not null,
  stalls integer not null,
  errored integer not null,
  error_group text not null,
  payload text not null,
  trace_id text not null,
  execution_depth integer not null,
  parent_queue text not null,
  parent_id text not null,
  worker text not null,
  scheduler_id text not null,
  source text not null,
  -- The flow's root; empty at depth 0, where the job is its own root.
  root_queue text not null,
  root_id text not null,
  -- Identity across sources: the event's id, and BullMQ's finishedOn before any clamping.
  stream_id text,
  finished_on integer,
  last_error text not null
);
create index jobs_by_id on jobs (id, finished_on);

-- Apart from `jobs`, so that scans and facets do not read payloads.
create table job_details (
  seq integer primary key references jobs (seq),
  data text not null,
  opts text not null,
  result text not null,
  stacktrace text not null,
  -- A JSON array of [ready_at, started_at, ended_at, outcome]; an unknown time is null.
  runs text not null,
  -- The folded text, stored only where it differs from the columns (see text.py).
  search_text text
);

-- What the index holds for a row: its words, then a tag for each filter. Folding removes
-- § and ¶ from job text and from queries, so no word can match a tag or span two fields.
create view jobs_text as
select seq, words, words || tags as text from (
  select
    seq,
    coalesce(search_text, id || ' ¶ ' || name || ' ¶ ' || data || (
      iif(trace_id = id, '', ' ¶ ' || trace_id) || iif(last_error = '', '', ' ¶ ' || last_error)
    )) as words,
    ' §q' || hex(queue) || ' §n' || hex(name) || ' §t' || hex(trace_id)
    || iif(state = 'Failed', ' §failed', iif(errored, ' §recovered', ' §clean'))
    || iif(stalls, ' §stalled', '')
    || iif(error_group = '', '', ' §g' || hex(error_group))
    || coalesce(' §d' || length(duration_ms)
      || ' §d' || length(duration_ms) || 'x' || substr(duration_ms, 1, 2), '') as tags
  from jobs join job_details using (seq)
);

create virtual table jobs_fts using fts5 (
  text, content="jobs_text", content_rowid="seq", tokenize="ascii", columnsize=0
);
-- Merging 16 segments at once, not 4, rewrites each word half as often.
insert into jobs_fts (jobs_fts, rank)
values ('automerge', 16), ('crisismerge', 32), ('hashsize', 4194304);
create virtual table jobs_terms using fts5vocab (jobs_fts, instance);

-- One row per minute, ten minutes and hour (`span`, in ms). `stored` and `with_payload` follow the
-- rows in `jobs`; the rest counts what was seen and outlives them. Only the hours outlast a sweep.
-- Every finish is counted in each `split`, so that a question reads no finer rows than it needs:
--   error: by error group, with no name
--   name:  by name, with no error group. Only these have histograms (see histogram.py)
--   both:  by name and error group, for the finishes that have an error
create table totals (
  split text not null,
  span integer not null,
  start integer not null,
  state text not null,
  queue text not null,
  name text not null,
  error_group text not null,
  stored integer not null,
  with_payload integer not null,
  seen integer not null,
  errored integer not null,
  run_count integer not null,
  run_sum integer not null,
  run_max integer not null,
  wait_count integer not null,
  wait_sum integer not null,
  wait_max integer not null,
  loose integer not null, -- Finishes since the histograms were last compacted.
  run_histogram blob not null,
  wait_histogram blob not null,
  primary key (split, span, start, state, queue, name, error_group)
) without rowid;
-- Those due for compacting: reading this many samples takes longer than reading a block.
create index totals_loose on totals (loose) where loose > 100;

create table error_groups (
  id text primary key,
  first_seen integer not null,
  last_seen integer not null,
  pattern text not null,
  sample text not null
);

create table gaps (
  id integer primary key autoincrement,
  queue text not null,
  from_ms integer not null,
  to_ms integer not null,
  reason text not null,
  status text not null,
  events_lost integer,
  jobs_recovered integer not null,
  -- How far repair has read the two sets.
  completed_to integer not null,
  failed_to integer not null
);

-- A followed stream. `queue` is the name that rows carry; see record.Cursor for the rest.
create table streams (
  key text primary key,
  prefix text not null,
  name text not null,
  queue text not null,
  recorded_since integer not null,
  last_id text not null,
  anchored integer not null,
  position integer,
  replay_from text,
  vanished_at integer
) without rowid;

-- Purged finishes, by a digest of queue and id, so that repair does not bring them back.
create table purged (
  digest text not null,
  state text not null,
  finished_at integer not null,
  finished_on integer
);
create index purged_by_digest on purged (digest);

-- Keys: see meta.py.
create table meta (key text primary key, value) without rowid;
insert into meta values ('search_text_version', 1), ('fingerprint_version', 1);

create view job_records as
select
  seq, strftime('%Y-%m-%d %H:%M:%fZ', finished_at / 1000.0, 'unixepoch') as finished,
  id, queue, name, state, finished_at, created_at, duration_ms, wait_ms, attempts, stalls,
  errored, last_error, error_group, trace_id, execution_depth, parent_queue, parent_id, worker,
  scheduler_id, source, payload,
  nullif(data, '') as data, nullif(opts, '') as opts, nullif(result, '') as result, stacktrace
from jobs join job_details using (seq);

create view failures as select * from job_records where state = 'Failed';

create view hourly_totals as
select
  strftime('%Y-%m-%d %H:00Z', start / 1000, 'unixepoch') as hour, start as hour_ms,
  queue, name, state, seen as jobs, errored,
  run_sum / nullif(run_count, 0) as avg_duration_ms, run_max as max_duration_ms,
  wait_sum / nullif(wait_count, 0) as avg_wait_ms, wait_max as max_wait_ms
from totals where split = 'name' and span = 3600000;

pragma user_version = 1;
""")
