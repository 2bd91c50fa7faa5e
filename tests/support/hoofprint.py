"""The real `hoofprint` command, as a user runs it."""

import contextlib
import os
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import httpx
from prometheus_client.parser import text_string_to_metric_families

from scripts.install_programs import SEARCH_PATH
from tests.support.forking import Fork
from tests.support.processes import Process, free_port, program
from tests.support.waiting import PATIENCE_SECONDS

_TEMPLATE_CACHE = TemporaryDirectory(prefix="hoofprint-templates-")
COMMAND = Path(sys.executable).with_name("hoofprint")
_QUICK = {
    "STORE_FLUSH_MILLIS": 20,
    "WORKLOAD_METRICS_POLL_SECONDS": 0.1,
    "METRICS_POLL_SECONDS": 0.2,
    "RATE_LIMIT_PER_SECOND": 0,
    "_HOOFPRINT_TEMPLATE_CACHE": _TEMPLATE_CACHE.name,
}


class Hoofprint(Process):
    """`hoofprint run`, `collect`, `serve` or `demo`, with a file and ports of its own.

    Keywords are settings; None leaves one at the product's default. Changes to `.env` count
    from the next start. Without a REDIS_ setting it points at a port where nothing listens.
    With an `executable`, such as COMMAND, it starts from nothing and not as a `Fork`.
    """

    may_fork = False  # Only tests set it. A benchmark would measure too little memory.

    def __init__(self, directory, command="run", *arguments, executable=None, **settings):
        self._executable = executable or COMMAND
        self._forks = self.may_fork and not executable
        own = {
            "STORE_DB_PATH": directory / "history.db",
            "SERVER_PORT": free_port(),
            "METRICS_PORT": free_port(),
            "REDIS_ADDR": None if settings.get("POSTGRES_URL") else f"127.0.0.1:{free_port()}",
        }
        system = {"PATH": SEARCH_PATH, "HOME": directory, "TMPDIR": directory, "LANG": "C.UTF-8"}
        env = _environment(system | _QUICK | own | settings)
        super().__init__([self._executable, command, *arguments], directory, env)
        self.db_path = directory / env.get("STORE_DB_PATH", "history.db")
        self.url = f"http://127.0.0.1:{env['SERVER_PORT']}"
        self.metrics_url = f"http://127.0.0.1:{env['METRICS_PORT']}"
        only = {"collect": [self.metrics_url], "serve": [self.url], "ship": []}
        self._urls = only.get(command, [self.metrics_url, self.url])
        # Plain HTTP only; loading the certificate store would slow every test.
        self.http = httpx.Client(
            base_url=self.url, timeout=PATIENCE_SECONDS, trust_env=False, verify=False
        )

    def start(self, wait=True):
        super().start()
        if wait:
            self.wait_until(self._is_ready, ignoring=httpx.TransportError)
        return self

    def _spawn(self, command, env, *files):
        # Python reads its own variables only when it starts.
        if self._forks and not any(name.startswith("PYTHON") for name in env):
            return Fork(command, self.directory, env, files)
        return super()._spawn(command, env, *files)

    def _is_ready(self):
        return all(self.http.get(f"{url}/ready").is_success for url in self._urls)

    def get(self, path, **params):
        """The console's reply, whatever its status. `.http` is the client, for anything more."""
        return self.http.get(path, params=params or None)

    def json(self, path, **params):
        """The body of a reply that must be a 200."""
        reply = self.get(path, **params)
        assert reply.status_code == 200, f"{reply.url} gave {reply.status_code}: {reply.text}"
        return reply.json()

    def samples(self, prefix=""):
        """The Prometheus samples (`.name`, `.labels`, `.value`) of the sides that run.

        Parsing is slow, so a test that polls should name the `prefix` of those that it wants.
        """
        pages = (self.http.get(f"{url}/metrics").raise_for_status().text for url in self._urls)
        lines = (line for page in pages for line in page.split("\n") if line.startswith(prefix))
        families = text_string_to_metric_families("\n".join(lines))
        return [sample for family in families for sample in family.samples]

    def metric(self, name, /, **labels):
        """The sum of the series that have these labels, or None if there is none."""
        values = [
            sample.value
            for sample in self.samples(name)
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def rows(self, sql, *parameters):
        """Query the history file read-only; each row is a dict."""
        uri = f"{self.db_path.as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(uri, uri=True, timeout=PATIENCE_SECONDS)) as db:
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute(sql, parameters)]

    def count(self, where="true", *parameters):
        """How many rows of `jobs` meet a condition."""
        return self.rows(f"select count(*) as n from jobs where {where}", *parameters)[0]["n"]

    def call(self, *arguments, input="", timeout=2 * PATIENCE_SECONDS, **settings):
        """Run a one-shot command on the same settings; returns the CompletedProcess."""
        command = [str(part) for part in (self._executable, *arguments)]
        with TemporaryFile("w+") as stdin, TemporaryFile("w+") as out, TemporaryFile("w+") as error:
            stdin.write(input)
            stdin.seek(0)
            process = self._spawn(command, _environment(self.env | settings), stdin, out, error)
            try:
                process.wait(timeout)
            finally:
                process.send_signal(signal.SIGKILL)
            out.seek(0)
            error.seek(0)
            return subprocess.CompletedProcess(command, process.poll(), out.read(), error.read())

    def children(self):
        """The process ids of what `run` or `demo` started."""
        found = subprocess.run([program("pgrep"), "-P", str(self.pid)], capture_output=True)
        return [int(pid) for pid in found.stdout.split()]

    def kill(self):
        """SIGKILL, for both sides too, which have process groups of their own."""
        for pid in self.children() if self.running else ():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        super().kill()

    def close(self):
        super().close()
        self.http.close()


def _environment(values):
    return {name: str(value) for name, value in values.items() if value is not None}
