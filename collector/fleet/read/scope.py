"""The filters that most questions share, as a condition with bound values."""

from typing import Any, NamedTuple

from collector.model.keys import LAST_MS
from collector.query.filters import Filters


class Scope(NamedTuple):
    """Use it as in `store.rows(f"select … where {scope.sql}", **scope.values)`."""

    sql: str
    values: dict[str, Any]


def scope(filters: Filters, *names: str, time: str | None = None) -> Scope:
    """The condition for `instance` and the named ones of `queue`, `name` and `state`.

    With `time`, that column must also lie from `since_ms` to before `until_ms`. Each value is bound
    under its filter's name.
    """
    conditions = []
    values: dict[str, Any] = {}
    for name in ("instance", *names):
        if value := getattr(filters, name):
            conditions.append(f"{name} in {{{name}:Array(String)}}")
            values[name] = [value] if isinstance(value, str) else list(value)
    for name, sign in (("since_ms", ">="), ("until_ms", "<")):
        if time and (time_ms := getattr(filters, name)) is not None:
            conditions.append(f"{time} {sign} {{{name}:Int64}}")
            values[name] = min(time_ms, LAST_MS)
    return Scope(" and ".join(conditions) or "true", values)
