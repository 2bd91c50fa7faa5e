"""Plugin: the live pages, which show what the queues hold right now."""

from functools import partial
from typing import Any

from datasette import Request, Response, hookimpl

from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import page
from datasette_plugins.live import pages
from datasette_plugins.live.reads import Reads
from datasette_plugins.site import Site


@hookimpl  # type: ignore[untyped-decorator]
def register_routes(datasette: Site) -> list[tuple[str, Any]]:
    if datasette.is_fleet:
        return []
    reads = Reads(datasette.settings, datasette.queue_names)
    views = {
        r"^/queues$": pages.queues,
        r"^/queue/jobs$": pages.queue,
        r"^/queue/(?P<name>.+)$": pages.queue,
        r"^/job/live$": pages.job,
        r"^/job/detail$": pages.job_json,
    }
    routes = [(path, page(partial(pages.answer, view, reads))) for path, view in views.items()]
    return [*routes, (r"^/search$", page(redirect_to_search))]


async def redirect_to_search(site: Site, request: Request) -> Response:
    """The address that bull-der-dash's users have bookmarked."""
    return Response.redirect(str(PageUrl.of(site.urls.path("/console"), request)))
