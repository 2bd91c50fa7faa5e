"""Plugin: /history/jobs, Datasette's own table page, narrowed to a window of the matches.

Datasette takes every plain parameter for a column filter, and its `_search` collects every match.
So `asgi_wrapper` packs what it would misread into the parameter `_filters`, which it ignores, and
`filters_from_request` turns the whole search into a list of keys.
"""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import parse_qsl, urlencode

from datasette import Request, hookimpl
from datasette.filters import FilterArguments

from collector.history.finishes import WINDOW_SIZE
from collector.query.filters import PARAMETERS, FilterError, parse_filters
from collector.store.database import as_json
from collector.store.search.search import AMONG_KEYS
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.search import result_window
from datasette_plugins.site import Site
from datasette_plugins.web.asgi import App, Receive, Scope, Send

_PATH = re.compile(r"/history/jobs(\.\w+)?")
_ALSO_COLUMNS = ("queue", "name", "state", "errored", "trace_id", "error_group", "id", "worker")


@hookimpl  # type: ignore[untyped-decorator]
def asgi_wrapper() -> Callable[[App], App]:
    def wrap(app: App) -> App:
        async def packing(scope: Scope, receive: Receive, send: Send) -> None:
            if _PATH.fullmatch(scope["path"]):
                packed = _pack(Request(scope, receive).query_string)
                scope = {**scope, "query_string": packed.encode()}
            await app(scope, receive, send)

        return packing

    return wrap


def _pack(query_string: str) -> str:
    pairs = parse_qsl(query_string, keep_blank_values=True)
    names = [name for name, _ in pairs]
    packed = [pair for name, text in pairs if name == "_filters" for pair in parse_qsl(text)]
    if "_search" in names:  # The page's search box replaces the words of the previous search.
        packed = [pair for pair in packed if pair[0] != "q"]
    kept = []
    for name, text in pairs:
        if not text or name == "_filters":
            continue
        if name == "_size" and text.strip().lstrip("+0") in ("max", str(WINDOW_SIZE)):
            text = str(WINDOW_SIZE - 1)  # Datasette offers a next page only if it sees another row.
        if name == "_search":
            packed.append(("q", text))
        elif name in PARAMETERS and not (names.count(name) == 1 and _means_the_same(name, text)):
            packed.append((name, text))
        else:
            kept.append((name, text))
    return urlencode([*kept, ("_filters", urlencode(packed))] if packed else kept)


def _means_the_same(name: str, text: str) -> bool:
    """Whether Datasette reads a filter as we do. It then shows the filter's facet as selected."""
    try:
        value = getattr(parse_filters({name: text}), name)
    except FilterError:
        return False
    spellings = (str(int(value)),) if isinstance(value, bool) else value
    return name in _ALSO_COLUMNS and spellings in (text, (text,))


@hookimpl  # type: ignore[untyped-decorator]
def filters_from_request(
    datasette: Site, request: Request, table: str
) -> Callable[[], Awaitable[FilterArguments]] | None:
    return partial(_narrow, datasette, request) if table == "jobs" else None


async def _narrow(site: Site, request: Request) -> FilterArguments:
    here = result_window.search_url(PageUrl.of("", request))
    window = await site.history.read(partial(result_window.find, here=here))
    notes = []
    if not request.url_vars.get("format"):
        packed = parse_qsl(request.args.get("_filters", ""))
        notes = [f'{name} is "{text}"' for name, text in packed]
        if window.covers != "all":
            notes.append(f"the job is among the {window.covers} {len(window.keys):,} matches")
    keys = {"keys": as_json(window.keys)}
    return FilterArguments([AMONG_KEYS], keys, notes, {"search": here.get("q")})
