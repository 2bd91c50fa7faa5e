"""/schedulers: job schedulers and repeatable jobs, and whether they still run."""

from datasette import Request, Response

from collector.history.schedulers import STATUSES
from datasette_plugins.console.incidents import Watch
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import render
from datasette_plugins.history import parameters
from datasette_plugins.site import Site

PARAMETERS = ("instance", "queue", "name", "status", "offset")
_PAGE = 50


async def schedulers(site: Site, request: Request) -> Response:
    here = PageUrl.of(site.urls.path("/schedulers"), request)
    filters, offset = here.filters(), parameters.parse("offset", here.arguments()) or 0
    wanted = parameters.parse("scheduler_status", {"scheduler_status": here.all("status")})
    watch, found = await site.history.read(
        lambda history: (
            Watch.of(history, filters),
            history.schedulers.search(filters, _PAGE, offset, wanted),
        )
    )
    return await render(
        site,
        request,
        "schedulers.html",
        here=here.replace(offset=None),
        watch=watch,
        found=found,
        offset=offset,
        statuses=STATUSES,
        wanted=wanted or (),
    )
