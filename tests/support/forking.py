"""Starts the `hoofprint` command as a fork of a process that has already imported it.

The tests start it hundreds of times, and importing is most of a start. Each fork is still a process
of its own, with its session, environment, files, signals and exit code.
"""

import functools
import os
import signal
import socket
import subprocess
import sys
import time
from multiprocessing.connection import Connection, Pipe

_IMPORTED = ("collector.cli.collect", "collector.sources.redis.source")


class Fork:
    """As much of `subprocess.Popen` as the tests use. `files` are its three standard streams."""

    def __init__(self, command, directory, env, files):
        self._replies, theirs = Pipe()
        with theirs:
            socket.send_fds(_server(), [b"."], [each.fileno() for each in (theirs, *files)])
        self._replies.send((command, str(directory), env))
        self.args = command
        self.pid = self._replies.recv()
        self.returncode = None

    def poll(self, timeout=0):
        if self.returncode is None and self._replies.poll(timeout):
            self.returncode = self._replies.recv()
        return self.returncode

    def wait(self, timeout):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


@functools.cache
def _server():
    """The socket that takes requests. The server ends when this process closes it."""
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", __file__]
        ours_only = {"env": {"LANG": "C.UTF-8"}, "start_new_session": True}
        _server.process = subprocess.Popen(
            command, stdin=theirs, stdout=subprocess.DEVNULL, **ours_only
        )
    return ours


def _next_request():
    """Returns only in a new process, once for each request."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as requests:
        while descriptors := socket.recv_fds(requests, 1, 4)[1]:
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return descriptors
            for descriptor in descriptors:
                os.close(descriptor)
    os._exit(0)


def _serve():
    from collector.cli import main
    from collector.core.imports import import_program

    for module in _IMPORTED:
        import_program(module)
    replies, *files = _next_request()
    for number, descriptor in enumerate(files):
        os.dup2(descriptor, number)
        os.close(descriptor)
    with Connection(replies) as test:
        # Only a parent learns the exit code, so this process stays to pass it on.
        if pid := os.fork():
            test.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
        os.setsid()
        command, directory, env = test.recv()
        test.send(os.getpid())
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    sys.argv, sys.orig_argv = command, [sys.executable, *command]
    main(prog_name="hoofprint")


if __name__ == "__main__":
    _serve()
