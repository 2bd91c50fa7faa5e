"""Format 3: what people decided. model/action.py describes a row."""

from sqlite_utils import Database


def migrate(db: Database) -> None:
    db.executescript("""
create table actions (
  id text primary key,
  kind text not null,
  who text not null,
  at integer not null,
  subject text not null,
  details text not null -- A JSON object.
);
create index actions_by_kind on actions (kind, at);
create index actions_by_subject on actions (subject);
""")
