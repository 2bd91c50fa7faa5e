"""What `hoofprint serve` serves, on a thread of the test's own process."""

import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from collector.core.settings import load
from tests.support.hoofprint import Hoofprint
from tests.support.waiting import PATIENCE_SECONDS


class Console(Hoofprint):
    """Takes the place of `Hoofprint(directory, "serve", ...)` without the cost of a process.

    The consoles of a process share their metrics and logging, and SQLite's heap has no limit.
    A test of those, or of starting and stopping, needs the real process.
    """

    def __init__(self, directory, *flags, **settings):
        super().__init__(directory, "serve", *flags, **settings)
        self._thread = None

    def start(self):
        from datasette_plugins import app  # Most test processes never need Datasette.
        from datasette_plugins.history import file

        file._HEAP_BYTES = 0  # The limit would hold for every later test of this process.
        settings = load(self.env | {"STORE_DB_PATH": str(self.db_path)})
        cache = {"_HOOFPRINT_TEMPLATE_CACHE": self.env["_HOOFPRINT_TEMPLATE_CACHE"]}
        # It runs an event loop, which this thread cannot while Playwright is in use.
        with mock.patch.dict(os.environ, cache), ThreadPoolExecutor(1) as builder:
            built = builder.submit(app.server, settings, is_fleet="--fleet" in self.command)
            self._server = built.result()
        listener = socket.create_server((settings.server_host, settings.server_port))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        return self

    @property
    def running(self):
        return self._thread is not None and self._thread.is_alive()

    @property
    def log(self):
        raise AssertionError("Use caplog, or a real `hoofprint serve`.")

    def samples(self, prefix=""):
        raise AssertionError("Metrics need a real `hoofprint serve`.")

    def stop(self):
        if self.running:
            self._server.should_exit = self._server.force_exit = True
            self._thread.join(PATIENCE_SECONDS)
            del self._server  # Its threads and connections end when it is collected.

    kill = stop
