"""BASE_URL: requests may carry it or not, and everything inside sees paths without it."""

from urllib.parse import unquote

from collector.core.errors import UsageError
from collector.service.metrics.server import PROBES
from datasette_plugins.site import Site
from datasette_plugins.web.asgi import App, Headers, Receive, Scope, Send, on_start

_OUR_FOLDERS = ("-", "console", "history", "job", "queue", "static", "v1")
# With one of these as BASE_URL, that page and the front page would have the same path.
_OUR_PAGES = (
    *("/attempts", "/error", "/errors", "/flow", "/incident", "/incidents", "/names", "/queues"),
    *("/schedulers", "/metrics", *PROBES),
)


def wrap(site: Site, app: App) -> App:
    base = site.settings.base_url.encode()
    folder = site.settings.base_url.split("/")[1]
    if folder in _OUR_FOLDERS or site.settings.base_url.rstrip("/") in _OUR_PAGES:
        raise UsageError(
            f"BASE_URL cannot start with /{folder}/, which is a path of the console itself. "
            "Choose another, such as /hoofprint/."
        )

    def keep_redirects_inside(status: int, headers: Headers) -> Headers:
        return [
            (name, base + value[1:] if name == b"location" and is_outside(value) else value)
            for name, value in headers
        ]

    def is_outside(location: bytes) -> bool:
        return location.startswith(b"/") and not (location + b"/").startswith(base)

    async def without_base(scope: Scope, receive: Receive, send: Send) -> None:
        # Datasette would strip it too, but then doubles it in facet, paging and export links.
        path = scope["raw_path"]
        while (path + b"/").startswith(base):
            path = b"/" + path[len(base) :]
        scope = {**scope, "raw_path": path, "path": unquote(path)}
        await app(scope, receive, on_start(send, keep_redirects_inside))

    return app if base == b"/" else without_base
