"""What every page does: read its URL, page a list, choose a time range, render."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from datasette import Request, Response

from collector.core import values
from collector.core.clock import DAY, HOUR, MINUTE, now_ms
from collector.history import History
from collector.history.statement import Note, lateness
from collector.model.queues import Queue
from collector.query.filters import FilterError, Filters, parse_parameter
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.history.pools import REQUEST
from datasette_plugins.refusal import Refusal
from datasette_plugins.site import Site

Row = dict[str, Any]
View = Callable[[Site, Request], Awaitable[Any]]

QUICK_RANGES = {"15m": 15 * MINUTE, "1h": HOUR, "6h": 6 * HOUR, "24h": DAY}
QUICK_RANGES |= {f"{days}d": days * DAY for days in (7, 30, 90)}


def page(view: View, *takes: str) -> View:
    """A route for a view. If `takes` is given, other parameters are refused, not ignored."""

    async def route(datasette: Site, request: Request) -> Any:
        if request.method not in ("GET", "HEAD"):
            raise Refusal(405, "The console only reads. Use GET.")
        if takes and (unknown := [name for name in request.args if name not in takes]):
            raise Refusal(400, f"{unknown[0][:80]!r} is no filter here. Use {', '.join(takes)}.")
        with refusing_bad_input():
            return await view(datasette, request)

    return route


@contextmanager
def refusing_bad_input() -> Iterator[None]:
    try:
        yield
    except FilterError as error:
        raise Refusal(400, str(error)) from error
    except OverflowError as error:
        raise Refusal(400, "A number in this address is too large.") from error


def link(site: Site, path: str, **parameters: Any) -> PageUrl:
    """In a fleet it keeps the chosen instances, unless `instance` is among the parameters."""
    is_bare_page = "?" not in path and not path.startswith("/static/")
    request = REQUEST.get(None) if site.is_fleet and is_bare_page else None
    chosen = request.arguments.get("instance", ()) if request else ()
    pairs = tuple(("instance", name) for name in chosen if name)
    return PageUrl(site.urls.path(path), pairs).replace(**parameters)


def retry_url(site: Site, queue: Queue, id: str, instance: str | None = None) -> str | None:
    """Where CONSOLE_JOB_URL's tool shows this job."""
    url = site.settings.console_job_url
    if instance and "{instance}" not in (url or ""):
        return None  # It would open the job with this id in one Redis, whichever instance had it.
    parts = {"prefix": queue.prefix, "queue": queue.name, "id": id}
    for name, value in (
        parts | {"instance": instance or site.settings.instance_name or ""}
    ).items():
        url = url and url.replace(f"{{{name}}}", quote(value, safe=""))
    return url


def trace_url(site: Site, otel_trace_id: str) -> str | None:
    """Where CONSOLE_TRACE_URL's tool shows this trace."""
    url = site.settings.console_trace_url
    return url and url.replace("{trace_id}", quote(otel_trace_id, safe=""))


async def render(
    site: Site, request: Request, template: str, status: int = 200, **context: Any
) -> Response:
    html = await site.render_template(template, context, request=request)
    return Response.html(html, status, {"cache-control": "no-cache"})


async def with_time_range(site: Site, here: PageUrl) -> PageUrl:
    """If the URL has no time range, add the shortest that covers the history, up to a day."""
    if here.get("since_ms") or here.get("until_ms"):
        return here
    age = await site.history.read(lambda history: _age(history, here.at("", "instance").filters()))
    span = next(span for span in QUICK_RANGES.values() if span >= min(age, DAY))
    return here.replace(since_ms=span, page=here.get("page"))


def _age(history: History, filters: Filters) -> int:
    """How far back the history goes. Totals outlive expired rows, so that counts as a day."""
    oldest = history.coverage.oldest_finish(filters.instance)
    return now_ms() - oldest if oldest and not history.coverage.expired(filters) else DAY


async def late_notes(site: Site, here: PageUrl) -> list[Note]:
    return await site.history.read(lambda history: list(lateness(history, here.filters())))


def chosen(here: PageUrl, name: str, *options: str) -> str:
    """A parameter that takes one of a few words. The first is its default."""
    return str(parse_parameter(name, here.get(name, options[0]), values.choice(*options)))


@dataclass(frozen=True)
class Paging:
    number: int
    size: int
    total: int

    @classmethod
    def of(cls, here: PageUrl, size: int, total: int) -> "Paging":
        """The page asked for, or the last if the list has since become shorter."""
        wanted = parse_parameter("page", here.get("page", "1"), values.integer(1))
        return cls(min(wanted, cls(1, size, total).last), size, total)

    @property
    def last(self) -> int:
        return max(1, -(-self.total // self.size))

    @property
    def start(self) -> int:
        return (self.number - 1) * self.size

    @property
    def end(self) -> int:
        return min(self.total, self.start + self.size)
