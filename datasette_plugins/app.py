"""Putting the read side together: Datasette, our plugins, and the layers around them."""

import asyncio

import uvicorn
from datasette.plugins import pm

from collector.core.settings import Settings
from datasette_plugins import api, console, error_pages, fleet, live, login, mcp_server
from datasette_plugins.console.stock import cells, csv_escape, jobs_table
from datasette_plugins.site import Site
from datasette_plugins.web import (
    access,
    base_url,
    long_headers,
    probes,
    proxy,
    rate_limit,
    request_context,
)
from datasette_plugins.web.asgi import App
from datasette_plugins.writing import forms

_PLUGINS = (
    *(api, mcp_server, login, forms, error_pages, console, csv_escape),
    *(cells, jobs_table, live, fleet),
)
# Outermost first. They are not `asgi_wrapper` hooks, because their order is what protects
# the history, and hooks of other installed plugins could come between them.
_LAYERS = (proxy, long_headers, base_url, probes, rate_limit, access, request_context)


def build(settings: Settings, *, is_fleet: bool = False) -> App:
    """The application, or a HoofprintError if these settings or this file cannot be served."""
    for plugin in _PLUGINS:
        if not pm.is_registered(plugin):  # All the sites of a process share them.
            pm.register(plugin)
    site = Site(settings, is_fleet=is_fleet)
    app: App = site.app()
    for layer in reversed(_LAYERS):
        app = layer.wrap(site, app)
    asyncio.run(site.invoke_startup())
    return app


def server(settings: Settings, *, is_fleet: bool = False) -> uvicorn.Server:
    config = uvicorn.Config(
        build(settings, is_fleet=is_fleet),
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,  # web/proxy.py reads them, as it must see the proxy's own address.
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)
