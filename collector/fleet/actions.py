"""The table `actions`, which is all that a fleet's console writes to."""

from dataclasses import asdict, fields

import orjson

from collector.core.clock import now_ms
from collector.fleet.connection import ClickHouse
from collector.model.action import Action

_COLUMNS = [item.name for item in fields(Action)]


def add(store: ClickHouse, *actions: Action, file: int = 0) -> None:
    """It may be repeated, since the id makes two such rows one. A console has no `file`."""
    rows = (asdict(each) | {"details": orjson.dumps(each.details).decode()} for each in actions)
    lines = b"\n".join(orjson.dumps([*row.values(), file, now_ms()]) for row in rows)
    store.insert("actions", [*_COLUMNS, "file", "version"], lines)


def where(store: ClickHouse, condition: str, /, **values: object) -> list[Action]:
    sql = f"select {', '.join(_COLUMNS)} from actions final where {condition} order by at, id"
    rows = store.rows(sql, **values)
    return [Action(**row | {"details": orjson.loads(row["details"])}) for row in rows]
