"""What every page does: read its URL, page a list, choose a time range, render."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from datasette import Request, Response

from collector.core.clock import DAY, HOUR, MINUTE, now_ms
from collector.history import History
from collector.query.parser import QueryError
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.history.pools import REQUEST
from datasette_plugins.refusal import Refusal
from datasette_plugins.site import Site

Row = dict[str, Any]
View = Callable[[Site, Request], Awaitable[Any]]

QUICK_RANGES = {"15m": 15 * MINUTE, "1h": HOUR, "6h": 6 * HOUR, "24h": DAY}
QUICK_RANGES |= {f"{days}d": days * DAY for days in (7, 30, 90)}


class Shown:
    """A template and its context. That also has `here`, the page's URL, unless it is given."""

    def __init__(self, template: str, status: int = 200, **context: Any) -> None:
        self.template, self.status, self.context = template, status, context


def history_page(view: Callable[[History, PageUrl], Shown | Response], *takes: str) -> View:
    """A route for a view that reads only the history. All of it runs on a query thread."""

    async def show(site: Site, request: Request) -> Shown | Response:
        here = url_of(site, request)
        try:
            return await site.history.read(lambda history: view(history, here))
        except QueryError as fault:
            return Shown("query_fault.html", 400, fault=fault)

    return page(show, *takes)


def page(view: View, *takes: str) -> View:
    """A route for a view. If `takes` is given, other parameters are refused, not ignored."""

    async def route(datasette: Site, request: Request) -> Any:
        if request.method not in ("GET", "HEAD"):
            raise Refusal(405, "The console only reads. Use GET.")
        if takes and (unknown := [name for name in request.args if name not in takes]):
            raise Refusal(400, f"{unknown[0][:80]!r} is no filter here. Use {', '.join(takes)}.")
        if not isinstance(shown := await view(datasette, request), Shown):
            return shown
        context = {"here": url_of(datasette, request)} | shown.context
        html = await datasette.render_template(shown.template, context, request=request)
        return Response.html(html, shown.status, {"cache-control": "no-cache"})

    return route


def url_of(site: Site, request: Request) -> PageUrl:
    return PageUrl.of(site.urls.path(request.path), request)


def link(site: Site, path: str, **parameters: Any) -> PageUrl:
    """In a fleet it keeps the chosen instances, unless `instance` is among the parameters."""
    request = REQUEST.get(None) if site.is_fleet and "?" not in path else None
    chosen = request.arguments.get("instance", ()) if request else ()
    pairs = tuple(("instance", name) for name in chosen if name)
    return PageUrl(site.urls.path(path), pairs).replace(**parameters)


def retry_url(site: Site, label: str, id: str, instance: str | None = None) -> str | None:
    """Where CONSOLE_JOB_URL's tool shows this job."""
    url, queue = site.settings.console_job_url, site.queue_names.from_label(label)
    if not url or (instance and "{instance}" not in url):
        return None  # It would open the job with this id in one Redis, whichever instance had it.
    instance = instance or site.settings.instance_name or ""
    parts = {"prefix": queue.prefix, "queue": queue.name, "id": id, "instance": instance}
    for name, value in parts.items():
        url = url.replace(f"{{{name}}}", quote(value, safe=""))
    return url


def trace_url(site: Site, otel_trace_id: str) -> str | None:
    """Where CONSOLE_TRACE_URL's tool shows this trace."""
    url = site.settings.console_trace_url
    return url and url.replace("{trace_id}", quote(otel_trace_id, safe=""))


def with_time_range(history: History, here: PageUrl) -> PageUrl:
    """If the URL has no time range, add the shortest that covers the history, up to a day."""
    if here.get("since_ms") or here.get("until_ms"):
        return here
    filters = here.filters("instance")
    oldest = history.coverage.oldest_finish(filters.instance)
    # Totals outlive expired rows, so then the history counts as a day old.
    age = now_ms() - oldest if oldest and not history.coverage.expired(filters) else DAY
    span = next(span for span in QUICK_RANGES.values() if span >= min(age, DAY))
    return here.replace(since_ms=span, page=here.get("page"))


@dataclass(frozen=True)
class Paging:
    number: int
    size: int
    total: int

    @classmethod
    def of(cls, here: PageUrl, size: int, total: int) -> "Paging":
        """The page asked for, or the last if the list has since become shorter."""
        return cls(min(here.number("page", 1), cls(1, size, total).last), size, total)

    @property
    def last(self) -> int:
        return max(1, -(-self.total // self.size))

    @property
    def start(self) -> int:
        return (self.number - 1) * self.size

    @property
    def end(self) -> int:
        return min(self.total, self.start + self.size)
