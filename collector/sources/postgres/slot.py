"""Whether the replication slot can be used, and the SQL with which its owner makes or ends it."""

from typing import NamedTuple

from collector.sources.postgres.database import Database
from collector.sources.postgres.replication import TABLES

_STATE = """select (lsn - '0/0')::bigint, (confirmed_flush_lsn - '0/0')::bigint,
  coalesce(lsn - restart_lsn, 0)::bigint,
  pg_size_bytes(current_setting('max_slot_wal_keep_size')),
  slot_name is not null, wal_status = 'lost', plugin = 'pgoutput' and database = current_database(),
  array(
    select tablename::text from pg_publication_tables t join pg_publication using (pubname)
    where pubname = wanted and schemaname = %s and pubinsert and pubupdate and pubdelete
      and to_jsonb(t) ->> 'rowfilter' is null
  )
from (
  select %s::text as wanted, case when pg_is_in_recovery()
    then pg_last_wal_replay_lsn() else pg_current_wal_flush_lsn() end as lsn
) server left join pg_replication_slots on slot_name = wanted"""


class Slot(NamedTuple):
    server_lsn: int
    acknowledged_lsn: int
    retained_bytes: int
    limit_bytes: int  # Negative for no limit.
    problem: str | None
    is_unlimited: bool


def read_slot(db: Database) -> Slot:
    name = db.settings.postgres_slot
    [row] = db.select("slot", _STATE, db.settings.postgres_schema, name)
    lsn, acknowledged, retained, limit, exists, is_lost, is_ours, published = row
    problem = None
    if not exists:
        problem = f"PostgreSQL has no slot named {name}. To make it, run: {set_up_sql(db)}"
    elif is_lost:
        problem = (
            f"PostgreSQL has given up the slot {name}, as it does past max_slot_wal_keep_size. "
            f"To start anew, run: {removal_sql(db)} {set_up_sql(db)}"
        )
    elif limit < 0:
        problem = (
            f"The slot {name} could fill PostgreSQL's disk, since max_slot_wal_keep_size is -1. "
            f"Set a limit that the disk has room for: {_LIMIT} Or remove it: {removal_sql(db)}"
        )
    elif not is_ours or not set(TABLES) <= set(published):
        problem = (
            f"The slot {name} must be of this database and use pgoutput, and a publication of that "
            f"name must have every change of three tables. Make both anew: {set_up_sql(db)}"
        )
    is_unlimited = exists and not is_lost and limit < 0
    return Slot(lsn, acknowledged or 0, max(0, retained), limit, problem, is_unlimited)


_LIMIT = "ALTER SYSTEM SET max_slot_wal_keep_size = '10GB'; SELECT pg_reload_conf();"


def set_up_sql(db: Database) -> str:
    """Only what is lacking, apart from the publication and the slot themselves."""
    name = db.settings.postgres_slot or "hoofprint"
    sql = """select current_setting('wal_level'), current_setting('max_slot_wal_keep_size'),
      quote_ident(rolname), rolreplication or rolsuper from pg_roles where rolname = current_user"""
    [(wal_level, limit, user, may_replicate)] = db.select("slot", sql)
    tables = ", ".join(f"{db.schema}.{table}" for table in TABLES)
    statements = (
        wal_level != "logical" and "ALTER SYSTEM SET wal_level = logical; /* then restart */",
        limit == "-1" and _LIMIT,
        not may_replicate and f"ALTER ROLE {user} REPLICATION;",
        f'CREATE PUBLICATION "{name}" FOR TABLE {tables};',
        f"SELECT pg_create_logical_replication_slot('{name}', 'pgoutput');",
    )
    return " ".join(each for each in statements if each)


def removal_sql(db: Database) -> str:
    name = db.settings.postgres_slot or "hoofprint"
    return f"""SELECT pg_drop_replication_slot('{name}'); DROP PUBLICATION "{name}";"""
