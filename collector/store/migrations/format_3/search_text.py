"""Format 3: every row is indexed by one rule, and none stores its text a second time.

Three kinds of row are indexed anew: those of format 1, whose entries lack results, workers and
traces; those that stored their folded text; and those with an array in JSON that a string holds.
"""

import logging
import sqlite3
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import orjson
from sqlite_utils import Database

from collector.query.text import needs_folding
from collector.store.write.more_words import more_words

log = logging.getLogger(__name__)

_ROWS_PER_STEP = 5000
_GIVEN = "seq in (select value from json_each(?))"
_MORE_TEXTS = ("deduplication_id", "dropped_ids")  # Only an unfinished job has them.
_IS_STALE = r"""search_text != '' or instr(data, '\":[') or instr(data, '\": [')"""
# Format 1 left the trace in the options, as JSON inside a string.
_COPY_TRACE = f"""
update jobs set otel_trace_id = substr(context ->> 'traceparent', 4, 32) from (
  select seq as found, iif(json_valid(opts), opts ->> 'tm', '') as context from job_contents
  where more_words is null and {_GIVEN}
) where seq = found and iif(json_valid(context), context ->> 'traceparent', null) is not null
"""

_JOB_WORDS = """iif(
      needs_folding is null,
      id || ' ¶ ' || name || ' ¶ ' || data || (
        iif(trace_id = id, '', ' ¶ ' || trace_id) || iif(last_error = '', '', ' ¶ ' || last_error)
        || iif(otel_trace_id = '', '', ' ¶ ' || otel_trace_id)
      ),
      hoofprint_words(id, name, data, trace_id, last_error, otel_trace_id{})
    )"""
_TAGS = """' §q' || hex(queue) || ' §n' || hex(name) || ' §t' || hex(trace_id)
    || iif(error_group = '', '', ' §g' || hex(error_group))"""
_VIEWS = f"""
drop view jobs_text;
drop view unfinished_text;
drop view attempts_text;
-- Null where the words can be read off the columns, which saves a call into Python.
alter table job_contents rename column search_text to needs_folding;
alter table unfinished_details rename column search_text to needs_folding;
alter table attempts rename column search_text to needs_folding;
delete from meta where key in ('format_1_to', 'search_text_version');

-- What the index holds for a row: its words, and then its tags and more_words. Deleting a row
-- needs the very text that was indexed, so a change here needs a migration of the entries.
create view jobs_text as
select seq, words, words || tags as text from (
  select
    seq,
    {_JOB_WORDS.format("")} as words,
    ' §q' || hex(queue) || ' §n' || hex(name) || ' §t' || hex(trace_id)
    || iif(state = 'Failed', ' §failed', iif(errored, ' §recovered', ' §clean'))
    || iif(stalls, ' §stalled', '')
    || iif(error_group = '', '', ' §g' || hex(error_group))
    || coalesce(' §d' || length(duration_ms)
      || ' §d' || length(duration_ms) || 'x' || substr(duration_ms, 1, 2), '')
    || replace(more_words, ' ', ' ¤')
    || iif(worker = '', '', ' §w' || hex(worker))
    || iif(scheduler_id = '', '', ' §k' || hex(scheduler_id)) as tags
  from jobs join job_contents using (seq)
);

-- The status has no tag, because changing a tag means indexing the payload again.
create view unfinished_text as
select seq, words, words || tags as text from (
  select
    seq,
    {_JOB_WORDS.format(", deduplication_id, dropped_ids")} as words,
    {_TAGS} || replace(more_words, ' ', ' ¤') as tags
  from unfinished join unfinished_details using (seq)
);

create view attempts_text as
select seq, words, words || tags as text from (
  select
    seq,
    iif(
      needs_folding is null,
      id || ' ¶ ' || name || ' ¶ ' || error,
      hoofprint_words(id, name, '', '', error)
    ) as words,
    {_TAGS} as tags
  from attempts
);
"""


def migrate(db: Database) -> None:
    """The entries leave the index by the old views, and return by the new ones."""
    stale = {
        "jobs": f"job_contents where more_words is null or {_IS_STALE}",
        "unfinished": f"unfinished_details where {_IS_STALE}",
        "attempts": "attempts where search_text is not null",
    }
    steps: list[tuple[str, str]] = []
    for table, rows in stale.items():
        found = db.execute(f"select seq from {rows} order by seq")
        while some := found.fetchmany(_ROWS_PER_STEP):
            steps.append((table, orjson.dumps([seq for (seq,) in some]).decode()))
    _in_steps(db.conn, steps, _remove, first_percent=0)
    db.executescript(_VIEWS)
    _in_steps(db.conn, steps, _add, first_percent=50)


def _in_steps(
    db: sqlite3.Connection,
    steps: list[tuple[str, str]],
    work: Callable[[sqlite3.Connection, str, str], None],
    first_percent: int,
) -> None:
    shown = None
    for done, (table, keys) in enumerate(steps):
        if (percent := first_percent + 10 * done // len(steps) * 5) != shown:
            log.info("Upgrading the search index to format 3: %d%%.", shown := percent)
        work(db, table, keys)


def _remove(db: sqlite3.Connection, table: str, keys: str) -> None:
    texts = f"select 'delete', seq, text from {table}_text where {_GIVEN}"
    removed = db.execute(f"insert into {table}_fts ({table}_fts, rowid, text) {texts}", (keys,))
    # The next sweep then merges the index, which drops the old entries.
    db.execute(
        "insert into meta values (?1, ?2) on conflict do update set value = value + ?2",
        ("unmerged" if table == "jobs" else f"unmerged_{table}", removed.rowcount),
    )


def _add(db: sqlite3.Connection, table: str, keys: str) -> None:
    if table == "jobs":
        db.execute(_COPY_TRACE, (keys,))
        _reword(db, keys, "job_contents", "jobs join job_details using (seq)")
    elif table == "unfinished":
        source = "unfinished join unfinished_details using (seq), (select '' as result)"
        _reword(db, keys, "unfinished_details", source)
    else:
        db.execute(f"update attempts set needs_folding = 1 where {_GIVEN}", (keys,))
    texts = f"select seq, text from {table}_text where {_GIVEN}"
    db.execute(f"insert into {table}_fts (rowid, text) {texts}", (keys,))


def _reword(db: sqlite3.Connection, keys: str, details: str, source: str) -> None:
    rows = db.execute(f"select * from {source} where {_GIVEN}", (keys,))
    names = [column[0] for column in rows.description]
    jobs: Any = (SimpleNamespace(**dict(zip(names, row, strict=True))) for row in rows)
    changes = [
        (needs_folding(job, *map(vars(job).get, _MORE_TEXTS)), more_words(job), job.seq)
        for job in jobs
    ]
    db.executemany(f"update {details} set needs_folding = ?, more_words = ? where seq = ?", changes)
