"""Format 2: what it takes to account for the jobs of a gap. See gap_account.py."""

from sqlite_utils import Database


def migrate(db: Database) -> None:
    db.executescript("""
alter table streams add column id_counter integer;
alter table streams add column id_counter_ms integer not null default 0;
-- The stream's two columns, as they were when the gap began.
alter table gaps add column id_counter integer;
alter table gaps add column id_counter_ms integer;
""")
