"""The table `actions`, which is all that a fleet's console writes to."""

from dataclasses import asdict, fields

import orjson

from collector.core.clock import now_ms
from collector.fleet.connection import ClickHouse
from collector.model.action import Action
from collector.store.database import as_json

_COLUMNS = [item.name for item in fields(Action)]


def add(store: ClickHouse, *actions: Action, file: int = 0) -> None:
    """It may be repeated, since the id makes two such rows one. A console has no `file`."""
    origin = {"file": file, "version": now_ms()}
    store.add("actions", [asdict(a) | {"details": as_json(a.details)} | origin for a in actions])


def where(store: ClickHouse, condition: str, /, **values: object) -> list[Action]:
    sql = f"select {', '.join(_COLUMNS)} from actions final where {condition} order by at, id"
    rows = store.rows(sql, **values)
    return [Action(**row | {"details": orjson.loads(row["details"])}) for row in rows]
