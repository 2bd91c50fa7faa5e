"""/errors: error groups, and which of them are new."""

from operator import itemgetter

from datasette import Request, Response

from collector.history import filters
from collector.history.error_groups import MAX_GROUPS
from datasette_plugins.console.address import Address
from datasette_plugins.console.pages import Paging, chosen, render, with_time_range
from datasette_plugins.site import Site

_PAGE = 50


async def errors(site: Site, request: Request) -> Response:
    asked = Address.of(site.urls.path("/errors"), request)
    here = await with_time_range(site, asked)
    new_since = None
    if text := here.get("new_since_ms"):
        new_since = filters.parse_parameter("new_since_ms", text, filters.since_ms)
        if here is not asked and new_since < (here.filters().since_ms or 0):
            here = here.but(since_ms=text, page=here.get("page"))
    sort = chosen(here, "sort", "count", "recovered", "first_seen", "last_seen")
    found = await site.history.query("errors", {**here.arguments(), "limit": MAX_GROUPS})
    groups = [group for group in found.rows if here.finds(group["pattern"], group["sample"])]
    groups.sort(key=itemgetter(sort), reverse=True)
    paging = Paging.of(here, _PAGE, len(groups))
    return await render(
        site,
        request,
        "errors.html",
        here=here,
        asked=asked,
        groups=groups[paging.start : paging.end],
        paging=paging,
        sort=sort,
        new_since=new_since,
    )
