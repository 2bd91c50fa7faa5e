"""Totals per hour and day, as aggregate projections of `jobs` and `attempts`.

A projection is written with each insert and rebuilt by each mutation, so it always agrees with the
rows. ClickHouse reads one in place of the rows if a query uses only its very expressions, which is
why the reader takes them from here.
"""

from collections.abc import Iterable
from typing import NamedTuple

from collector.core.clock import DAY, HOUR
from collector.model import histogram
from collector.model.record import PAYLOAD_KEPT

_UNKNOWN_BUCKET = -1


class Figure(NamedTuple):
    of_rows: str
    merge: str  # The function that makes one value of several.


def _histogram(column: str) -> Figure:
    """A map from the least value of each bucket to its count."""
    least = f"roundDown({column}, CAST({histogram.FIRSTS}, 'Array(Int64)'))"
    return Figure(f"sumMap(map(ifNull({least}, {_UNKNOWN_BUCKET}), toUInt64(1)))", "sumMap")


SUMS = {
    "seen": Figure("count()", "sum"),
    "with_error": Figure("sum(errored)", "sum"),
    "with_payload": Figure(f"countIf(payload in {PAYLOAD_KEPT})", "sum"),
    "oldest": Figure("min(finished_at)", "min"),
    "newest": Figure("max(finished_at)", "max"),
    "run_count": Figure("count(duration_ms)", "sum"),
    "run_sum": Figure("sum(duration_ms)", "sum"),
    "run_max": Figure("max(duration_ms)", "max"),
    "wait_count": Figure("count(wait_ms)", "sum"),
    "wait_sum": Figure("sum(wait_ms)", "sum"),
    "wait_max": Figure("max(wait_ms)", "max"),
}
FIGURES = SUMS | {"run_buckets": _histogram("duration_ms"), "wait_buckets": _histogram("wait_ms")}
TIME_COLUMNS = {"jobs": "finished_at", "attempts": "ended_at"}


def period(table: str, span: int) -> str:
    """The number of a row's hour or day."""
    return f"intDiv({TIME_COLUMNS[table]}, {span})"


def _projection(name: str, table: str, span: int, columns: str, figures: Iterable[str]) -> str:
    keys = f"{period(table, span)}, {columns}"
    aggregates = ", ".join(FIGURES[figure].of_rows for figure in figures)
    return f"projection {name} (select {keys}, {aggregates} group by {keys})"


# ClickHouse takes the first of those with the fewest granules to read. Most questions need no
# names, those about names need hours only at the edges of a range, and those about the whole fleet
# should not slow down as it grows. The last one answers whatever the others cannot.
OF_JOBS = ", ".join(
    _projection(name, "jobs", span, columns, figures)
    for name, span, columns, figures in (
        ("hours_with_times", HOUR, "queue, state, error_group", FIGURES),
        ("days_by_name", DAY, "queue, state, name", FIGURES),
        ("instance_hours", HOUR, "instance, queue, state, error_group", SUMS),
        ("instance_days_by_name", DAY, "instance, queue, state, name", FIGURES),
        ("instance_hours_by_name", HOUR, "instance, queue, state, name, error_group", FIGURES),
    )
)
OF_ATTEMPTS = _projection(
    "instance_hours_by_name", "attempts", HOUR, "instance, queue, name, error_group", ["seen"]
)
