"""Format 3: how each queue has been doing. Its percentiles of wait and run are in `totals`."""

from sqlite_utils import Database


def migrate(db: Database) -> None:
    db.executescript("""
-- One row per minute, ten minutes and hour (`span`, in ms) in which a job was added or waited.
create table queue_series (
  span integer not null,
  start integer not null,
  queue text not null,
  added integer not null,
  added_minutes integer not null, -- Bit n says that a job was added in minute n of the span.
  waiting integer not null, -- The most that a poll showed, as for the oldest wait.
  oldest_wait_ms integer not null,
  primary key (span, start, queue)
) without rowid;
""")
