"""Putting the read side together: Datasette, our plugins, and the layers around them."""

import asyncio

from datasette.plugins import pm

from collector.core.settings import Settings
from datasette_plugins import (
    api,
    console,
    error_pages,
    fleet,
    live,
    login,
    mcp_server,
    request_guards,
)
from datasette_plugins.console.stock import cells, csv_escape, jobs_table
from datasette_plugins.site import Site
from datasette_plugins.web import (
    access,
    access_log,
    base_url,
    long_headers,
    probes,
    proxy,
    rate_limit,
    request_context,
)
from datasette_plugins.web.asgi import App
from datasette_plugins.writing import forms

_PLUGINS = (api, mcp_server, login, forms, request_guards, error_pages, console, csv_escape)
_FILE_PLUGINS = (cells, jobs_table, live)
# Outermost first. They are not `asgi_wrapper` hooks, because their order is what protects
# the history, and hooks of other installed plugins could come between them.
_LAYERS = (proxy, long_headers, base_url, probes, rate_limit, access_log, access, request_context)


def build(settings: Settings, *, is_fleet: bool = False) -> App:
    """The application, or a HoofprintError if these settings or this file cannot be served."""
    for plugin in (*_PLUGINS, *((fleet,) if is_fleet else _FILE_PLUGINS)):
        pm.register(plugin)
    site = Site(settings, is_fleet=is_fleet)
    app: App = site.app()
    for layer in reversed(_LAYERS):
        app = layer.wrap(site, app)
    asyncio.run(site.invoke_startup())
    return app
