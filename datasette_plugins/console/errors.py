"""/errors: error groups, and which of them need a person."""

from collections import Counter
from operator import itemgetter

from datasette import Request, Response

from collector.history.error_groups import MOST_LISTED
from collector.history.error_lives import NEED_A_PERSON, STATUSES
from collector.history.statement import read_coverage
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import Paging, chosen, render, with_time_range
from datasette_plugins.history import parameters
from datasette_plugins.site import Site

PARAMETERS = ("new_since_ms", "error_group", "status")
_PAGE = 50
_TABS = {
    "Needs a person": NEED_A_PERSON,
    "Resolved": ("resolved",),
    "Muted": ("muted",),
    "All": STATUSES,
}


async def errors(site: Site, request: Request) -> Response:
    asked = PageUrl.of(site.urls.path("/errors"), request)
    here = await with_time_range(site, asked)
    new_since, offset = (parameters.parse(n, here.arguments()) for n in ("new_since_ms", "offset"))
    # Unless a time range was asked for, it grows to take in the errors that count as new.
    if here is not asked and new_since is not None and new_since < (here.filters().since_ms or 0):
        here = here.replace(since_ms=here.get("new_since_ms"), page=here.get("page"))
    sort = chosen(here, "sort", "failed_attempts", "count", "recovered", "first_seen", "last_seen")
    found = await site.history.read(
        lambda history: history.error_groups.seen(
            here.filters(), MOST_LISTED, offset or 0, new_since, new_in_any_queue=True
        )
    )
    groups = [group for group in found.rows if here.finds(group["pattern"], group["sample"])]
    # The page gives the times within the chosen queues.
    groups.sort(key=itemgetter(f"queue_{sort}" if sort.endswith("_seen") else sort), reverse=True)
    if "sort" not in here.arguments():
        groups.sort(key=lambda group: group["status"] != "regressed")
    counts = Counter(group["status"] for group in groups)
    # A choice of errors, such as the new ones, is shown whole, as its link has counted it.
    usual = STATUSES if here.get("error_group") or new_since is not None else NEED_A_PERSON
    status = parameters.parse("error_status", {"error_status": here.all("status")}) or usual
    groups = [group for group in groups if group["status"] in status]
    paging = Paging.of(here, _PAGE, len(groups))
    groups = groups[paging.start : paging.end]
    ids, ever = (
        [group["error_group"] for group in groups],
        here.at("", "instance", "queue").filters(),
    )
    stories, deploys = await site.history.read(
        lambda history: (history.actions.error_stories(ever, ids), history.actions.deploys(ever))
    )
    return await render(
        site,
        request,
        "errors.html",
        here=here,
        asked=asked,
        groups=groups,
        stories=stories,
        last_deploy=next(iter(deploys), None),
        tabs=[
            (label, ",".join(its), sum(counts[each] for each in its), {*its} == {*status})
            for label, its in _TABS.items()
        ],
        hidden=counts.total() - paging.total,
        coverage=await site.history.read(lambda history: read_coverage(history, here.filters())),
        paging=paging,
        sort=sort,
        new_since=new_since,
    )
