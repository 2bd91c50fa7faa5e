"""/: what is going on, from the history alone."""

from operator import itemgetter

from datasette import Request, Response

from collector.clock import HOUR
from collector.history.error_groups import MAX_GROUPS
from datasette_plugins.console import coverage
from datasette_plugins.console.address import Address
from datasette_plugins.console.counts import per_queue
from datasette_plugins.console.pages import Row, render, with_time_range
from datasette_plugins.history.windows import seen_parts
from datasette_plugins.site import Site


async def overview(site: Site, request: Request) -> Response:
    if not site.settings.store_enabled:
        return Response.redirect(site.urls.path("/queues"))
    asked = Address.of("", request).at(site.urls.path("/"), "since_ms", "until_ms", "queue")
    here = await with_time_range(site, asked)
    given = here.arguments()
    steps = (await site.history.query("timeseries", given)).rows
    groups = (await site.history.query("errors", {**given, "limit": MAX_GROUPS})).rows
    since = here.filters().since_ms or 0
    new = [group for group in groups if group["first_seen"] >= since]
    return await render(
        site,
        request,
        "overview.html",
        here=here,
        steps=steps,
        totals={
            key: sum(step[key] for step in steps) for key in ("completed", "failed", "recovered")
        },
        new_errors=sorted(new, key=itemgetter("first_seen"), reverse=True),
        old_errors=[group for group in groups if group["first_seen"] < since],
        gaps=await coverage.gaps(site, here),
        queues=await _queues(site, here),
    )


async def _queues(site: Site, here: Address) -> list[Row]:
    """Those with the most failures first."""
    filters = here.filters()
    counts = await site.history.execute_fn(
        lambda db: per_queue(db, filters, seen_parts(db, filters.since_ms, filters.until_ms, HOUR))
    )
    queues = (await site.history.query("queues", here.arguments())).rows
    for row in queues:
        row |= {figure: counts[row["queue"]][figure] for figure in ("finished", "failed")}
    return sorted(queues, key=itemgetter("failed", "finished"), reverse=True)
