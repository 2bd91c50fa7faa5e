"""/console/suspects: "What stands out". Other pages fetch it once they have loaded."""

from collector.history import History
from collector.history.suspects import SELECTIONS
from collector.query.filters import PARAMETERS as FILTERS
from collector.query.search import from_filters
from collector.query.tree import Compare, positive_terms
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import Shown, link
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


def suspects(history: History, here: PageUrl) -> Shown:
    selection = here.chosen("selection", *SELECTIONS)
    found = history.suspects.find(here.filters(), selection)
    return Shown("suspects.html", found=found, is_slow=selection == "slow")
