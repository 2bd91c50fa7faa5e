"""The collector's port: metrics and health checks, none of which touches the source or the file."""

import gzip
import io
import logging
import socket
import socketserver
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from collector.core.errors import HoofprintError
from collector.core.values import Endpoint
from collector.service.metrics.collector import Metrics
from collector.service.metrics.exposition import queue_families

log = logging.getLogger(__name__)

PROBES = ("/health", "/healthz", "/ready", "/readyz")


def exposition(metrics: Metrics) -> bytes:
    body = io.BytesIO()
    body.writelines(map(str.encode, queue_families(metrics.queues)))
    body.write(generate_latest(metrics.registry))
    return body.getvalue()


class MetricsServer(ThreadingHTTPServer):
    def __init__(self, address: Endpoint, metrics: Metrics) -> None:
        self.metrics = metrics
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
                body = exposition(self.server.metrics)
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
