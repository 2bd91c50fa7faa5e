"""/names: every job name with its counts and percentiles, against the period before."""

import sqlite3

from datasette import Request, Response

from collector.clock import now_ms
from collector.history.filters import Filters
from datasette_plugins.console.address import Address
from datasette_plugins.console.counts import run_p95_per_name
from datasette_plugins.console.pages import Paging, Row, chosen, render, with_time_range
from datasette_plugins.site import Site

_MOST_NAMES = 10_000
_PAGE = 100
_LEAST_TO_COMPARE = 10
_SORTS = (
    *("count", "name", "queue", "failed", "failed_share", "change", "wait_p50_ms", "wait_p95_ms"),
    *(f"duration_{figure}_ms" for figure in ("p50", "p95", "p99", "max")),
)


async def names(site: Site, request: Request) -> Response:
    here = await with_time_range(site, Address.of(site.urls.path("/names"), request))
    sort = chosen(here, "sort", *_SORTS)
    found = await site.history.query("durations", {**here.arguments(), "limit": _MOST_NAMES})
    before = await site.history.execute_fn(lambda db: _period_before(db, here.filters()))
    rows = [row for row in found.rows if here.finds(row["name"])]
    for row in rows:
        row["failed_share"] = row["failed"] / row["count"]
        row["change"] = _change(before.get((row["queue"], row["name"])), row)
    if sort in ("name", "queue"):
        rows.sort(key=lambda row: (row[sort], row["name"]))
    else:
        rows.sort(key=lambda row: (row[sort] is None, -(row[sort] or 0)))
    paging = Paging.of(here, _PAGE, len(rows))
    return await render(
        site,
        request,
        "names.html",
        here=here,
        rows=rows[paging.start : paging.end],
        paging=paging,
        sort=sort,
        further=found.next and here.but(**found.next),
        most_names=_MOST_NAMES,
    )


def _period_before(db: sqlite3.Connection, filters: Filters) -> dict[tuple[str, str], sqlite3.Row]:
    since = filters.since_ms or 0
    start = since - ((filters.until_ms or now_ms()) - since)
    return run_p95_per_name(db, filters, max(start, 0), since, _MOST_NAMES)


def _change(before: sqlite3.Row | None, now: Row) -> float | None:
    """How p95 has moved, as a fraction, where both periods have enough jobs to tell."""
    if not before or min(before["count"], now["count"]) < _LEAST_TO_COMPARE:
        return None
    if not before["duration_p95_ms"] or now["duration_p95_ms"] is None:
        return None
    return float(now["duration_p95_ms"] / before["duration_p95_ms"] - 1)
