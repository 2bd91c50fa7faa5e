"""A webhook on loopback that keeps what Apprise posts to it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "t0ken-of-the-hook"


class Receiver(ThreadingHTTPServer):
    """It answers with `status`, or with `hangs` not until it is closed."""

    def __init__(self, status=200, hangs=False):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.notices, self.status, self.may_answer = [], status, threading.Event()
        self.url = f"json://127.0.0.1:{self.server_port}/{TOKEN}"
        if not hangs:
            self.may_answer.set()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.may_answer.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status = self.server.status
        self.server.notices.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.may_answer.wait()
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass
