"""`python -m datasette_plugins`, the process that `hoofprint serve` runs."""

import gc
import logging
import os
import signal
import socket
import sys

from collector.core import logs
from collector.core.errors import HoofprintError
from collector.core.imports import import_without_numpy
from collector.core.lifetime import stop_with_parent
from collector.core.settings import Settings, load
from collector.core.values import Endpoint

log = logging.getLogger("datasette_plugins")


def main() -> None:
    # Uvicorn shuts down on these, then raises them again for the handlers that it found.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(0))
    stop_with_parent()
    try:
        settings = load(os.environ)
        logs.configure(settings)
        _serve(settings)
    except HoofprintError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)


def _serve(settings: Settings) -> None:
    # These take a second to import. By now the signal handlers are set, so a stop is clean.
    gc.disable()  # What the start makes lives until the end, so no collection need ever visit it.
    import_without_numpy("datasette_plugins.internals")
    from datasette_plugins import app

    server = app.server(settings, is_fleet="--fleet" in sys.argv)
    gc.freeze()
    gc.enable()
    address = Endpoint(settings.server_host, settings.server_port)
    listener = _listen(address)
    log.info("The console is at http://%s%s", address, settings.base_url)
    server.run([listener])


def _listen(address: Endpoint) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server(address, family=family, dualstack_ipv6=address.host == "::")
    except (OSError, ValueError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise HoofprintError(
            f"The console cannot listen on {address}: {reason}. "
            "Set another SERVER_PORT (--port) or SERVER_HOST (--host)."
        ) from error
    # Without this, a reply's body waits 40 ms for the client to acknowledge its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


main()
