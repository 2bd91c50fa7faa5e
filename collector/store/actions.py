"""Actions, from the table of that name. Any connection will do, so the collector uses this too."""

import sqlite3
from collections.abc import Sequence

import orjson

from collector.history.actions import Actions
from collector.history.error_lives import Place
from collector.history.instances import Instances
from collector.model.action import Action
from collector.model.keys import LAST_MS
from collector.query.filters import Filters
from collector.store.bulk_sql import select_rows
from collector.store.database import as_json

_LISTED = "in (select value from json_each(?))"


class SqliteActions(Actions):
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def find(
        self,
        *kinds: str,
        since_ms: int = 0,
        until_ms: int = LAST_MS,
        subjects: Sequence[str] | None = None,
        instances: Instances = None,
    ) -> list[Action]:
        if subjects is None:
            chosen, values = f"kind {_LISTED}", [as_json(kinds)]
        else:  # The plus keeps SQLite to the index of subjects.
            chosen, values = f"+kind {_LISTED} and subject {_LISTED}", [as_json(kinds)]
            values.append(as_json(subjects))
        return where(self._db, f"{chosen} and at >= ? and at < ?", *values, since_ms, until_ms)

    def places(self, groups: Sequence[str], filters: Filters) -> list[Place]:
        source = f"error_queues where error_group {_LISTED}"
        columns = "error_group, '', queue, first_seen, last_seen"
        rows = select_rows(self._db, columns, source, as_json(groups))
        return [at for at in map(Place._make, rows) if at.queue in (filters.queue or [at.queue])]

    def successors(self, error_group: str) -> list[str]:
        source = """earlier_groups where earlier = ?1
        and not exists (select 1 from error_queues where error_group = ?1)"""
        return [id for (id,) in select_rows(self._db, "error_group", source, error_group)]


def where(db: sqlite3.Connection, condition: str, *values: object) -> list[Action]:
    sql = f"select kind, who, subject, details, at, id from actions where {condition}"
    return [
        Action(kind, who, subject, orjson.loads(details), at, id)
        for kind, who, subject, details, at, id in db.execute(f"{sql} order by at, id", values)
    ]
