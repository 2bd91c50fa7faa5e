"""Format 2: the outbox of `hoofprint ship`. It stays empty until a shipper adds its triggers."""

from sqlite_utils import Database


def migrate(db: Database) -> None:
    db.executescript("""
-- The rows that ClickHouse does not have yet in their present state. See outbox.py.
create table outbox (
  id integer primary key autoincrement,
  source text not null, -- jobs, attempts, unfinished or resolutions
  seq integer not null,
  queued_at integer not null default (strftime('%s') * 1000)
);
create index outbox_by_row on outbox (source, seq);
""")
