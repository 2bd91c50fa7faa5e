"""Health, readiness and metrics, which need no login and no history; and timing of the rest."""

import re
import time

from datasette import Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from collector.service.metrics.server import PROBES
from datasette_plugins.internals import plugin_route_patterns
from datasette_plugins.metrics import REGISTRY, REQUEST_SECONDS
from datasette_plugins.site import Site
from datasette_plugins.web.asgi import App, Headers, Receive, Scope, Send, on_start

_METHODS = ("GET", "HEAD", "POST")
_DATASETTE_ROUTES = {
    "/": r"/$",
    "/static/{file}": r"(/-)?/static/",
    "/history": r"/history(\.\w+)?$",
    "/history/jobs": r"/history/jobs(\.\w+)?$",
    "/history/{name}": r"/history/",
    "/-/{page}": r"/-/",
}


def wrap(site: Site, app: App) -> App:
    patterns = plugin_route_patterns(site)
    labelled = [(_label(pattern), pattern) for pattern in patterns] + [*_DATASETTE_ROUTES.items()]
    routes = [(label, re.compile(pattern)) for label, pattern in labelled]

    async def probed(scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["raw_path"].decode()
        if path in PROBES:
            await Response.text("ok\n").asgi_send(send)
        elif path == "/metrics":
            page = generate_latest(REGISTRY)
            await Response(page, content_type=CONTENT_TYPE_PLAIN_0_0_4).asgi_send(send)
        else:
            route = next((label for label, pattern in routes if pattern.match(path)), "other")
            method = scope["method"] if scope["method"] in _METHODS else "other"
            started = time.perf_counter()

            def observe(status: int, headers: Headers) -> Headers:
                REQUEST_SECONDS.labels(method, route, status).observe(time.perf_counter() - started)
                return headers

            await app(scope, receive, on_start(send, observe))

    return probed


def _label(pattern: str) -> str:
    """`^/v1/jobs/(?P<id>.+)$` as `/v1/jobs/{id}`."""
    named = re.sub(r"\(\?P<(\w+)>[^)]*\)", r"{\1}", pattern)
    return re.sub(r"/\?|[$^\\]", "", named) or "/"
