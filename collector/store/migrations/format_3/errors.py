"""Format 3: stored errors get today's groups, and earlier ids lead to those."""

import logging

from sqlite_utils import Database

from collector.grouping.groups import group_of
from collector.grouping.stacks import own_stack
from collector.store.migrations.format_3.regrouping import Regrouping, renames

log = logging.getLogger(__name__)

_ROWS_PER_REPORT = 50_000

_TABLES = """
-- The groups that hold the errors of an id which earlier rules gave.
create table earlier_groups (
  earlier text not null,
  error_group text not null,
  primary key (earlier, error_group)
) without rowid;

-- The id that the group's errors have without a stack, and with one once a stack has been seen.
alter table error_queues add column message_group text not null default '';
alter table error_queues add column stack_group text not null default '';
-- Whether the queue's other errors have shown that a word of the group's message is a value.
alter table error_queues add column is_learned integer not null default 0;
create index error_queues_by_message on error_queues (queue, message_group);

create temp table renamed (old text primary key, new text);
create temp table parts (
  earlier, queue, error_group, message_group, stack_group, pattern, sample
);
"""
_JOBS = """
select error_group, queue, last_error, stacktrace, attempts - (state != 'Failed'), data
from jobs join job_contents using (seq) where error_group != ''
union all
select error_group, queue, last_error, stacktrace, attempts, data
from unfinished join unfinished_details using (seq) where error_group != ''
"""
_ATTEMPTS_AND_SAMPLES = """
select error_group, queue, error, stack, coalesce(
  (select data from jobs join job_contents using (seq) where id = run.id and queue = run.queue),
  (select data from unfinished join unfinished_details using (seq)
    where id = run.id and queue = run.queue),
  ''
) from attempts as run where error_group != ''
union all
select error_group, queue, coalesce(nullif(error_queues.sample, ''), error_groups.sample), '', ''
from error_queues join error_groups on id = error_group where error_groups.sample != ''
"""
_LINKS = """
select alias, error_group from error_aliases
where kind = 'released' and error_group in (select id from error_groups)
"""
_WIDEN = """on conflict do update set first_seen = min(first_seen, excluded.first_seen),
  last_seen = max(last_seen, excluded.last_seen),
  sample = iif(excluded.last_seen > last_seen and excluded.sample != '', excluded.sample, sample)"""
_SUMS = "stored, with_payload, seen, errored, run_count, run_sum, wait_count, wait_sum"
# Each of today's groups is as old as the earlier groups of its errors, also in each queue.
_SUMMARIES = f"""
delete from parts where earlier in (select old from renamed)
  and (earlier, error_group) not in (select * from earlier_groups);
insert into error_groups select error_group, first_seen, last_seen, parts.pattern,
  iif(new = error_group, error_groups.sample, parts.sample)
from parts join error_groups on id = earlier left join renamed on old = earlier
where error_group != earlier order by last_seen desc {_WIDEN};
insert into error_groups select new, first_seen, last_seen, pattern, sample
from renamed join error_groups on id = old where true {_WIDEN};
insert into error_queues (error_group, queue, first_seen, last_seen, sample)
select new, queue, first_seen, last_seen, sample
from renamed join error_queues on error_group = old where true {_WIDEN};
insert into error_queues
select parts.error_group, parts.queue, first_seen, last_seen, parts.sample, parts.message_group,
  parts.stack_group, 0
from parts join error_queues on error_queues.error_group = earlier
  and error_queues.queue = parts.queue
where true {_WIDEN}, message_group = excluded.message_group,
  stack_group = max(stack_group, excluded.stack_group);
delete from error_groups where id in (select old from renamed except select new from renamed);
delete from error_queues where error_group not in (select id from error_groups);

-- The totals of an error have no histograms.
insert into totals select split, span, start, state, queue, name, new, stored, with_payload, seen,
  errored, run_count, run_sum, run_max, wait_count, wait_sum, wait_max, 0, x'', x''
from totals join renamed on old = error_group where true on conflict do update set
  {", ".join(f"{name} = {name} + excluded.{name}" for name in _SUMS.split(", "))},
  run_max = max(run_max, excluded.run_max), wait_max = max(wait_max, excluded.wait_max);
delete from totals where error_group in (select old from renamed);
insert into attempt_totals select span, start, queue, new, attempts
from attempt_totals join renamed on old = error_group
where true on conflict do update set attempts = attempts + excluded.attempts;
delete from attempt_totals where error_group in (select old from renamed);

drop table temp.renamed;
drop table temp.parts;
drop view error_successors;
drop table error_aliases;
delete from meta where key = 'fingerprint_version';
"""
# Format 1 gave no group to a failure without a message, so only the totals know its age.
_WITHOUT_A_MESSAGE = f"""
insert into error_queues (error_group, queue, first_seen, last_seen, message_group)
select ?1, queue, min(start), max(start), ?1 from totals
where split = 'error' and span = 3600000 and state = 'Failed' and error_group = ''
group by queue {_WIDEN}
"""
_ITS_GROUP = """
insert or ignore into error_groups select error_group, min(first_seen), max(last_seen), ?2, ''
from error_queues where error_group = ?1 group by error_group
"""


def migrate(db: Database) -> None:
    """This comes first in format 3, since it reads the tables and indexes as format 2 left them."""
    regrouping = _read(db)
    successors = regrouping.successors(db.execute(_LINKS))
    db.executescript(_TABLES)
    links = [(old, new) for old, groups in successors.items() for new in groups - {old}]
    db.conn.executemany("insert into earlier_groups values (?, ?)", links)
    db.conn.executemany("insert into renamed values (?, ?)", renames(successors).items())
    db.conn.executemany("insert into parts values (?, ?, ?, ?, ?, ?, ?)", regrouping.parts())
    for table in ("jobs", "unfinished", "attempts"):
        _rename_rows(db, table)
    db.executescript(_SUMMARIES)
    db.execute(_WITHOUT_A_MESSAGE, group_of("")[:1])
    db.execute(_ITS_GROUP, group_of(""))


def _read(db: Database) -> Regrouping:
    regrouping = Regrouping()
    for done, (group, queue, error, stacks, throws, payload) in enumerate(db.execute(_JOBS)):
        if done % _ROWS_PER_REPORT == 0:
            log.info("Upgrading the history to format 3: read the errors of %d jobs.", done)
        regrouping.add(group, queue, error, own_stack(error, stacks, throws), payload)
    for done, row in enumerate(db.execute(_ATTEMPTS_AND_SAMPLES), 1):
        if done % _ROWS_PER_REPORT == 0:
            log.info("Upgrading the history to format 3: read the errors of %d attempts.", done)
        regrouping.add_if_new(*row)
    return regrouping


def _rename_rows(db: Database, table: str) -> None:
    """A row's group is in the index, which deletes a row by the very text that it was given."""
    found = f"select seq from {table} where error_group in (select old from renamed) order by seq"
    seqs = [seq for (seq,) in db.execute(found)]
    index, given = f"{table}_fts", "where seq in (select value from json_each(?))"
    texts = f"seq, text from {table}_text"
    for done in range(0, len(seqs), _ROWS_PER_REPORT):
        share = 100 * done // len(seqs)
        log.info("Upgrading the history to format 3: regrouped %d%% of the %s.", share, table)
        for sql in (
            f"insert into {index} ({index}, rowid, text) select 'delete', {texts}",
            f"update {table} set error_group = (select new from renamed where old = error_group)",
            f"insert into {index} (rowid, text) select {texts}",
        ):
            db.execute(f"{sql} {given}", (str(seqs[done : done + _ROWS_PER_REPORT]),))
