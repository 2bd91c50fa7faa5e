"""Retention notes what it has deleted for each queue, in place of one mark for all."""

from sqlite_utils import Database


def migrate(db: Database) -> None:
    db.executescript("""
-- See swept.py. `kind` is a state, or 'attempts'.
create table swept (
  kind text not null,
  queue text not null,
  from_ms integer not null,
  to_ms integer not null,
  primary key (kind, queue)
) without rowid;

-- Both tables may hold very many queues that no longer exist.
create index swept_by_time on swept (kind, to_ms);
create index streams_by_queue on streams (queue);
create index streams_by_vanishing on streams (vanished_at);

-- The hours that have lost rows since their totals were last folded.
create table swept_hours (
  state text not null,
  start integer not null,
  primary key (state, start)
) without rowid;

insert into swept
select iif(key = 'attempts_swept_to', 'attempts', substr(key, 10)), queue, 0, value
from meta, (
  select queue from totals where split = 'error' and span = 3600000
  union select queue from attempt_totals where span = 3600000
  union select queue from streams
)
where key in ('swept_to_Completed', 'swept_to_Failed', 'attempts_swept_to') and value > 0;

insert into swept_hours
select distinct state, start from totals
where split = 'error' and span = 3600000
  and start <= (select value from meta where key = 'swept_to_' || state)
  and start >= coalesce((select value from meta where key = 'folded_to_' || state), 0);
delete from meta where key in ('folded_to_Completed', 'folded_to_Failed');
""")
