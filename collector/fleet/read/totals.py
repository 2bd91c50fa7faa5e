"""Queries that read a time range from the projections, and from rows only at its edges."""

from collections.abc import Sequence
from typing import Any

from collector.core.clock import DAY, HOUR
from collector.fleet.connection import ClickHouse
from collector.fleet.projections import FIGURES, TIME_COLUMNS, period
from collector.fleet.read.scope import Scope, scope
from collector.history import time_ranges
from collector.history.time_ranges import ROWS, Extent, Part, Timeline, end_of, floor
from collector.model.keys import first_seq
from collector.query.filters import Filters

_NOTHING = Part(ROWS, 0, 0)


def totals(
    table: str,
    filters: Filters,
    keys: Sequence[str],
    figures: Sequence[str],
    *,
    step_ms: int | None = None,
    groups: Sequence[str] | None = None,
) -> Scope:
    """A select of `figures` for each value of the columns `keys`.

    With `step_ms`, the start of each step is one more key, named `step`. It heeds `instance`,
    `queue`, `name`, `state` and the time range. `groups` keeps only those error groups.
    """
    chosen = scope(filters, "queue", "name", *["state"] * (table == "jobs"))
    where, values = chosen.sql, dict(chosen.values)
    if groups is not None:
        where += " and error_group in {groups:Array(String)}"
        values["groups"] = list(groups)
    has_days = table == "jobs" and groups is None and "error_group" not in keys
    spans = [span for span in (HOUR, DAY)[: 1 + has_days] if (step_ms or span) % span == 0]
    parts = time_ranges.split(filters.since_ms or 0, end_of(filters.until_ms), spans) or [_NOTHING]
    if step_ms:
        values["step_ms"] = step_ms

    selects = []
    for span in sorted({part.span for part in parts}):
        columns = list(keys)
        if step_ms:
            time = f"{period(table, span)} * {span}" if span else TIME_COLUMNS[table]
            columns.append(f"intDiv({time}, {{step_ms:Int64}}) * {{step_ms:Int64}} as step")
        columns += [f"{FIGURES[name].of_rows} as part_{name}" for name in figures]
        within = [_within(table, part, values) for part in parts if part.span == span]
        selects.append(
            f"select {', '.join(columns)} from {table}"
            f" where {where} and ({' or '.join(within)}) group by all"
        )
    merged = [f"{FIGURES[name].merge}(part_{name}) as {name}" for name in figures]
    columns = [*keys, *["step"] * bool(step_ms), *merged]
    sql = f"select {', '.join(columns)} from ({' union all '.join(selects)}) group by all"
    return Scope(sql, values)


def _within(table: str, part: Part, values: dict[str, Any]) -> str:
    """The condition for one part, whose bounds are added to `values`."""
    low, high = f"low_{len(values)}", f"high_{len(values)}"
    if part.span:
        column = period(table, part.span)
        values |= {low: part.from_ms // part.span, high: part.to_ms // part.span}
    else:
        column = "seq"
        values |= {low: first_seq(part.from_ms), high: first_seq(part.to_ms)}
    return f"{column} >= {{{low}:Int64}} and {column} < {{{high}:Int64}}"


def timeline(store: ClickHouse, filters: Filters, step_ms: int | None, steps: int) -> Timeline:
    since, until = filters.since_ms, filters.until_ms
    oldest = newest = None
    if not since or until is None:
        oldest, newest = finish_times(store, filters)
    if not since:
        chosen = scope(filters)
        sql = f"select minOrNull(hour) * {HOUR} from (select {period('attempts', HOUR)} as hour"
        sql += f" from attempts where {chosen.sql} group by hour)"
        times = (oldest, store.tuples(sql, **chosen.values)[0][0])
        oldest = min((floor(ms, HOUR) for ms in times if ms is not None), default=None)
    return time_ranges.timeline(Extent(oldest, newest), since, until, step_ms, steps)


def finish_times(store: ClickHouse, filters: Filters) -> tuple[int | None, int | None]:
    """The times of the oldest and the newest finish. It heeds only `instance`."""
    chosen = scope(filters)
    sql = f"select count(), min(finished_at), max(finished_at) from jobs where {chosen.sql}"
    count, oldest, newest = store.tuples(sql, **chosen.values)[0]
    return (oldest, newest) if count else (None, None)
