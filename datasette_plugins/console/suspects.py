"""/console/suspects: "What stands out". Other pages fetch it once they have loaded."""

from datasette import Request, Response

from collector.history.suspects import SELECTIONS, Selection
from collector.query.filters import PARAMETERS as FILTERS
from collector.query.search import from_filters
from collector.query.tree import Compare, positive_terms
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import chosen, link, render
from datasette_plugins.site import Site

PARAMETERS = (*FILTERS, "selection")


def suspects_url(site: Site, here: PageUrl) -> PageUrl | None:
    """What a search's page compares: its slow jobs if it asks about run times, else its failures.

    None without a filter, and with a column filter, which the comparison could not follow.
    """
    is_slow = here.get("_sort_desc") == "duration_ms" or any(
        isinstance(term, Compare) and (term.field, term.operator) == ("duration_ms", "gte")
        for term in positive_terms(from_filters(here.filters()))
    )
    is_filtered = not here.replace(since_ms=None, until_ms=None).filters().is_empty()
    if here.column_filters() or here.get("_next") or not (is_filtered or is_slow):
        return None
    path = link(site, "/console/suspects").path
    return here.at(path, *FILTERS).replace(selection="slow" if is_slow else None)


async def suspects(site: Site, request: Request) -> Response:
    here = PageUrl.of(site.urls.path("/console/suspects"), request)
    filters, is_slow = here.filters(), chosen(here, "selection", *SELECTIONS) == "slow"
    selection: Selection = "slow" if is_slow else "failed"
    found, error_pattern = await site.history.read(
        lambda history: (
            history.suspects.find(filters, selection),
            filters.error_group and history.error_groups.pattern(filters.error_group),
        )
    )
    search = here.at(site.urls.path("/console"), *FILTERS)
    return await render(
        site,
        request,
        "suspects.html",
        here=here,
        found=found,
        error_pattern=error_pattern,
        is_slow=is_slow,
        search=search.replace(_sort_desc="duration_ms" if is_slow else None),
    )
