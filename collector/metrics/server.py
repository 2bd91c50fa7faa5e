"""The collector's port: metrics and health checks, none of which touches Redis or the file."""

import gzip
import logging
import socket
import socketserver
import sys
import threading
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector

from collector.errors import HoofprintError
from collector.values import Endpoint

log = logging.getLogger(__name__)

PROBES = ("/health", "/healthz", "/ready", "/readyz")


class _Family(Collector):
    def __init__(self, family: Metric) -> None:
        self._family = family

    def collect(self) -> list[Metric]:
        return [self._family]


def _exposition(registry: CollectorRegistry) -> Iterator[bytes]:
    """The text format, a family at a time. Families of one name in a row share their heading."""
    previous = None
    for family in registry.collect():
        text = generate_latest(_Family(family))
        yield text.split(b"\n", 2)[2] if family.name == previous else text
        previous = family.name


class MetricsServer(ThreadingHTTPServer):
    def __init__(self, address: Endpoint, registry: CollectorRegistry) -> None:
        self.registry = registry
        self.one_scrape = threading.Lock()  # Rendering takes memory for every series.
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        try:
            super().__init__(address, _Handler)
        except OSError as error:
            raise HoofprintError(
                f"Cannot serve metrics on {address}: {error.strerror}. "
                "Choose another METRICS_PORT or METRICS_HOST."
            ) from error

    def server_bind(self) -> None:
        socketserver.TCPServer.server_bind(self)  # Skips a reverse look-up that can hang.

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A scraper that hangs up is not worth a traceback."""
        if not isinstance(sys.exception(), OSError):
            log.exception("Cannot answer on the metrics port.")


class _Handler(BaseHTTPRequestHandler):
    server: MetricsServer
    timeout = 30

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        status, body = HTTPStatus.OK, b"ok\n"
        headers = {"Content-Type": "text/plain; charset=utf-8"}
        if path == "/metrics":
            with self.server.one_scrape:
                body = b"".join(_exposition(self.server.registry))
            headers["Content-Type"] = CONTENT_TYPE_PLAIN_0_0_4
            if "gzip" in self.headers.get("Accept-Encoding", ""):
                body, headers["Content-Encoding"] = gzip.compress(body, 1), "gzip"
        elif path not in PROBES:
            status = HTTPStatus.NOT_FOUND
            body = b"This port serves /metrics. The console is on SERVER_PORT.\n"
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes and probes are not logged."""
