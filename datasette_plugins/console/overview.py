"""/: what is going on, from the history alone."""

from collections import Counter
from operator import itemgetter

from datasette import Request, Response

from collector.history.error_groups import MAX_GROUPS
from datasette_plugins.console import coverage
from datasette_plugins.console.address import Address
from datasette_plugins.console.names import MOST_NAMES
from datasette_plugins.console.pages import Row, render, with_time_range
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
        **await _queues(site, here),
    )


async def _queues(site: Site, here: Address) -> Row:
    queues = (await site.history.query("queues", here.arguments())).rows
    by_name = await site.history.query("durations", {**here.arguments(), "limit": MOST_NAMES})
    finished: Counter[str] = Counter()
    failed: Counter[str] = Counter()
    for row in by_name.rows:
        finished[row["queue"]] += row["count"]
        failed[row["queue"]] += row["failed"]
    for row in queues:
        row |= {"finished": finished[row["queue"]], "failed": failed[row["queue"]]}
    queues.sort(key=itemgetter("failed", "finished"), reverse=True)
    return {"queues": queues, "queue_counts_are_partial": bool(by_name.next)}
