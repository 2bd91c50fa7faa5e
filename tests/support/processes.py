"""Programs, ports and background processes."""

import contextlib
import fcntl
import functools
import os
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from scripts.install_programs import find
from tests.support.waiting import PATIENCE_SECONDS, wait_for

ROOT = Path(__file__).resolve().parents[2]

# Below every system's ephemeral range, so that no outgoing connection takes a port that we
# handed out, and even a cluster bus (port + 10,000) stays clear of both.
_PORTS = range(12_000, 22_000)
_PORTS_PER_BLOCK = 50


def program(name):
    """The path of a program in .tools/ or on PATH."""
    path = find(name)
    assert path, f"{name} is missing. `make programs` installs it."
    return path


def free_port():
    """A loopback port that no other test of this user is given while this process lives."""
    return next(port for port in _our_ports if _is_free(port))


def _claim_ports():
    """Claim blocks of ports by file locks, which end with the process however it ends."""
    locks = Path(tempfile.gettempdir(), f"hoofprint-test-ports-{os.getuid()}")
    descriptor = os.open(locks, os.O_CREAT | os.O_RDWR, 0o600)
    for first in _PORTS[::_PORTS_PER_BLOCK]:
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, first)
        except OSError:
            continue
        yield from range(first, first + _PORTS_PER_BLOCK)
    raise AssertionError("Every port for tests is taken.")


_our_ports = _claim_ports()


def _is_free(port):
    with socket.socket() as probe, contextlib.suppress(OSError):
        probe.bind(("127.0.0.1", port))
        return True
    return False


class Process:
    """A background process with a log, which a failing test shows.

    As a context manager it is started, and killed at the end.
    """

    recent = []  # noqa: RUF012  Those whose logs a failure would show; conftest.py prunes it.

    def __init__(self, command, directory, env=None):
        self.command = [str(part) for part in command]
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.env = env
        self.process = None
        descriptor, log_path = tempfile.mkstemp(".log", dir=directory)
        os.close(descriptor)
        self._log_path = Path(log_path)

    def start(self):
        assert not self.running, "It is running already."
        with self._log_path.open("ab") as log, Path(os.devnull).open("rb") as nothing:
            self.process = self._spawn(self.command, self.env, nothing, log, log)
        if self not in Process.recent:
            Process.recent.append(self)
        return self

    def _spawn(self, command, env, stdin, stdout, stderr):
        streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        return subprocess.Popen(
            command, cwd=self.directory, env=env, start_new_session=True, **streams
        )

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        """Standard output and error so far, over all starts."""
        return self._log_path.read_text(errors="replace")

    def wait_until(self, condition, **options):
        """`wait_for`, but failing at once if the process ends."""

        @functools.wraps(condition)
        def checked():
            assert self.running, f"It ended with exit code {self.process.returncode}."
            return condition()

        return wait_for(checked, **options)

    def wait(self, timeout=PATIENCE_SECONDS):
        """Wait for the end, and return the exit code."""
        return self.process.wait(timeout)

    def signal(self, number):
        self.process.send_signal(number)

    def stop(self):
        """SIGTERM; returns the exit code."""
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        """SIGKILL, for its process group."""
        if self.running:
            os.killpg(self.pid, signal.SIGKILL)
            self.wait()

    def restart(self):
        self.stop()
        return self.start()

    def close(self):
        self.kill()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()
