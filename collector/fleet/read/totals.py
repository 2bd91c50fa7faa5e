"""Queries that read a time range from the projections, and from rows only at its edges."""

from collections.abc import Sequence

from collector.core.clock import DAY, HOUR
from collector.fleet.projections import FIGURES, TIME_COLUMNS, period
from collector.fleet.read.actions import WithActions
from collector.fleet.read.topic import scope
from collector.history import time_ranges
from collector.history.time_ranges import ROWS, Extent, Part, Timeline, end_of, floor
from collector.model.keys import first_seq
from collector.model.record import FAILED
from collector.query.filters import Filters

_NOTHING = Part(ROWS, 0, 0)


def totals(
    table: str,
    filters: Filters,
    keys: Sequence[str],
    figures: Sequence[str],
    step_ms: int | None = None,
    groups: Sequence[str] = (),
) -> str:
    """A select of `figures` for each value of the columns `keys`. `failed` needs `seen`.

    With `step_ms`, the start of each step is one more key, named `step`. It heeds `instance`,
    `queue`, `name`, `state` and the time range. Any `groups` are also to be bound by that name.
    """
    states = ["state"] * (table == "jobs")
    where = scope(filters, "queue", "name", *states) + " and error_group in :groups" * bool(groups)
    has_days = states and not groups and "error_group" not in keys
    spans = [span for span in (HOUR, DAY)[: 1 + bool(has_days)] if (step_ms or span) % span == 0]
    parts = time_ranges.split(filters.since_ms or 0, end_of(filters.until_ms), spans) or [_NOTHING]
    read = [f"{FIGURES[name].of_rows} as part_{name}" for name in figures if name != "failed"]
    selects = []
    for span in sorted({part.span for part in parts}):
        columns = [*dict.fromkeys((*keys, *states)), *read]
        if step_ms:
            time = f"{period(table, span)} * {span}" if span else TIME_COLUMNS[table]
            columns.append(f"intDiv({time}, {step_ms:d}) * toInt64({step_ms:d}) as step")
        within = " or ".join(_within(table, part) for part in parts if part.span == span)
        source = f"{table} where {where} and ({within})"
        if span == ROWS:  # The limit spares ClickHouse from trying each projection in vain.
            source = f"(select * from {source} limit {2**62})"
        selects.append(f"select {', '.join(columns)} from {source} group by all")
    merged = [*keys, *["step"] * bool(step_ms), *map(_merged, figures)]
    return f"select {', '.join(merged)} from ({' union all '.join(selects)}) group by all"


def _merged(figure: str) -> str:
    if figure == "failed":
        return f"sumIf(part_seen, state = '{FAILED}') as failed"
    return f"{FIGURES[figure].merge}(part_{figure}) as {figure}"


def _within(table: str, part: Part) -> str:
    if part.span == ROWS:
        return f"seq >= {first_seq(part.from_ms):d} and seq < {first_seq(part.to_ms):d}"
    column, low, high = period(table, part.span), part.from_ms, part.to_ms
    return f"{column} >= {low // part.span:d} and {column} < {high // part.span:d}"


class WithTimes(WithActions):
    """For the topics that need to know how far the rows of the chosen instances reach."""

    def _finish_times(self, filters: Filters) -> tuple[int | None, int | None]:
        """Those of the oldest and the newest finish."""
        sql = f"select count(), min(finished_at), max(finished_at) from jobs where {scope(filters)}"
        [(count, oldest, newest)] = self._tuples(sql, filters)
        return (oldest, newest) if count else (None, None)

    def _timeline(self, filters: Filters, step_ms: int | None, steps: int) -> Timeline:
        since, until = filters.since_ms, filters.until_ms
        oldest, newest = (None, None) if since and until else self._finish_times(filters)
        if not since:
            sql = f"""select {period("attempts", HOUR)} * {HOUR} from attempts
            where {scope(filters)} group by {period("attempts", HOUR)} order by 1 limit 1"""
            times = [oldest, *(hour for (hour,) in self._tuples(sql, filters))]
            oldest = min((floor(ms, HOUR) for ms in times if ms is not None), default=None)
        return time_ranges.timeline(Extent(oldest, newest), since, until, step_ms, steps)
