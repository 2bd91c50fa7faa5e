"""The table `actions`, which is all that a fleet's console writes to."""

from dataclasses import asdict, fields

import orjson

from collector.fleet.connection import ClickHouse
from collector.model.action import Action

_COLUMNS = [item.name for item in fields(Action)]


def add(store: ClickHouse, action: Action) -> None:
    """It may be repeated, since the id makes two such rows one."""
    row = asdict(action) | {"details": orjson.dumps(action.details).decode()}
    store.insert("actions", _COLUMNS, orjson.dumps(list(row.values())))


def since(store: ClickHouse, kind: str, since_ms: int) -> list[Action]:
    """Oldest first."""
    sql = f"""select {", ".join(_COLUMNS)} from actions final
    where kind = {{kind:String}} and at >= {{since:Int64}} order by at, id"""
    rows = store.rows(sql, kind=kind, since=since_ms)
    return [Action(**row | {"details": orjson.loads(row["details"])}) for row in rows]
