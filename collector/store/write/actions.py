"""Adding actions to the file, which the console, a command or the shipper may do at any time."""

import sqlite3

from collector.model.action import Action
from collector.query.erasure import PURGED
from collector.query.filters import Filters
from collector.store.actions import SqliteActions
from collector.store.bulk_sql import insert_rows
from collector.store.database import as_json

_TAKE_PURGE = f"""on conflict do update set details = excluded.details
where excluded.details ->> 'text' = '{PURGED}' and details ->> 'text' != '{PURGED}'"""


def add(db: sqlite3.Connection, *actions: Action) -> None:
    """One that the file has already stays as it is, unless its text has been purged elsewhere."""
    rows = [(a.id, a.kind, a.who, a.at, a.subject, as_json(a.details)) for a in actions]
    insert_rows(db, "insert into actions (id, kind, who, at, subject, details)", rows, _TAKE_PURGE)


def expire(db: sqlite3.Connection, before: int) -> None:
    """A mute stays while it is in force. What ends one is later, and so never expires first.

    A replay stays while its failure may be stored, or that would be run once more.
    """
    kept = as_json([mute["mute_id"] for mute in SqliteActions(db).mutes(Filters())])
    sql = """delete from actions where at < ? and id not in (select value from json_each(?))
    and (details ->> 'failed_at' >= (select min(seq) from jobs) >> 10) is not true"""
    db.execute(sql, (before, kept))
