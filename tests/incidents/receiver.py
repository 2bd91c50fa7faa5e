"""A server on loopback that keeps what is sent to it: a webhook, or a stand-in for any service."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

TOKEN = "t0ken-of-the-hook"


class Request(NamedTuple):
    path: str
    headers: dict
    body: dict | None


class Receiver(ThreadingHTTPServer):
    """It answers with `status`, or with `hangs` not until it is closed."""

    def __init__(self, status=200, hangs=False):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests, self.status, self.may_answer = [], status, threading.Event()
        self.notices = []  # The bodies of the requests.
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.url = f"json://127.0.0.1:{self.server_port}/{TOKEN}"
        if not hangs:
            self.may_answer.set()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def clear(self):
        self.requests.clear()
        self.notices.clear()

    def __exit__(self, *_):
        self.may_answer.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status = self.server.status
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        self.server.requests.append(Request(self.path, dict(self.headers), body))
        self.server.notices.append(body)
        self.server.may_answer.wait()
        self.send_response(status)
        self.end_headers()
        self.wfile.write(b"ok" if "slack" in self.path else b'{"requestId": "r"}')

    do_GET = do_POST

    def log_message(self, *_):
        pass
