"""The baseline's one table."""

import sqlite3
from contextlib import closing
from pathlib import Path

COLUMNS = (
    "queue, id, name, state, attempts, trace_id, created_at, finished_at, duration_ms, wait_ms,"
    " last_error, error_group, data, opts"
)
SCHEMA = f"""
create table jobs ({COLUMNS});
create index by_trace on jobs (trace_id);
create index by_state on jobs (state);
create index by_name on jobs (name);
create index by_finish on jobs (finished_at);
create index by_id on jobs (queue, id);
create virtual table jobs_fts using fts5 (id, name, trace_id, last_error, data, content=jobs);
create trigger on_insert after insert on jobs begin
  insert into jobs_fts (rowid, id, name, trace_id, last_error, data)
  values (new.rowid, new.id, new.name, new.trace_id, new.last_error, new.data);
end;
"""


def create(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path)
    db.executescript(
        "pragma journal_mode = wal; pragma synchronous = normal; pragma cache_size = -12000;"
        f"begin; {SCHEMA} commit;"
    )
    return db


def copy_history(source: Path, path: Path) -> None:
    with closing(create(path)) as db:
        db.executescript("pragma journal_mode = off; pragma synchronous = off;")
        db.execute("attach ? as source", (str(source),))
        # ANALYZE, so that the planner picks the better of two indexes.
        db.executescript(
            f"insert into main.jobs select {COLUMNS} from source.jobs"
            " join source.job_details using (seq) order by seq; analyze main;"
        )
