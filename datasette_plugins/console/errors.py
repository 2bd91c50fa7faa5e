"""/errors: error groups, and which of them need a person."""

from collections import Counter
from operator import itemgetter

from collector.history import History
from collector.history.error_groups import MOST_LISTED
from collector.history.error_lives import NEED_A_PERSON, STATUSES
from collector.history.statement import read_coverage
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import (
    Paging,
    Shown,
    with_time_range,
)

PARAMETERS = ("new_since_ms", "error_group", "status")
_PAGE = 50
_TABS = {
    "Needs a person": NEED_A_PERSON,
    "Resolved": ("resolved",),
    "Muted": ("muted",),
    "All": STATUSES,
}


def errors(history: History, asked: PageUrl) -> Shown:
    here = with_time_range(history, asked)
    new_since, offset = here.parameter("new_since_ms"), here.parameter("offset") or 0
    # Unless a time range was asked for, it grows to take in the errors that count as new.
    if here is not asked and new_since is not None and new_since < (here.filters().since_ms or 0):
        here = here.replace(since_ms=here.get("new_since_ms"), page=here.get("page"))
    sort = here.chosen("sort", "failed_attempts", "count", "recovered", "first_seen", "last_seen")
    filters = here.filters()
    found = history.error_groups.seen(
        filters, MOST_LISTED, offset, new_since, new_in_any_queue=True
    )
    groups = [group for group in found.rows if here.finds(group["pattern"], group["sample"])]
    # The page gives the times within the chosen queues.
    groups.sort(key=itemgetter(f"queue_{sort}" if sort.endswith("_seen") else sort), reverse=True)
    if "sort" not in here.arguments():
        groups.sort(key=lambda group: group["status"] != "regressed")
    counts = Counter(group["status"] for group in groups)
    # A choice of errors, such as the new ones, is shown whole, as its link has counted it.
    usual = STATUSES if here.get("error_group") or new_since is not None else NEED_A_PERSON
    status = here.parameter("status", "error_status") or usual
    groups = [group for group in groups if group["status"] in status]
    paging = Paging.of(here, _PAGE, len(groups))
    groups = groups[paging.start : paging.end]
    ever = here.filters("instance", "queue")
    return Shown(
        "errors.html",
        here=here,
        asked=asked,
        groups=groups,
        stories=history.actions.error_stories(ever, [group["error_group"] for group in groups]),
        last_deploy=next(iter(history.actions.deploys(ever)), None),
        tabs=[
            (label, ",".join(its), sum(counts[each] for each in its), {*its} == {*status})
            for label, its in _TABS.items()
        ],
        hidden=counts.total() - paging.total,
        coverage=read_coverage(history, filters),
        paging=paging,
        sort=sort,
        new_since=new_since,
    )
