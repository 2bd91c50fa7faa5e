"""Format 2: error groups by queue, and the links between the ids that one cause can have.

Rows of format 1 keep their released group, in the table and in the index.
"""

from sqlite_utils import Database

from collector.store.migrations.format_2.grouping.groups import (
    SAMPLE_LENGTH,
    group_of,
    message_group,
)
from collector.store.migrations.format_2.grouping.stacks import own_stack

_TABLES = """
-- `first_seen` is that of the cause, so it may be from a throw that has another group's id.
create table error_queues (
  error_group text not null,
  queue text not null,
  first_seen integer not null,
  last_seen integer not null,
  sample text not null default '',
  primary key (error_group, queue)
) without rowid;

-- Another id that a throw of the group has. By `kind`, that id is:
--   released: the one that format 1 gives its message (see fingerprint.py)
--   parent:   the same, for a parent that is in the group of the child that failed it
--   message:  the one that it would have without its stack
create table error_aliases (
  alias text not null,
  error_group text not null,
  kind text not null,
  -- In the order of the columns, or SQLite 3.40's quick_check reports damage that is not there.
  primary key (alias, error_group, kind)
) without rowid;
create index error_aliases_by_group on error_aliases (error_group, kind);

-- The released groups whose cause has gone on under one group alone, and is shown as that group.
create view error_successors as
select alias as released, min(error_group) as error_group from error_aliases
where kind = 'released' and alias in (select id from error_groups)
group by alias having count(*) = 1 and min(error_group) in (select id from error_groups);

-- The totals know each queue's first and last hour, also where the rows are gone.
insert into error_queues (error_group, queue, first_seen, last_seen)
select error_group, queue, min(max(min(start), first_seen), last_seen),
  max(min(max(start) + 3599999, last_seen), first_seen)
from totals join error_groups on id = error_group
where split = 'error' and span = 3600000
group by error_group, queue;

update meta set value = 2 where key = 'fingerprint_version';
"""

_NEWEST_ROW = """
select last_error, stacktrace, attempts - (state != 'Failed'), finished_at
from jobs join job_details using (seq)
where seq = (select rowid from jobs_fts(?) order by rowid desc limit 1)
"""
_SIGHTINGS = """
select error_group, queue, error_groups.sample, count(*) over (partition by error_group)
from error_queues join error_groups on id = error_group
"""
_ADD_ALIAS = "insert or ignore into error_aliases values (?, ?, ?)"


def migrate(db: Database) -> None:
    db.executescript(_TABLES)
    for released, queue, sample, queues in db.execute(_SIGHTINGS).fetchall():
        tags = f'"§g{released.encode().hex()}" "§q{queue.encode().hex()}"'
        row = db.execute(_NEWEST_ROW, (tags,)).fetchone()
        error, stacktrace, throws, last_seen = row or (sample, "[]", 0, None)
        db.execute(
            "update error_queues set sample = ?, last_seen = coalesce(?, last_seen)"
            " where error_group = ? and queue = ?",
            (error[:SAMPLE_LENGTH] if row or queues == 1 else "", last_seen, released, queue),
        )
        # The released rules split some causes by their data, so the next throw of an old error
        # may have a released id that the file has never seen. These links find it all the same.
        if error and released != "other":
            stack = own_stack(error, stacktrace, throws)
            db.execute(_ADD_ALIAS, (message_group(error, stack), released, "message"))
            if stack:
                db.execute(_ADD_ALIAS, (released, group_of(error, stack).id, "released"))
