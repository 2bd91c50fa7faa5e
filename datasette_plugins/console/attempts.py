"""/attempts: the runs that threw or stalled, newest first."""

from typing import Any

from datasette import Request, Response

from collector.history import History
from collector.history.budget import LONGEST_SECONDS, Budget
from collector.history.statement import read_coverage
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import render
from datasette_plugins.history import parameters
from datasette_plugins.site import Site

PARAMETERS = (
    *("q", "query", "id", "instance", "queue", "name", "worker", "error_group", "trace_id"),
    *("since_ms", "until_ms", "_next"),
)
_PAGE = 50


async def attempts(site: Site, request: Request) -> Response:
    here = PageUrl.of(site.urls.path("/attempts"), request)
    filters, before = here.filters(), parameters.parse("_next", here.arguments())

    def read(history: History) -> dict[str, Any]:
        group, budget = filters.error_group, Budget(LONGEST_SECONDS)
        return {
            "found": history.attempts.search(filters, _PAGE, before, budget),
            "stop": budget.stop,
            "coverage": read_coverage(history, filters, "attempts"),
            "error_pattern": group and history.error_groups.pattern(group),
        }

    return await render(site, request, "attempts.html", here=here, **await site.history.read(read))
