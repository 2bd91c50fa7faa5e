"""/names: every job name with its counts and percentiles, against the period before."""

from dataclasses import replace

from collector.core.clock import HOUR, MINUTE, now_ms
from collector.history import History
from collector.history.statement import read_coverage
from collector.history.statistics import Durations
from collector.query.filters import Filters
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import (
    Paging,
    Row,
    Shown,
    with_time_range,
)
from datasette_plugins.history import parameters

_MOST_NAMES = 10_000
_PAGE = 100
_LEAST_TO_COMPARE = 10
_SORTS = (
    *("count", "name", "queue", "failed", "failed_share", "change", "wait_p50_ms", "wait_p95_ms"),
    *(f"duration_{figure}_ms" for figure in ("p50", "p95", "p99", "max")),
)


def names(history: History, here: PageUrl) -> Shown:
    here = with_time_range(history, here)
    sort = here.chosen("sort", *_SORTS)
    filters, offset = here.filters(), here.parameter("offset") or 0
    found = history.statistics.durations(filters, _MOST_NAMES, offset)
    before = _period_before(history, filters)
    rows: list[Row] = [
        {
            **row,
            "failed_share": row["failed"] / row["count"],
            "change": _change(before.get((row["queue"], row["name"])), row),
        }
        for row in found.rows
        if here.finds(row["name"])
    ]
    if sort in ("name", "queue"):
        rows.sort(key=lambda row: (row[sort], row["name"]))
    else:
        rows.sort(key=lambda row: (row[sort] is None, -(row[sort] or 0)))
    paging = Paging.of(here, _PAGE, len(rows))
    further = here.replace(
        **parameters.pinned(since_ms=filters.since_ms), offset=offset + len(found.rows)
    )
    return Shown(
        "names.html",
        here=here,
        rows=rows[paging.start : paging.end],
        coverage=read_coverage(history, filters),
        paging=paging,
        sort=sort,
        further=found.has_more and further,
        most_names=_MOST_NAMES,
    )


def _period_before(history: History, filters: Filters) -> dict[tuple[str, str], Durations]:
    """The equally long period before, cut to whole minutes so that no rows need be read."""
    since = filters.since_ms or 0
    start = max(since - ((filters.until_ms or now_ms()) - since), 0)
    end = since // MINUTE * MINUTE
    if history.coverage.expired(replace(filters, since_ms=max(end - 1, 0))):
        # Only whole hours are left there, and this one counts towards the later period.
        end = since // HOUR * HOUR
    period = replace(filters, since_ms=-(-start // MINUTE) * MINUTE, until_ms=end)
    rows = history.statistics.durations(period, _MOST_NAMES).rows
    return {(row["queue"], row["name"]): row for row in rows}


def _change(before: Durations | None, now: Durations) -> float | None:
    """How p95 has moved, as a fraction, where both periods have enough jobs to tell."""
    if not before or min(before["count"], now["count"]) < _LEAST_TO_COMPARE:
        return None
    if not before["duration_p95_ms"] or now["duration_p95_ms"] is None:
        return None
    return now["duration_p95_ms"] / before["duration_p95_ms"] - 1
