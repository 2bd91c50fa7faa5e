"""The base of the classes that answer one topic of `History` from ClickHouse."""

import re
from collections.abc import Sequence
from typing import Any

from collector.fleet.connection import ClickHouse
from collector.fleet.shared_queues import by_source
from collector.history.page import Page
from collector.history.time_ranges import end_of
from collector.query.filters import Filters

_PARAMETER = re.compile(r"(?<!\w):([a-z]\w*)")
_TYPES = {bool: "Bool", int: "Int64", str: "String"}


def scope(filters: Filters, *names: str) -> str:
    """The condition for `instance` and for the named filters, as far as they are set."""
    chosen = (name for name in ("instance", *names) if getattr(filters, name))
    return " and ".join(f"{name} in :{name}" for name in chosen) or "true"


class Topic:
    """Its SQL names a filter or a further value as `:name`, as the file's does."""

    def __init__(self, store: ClickHouse) -> None:
        self._store = store

    def _rows(self, sql: str, filters: Filters, /, **values: Any) -> list[Any]:
        sql, values = _bound(sql, filters, values)
        return self._store.rows(sql, **values)

    def _tuples(self, sql: str, filters: Filters, /, **values: Any) -> Sequence[Any]:
        sql, values = _bound(sql, filters, values)
        return self._store.tuples(sql, **values)

    def _page(self, sql: str, filters: Filters, limit: int, /, **values: Any) -> Page[Any]:
        """A page of an ordered select's rows, from the value `offset` on."""
        sql += " limit :limit offset :offset"
        return Page.of(self._rows(sql, filters, limit=limit + 1, **values), limit)

    def _by_source(self, rows: str) -> str:
        """The join takes longer to plan than to ask whether any queue is shared, as few are."""
        if self._store.tuples("select 1 from shared_queues limit 1"):
            return by_source(rows)
        return f"(select *, false as is_shared, instance as source from {rows})"


def _bound(sql: str, filters: Filters, values: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """With ClickHouse's own placeholders, and only the values that it names."""
    times = {"since_ms": end_of(filters.since_ms or 0), "until_ms": end_of(filters.until_ms)}
    known = vars(filters) | times | {"state": [filters.state]} | values
    used = {name: known[name] for name in _PARAMETER.findall(sql)}
    sql = _PARAMETER.sub(lambda use: f"{{{use[1]}:{_type(used[use[1]])}}}", sql)
    return sql, {name: list(v) if isinstance(v, tuple) else v for name, v in used.items()}


def _type(value: Any) -> str:
    return _TYPES.get(type(value)) or f"Array({_type(value[0] if value else '')})"
