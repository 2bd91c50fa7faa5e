"""Putting the read side together: Datasette, our plugins, and the layers around them."""

import asyncio

from datasette.plugins import pm

from collector.settings import Settings
from datasette_plugins import api, console, error_pages, live, mistakes
from datasette_plugins.history import functions
from datasette_plugins.site import Site
from datasette_plugins.web import access, base_url, probes, rate_limit, visits
from datasette_plugins.web.asgi import App

_PLUGINS = (functions, api, mistakes, error_pages, console, live)
# Outermost first. They are not `asgi_wrapper` hooks, because their order is what protects
# the history, and hooks of other installed plugins could come between them.
_LAYERS = (base_url, probes, rate_limit, access, visits)


def build(settings: Settings) -> App:
    """The application, or a HoofprintError if these settings or this file cannot be served."""
    for plugin in _PLUGINS:
        pm.register(plugin)
    site = Site(settings)
    app: App = site.app()
    for layer in reversed(_LAYERS):
        app = layer.wrap(site, app)
    asyncio.run(site.warm_up())
    return app
