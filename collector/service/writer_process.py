"""The writer's process, which has a core and a GIL apart from the live reader's."""

import fcntl
import logging
import os
import signal
import socket
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import NoReturn

from collector.core.errors import HoofprintError
from collector.core.lifetime import stop_signals
from collector.core.settings import Settings
from collector.service.writer import BUSY_SECONDS, Writer
from collector.service.writer_link import Link, answer, remote_link
from collector.store.database import open_for_writing

log = logging.getLogger(__name__)


class WriterProcess:
    """A fork, so that the two processes share the memory of their code. It waits for `run`.

    Make it before any thread or SQLite connection, since neither survives a fork.
    """

    def __init__(self, settings: Settings) -> None:
        self._channel, channel = Pipe()
        self._lifeline, lifeline = socket.socketpair()
        self._has_run = False
        self.pid = os.fork()
        if not self.pid:
            self._channel.close()
            self._lifeline.close()
            _live(settings, channel, lifeline)
        channel.close()
        lifeline.close()

    def run(self, link: Link, lock: int) -> None:
        """Let it write until the buffer is closed and empty.

        It shares the collector's lock, so that no other collector starts while it may still commit.
        """
        self._has_run = True
        with suppress(ConnectionError):  # It may have died already, which its exit code tells.
            socket.send_fds(self._lifeline, [b"start"], [lock])
        try:
            answer(link, self._channel)
        finally:
            self._lifeline.close()
            code = self._wait()
        if code:
            how = f"signal {-code}" if code < 0 else f"exit code {code}"
            raise HoofprintError(
                f"The collector's writing process ended with {how}; the system may have run out "
                "of memory. The next start reads the unwritten finishes again, or reports a gap."
            )

    def close(self) -> None:
        """End it. One that has run and not ended yet may hang on the disk, and is not awaited."""
        self._lifeline.close()
        if not self._has_run:
            self._wait()

    def _wait(self) -> int:
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


def _live(settings: Settings, channel: Connection, lifeline: socket.socket) -> NoReturn:
    try:
        # Ctrl-C and systemd signal both processes, and this one must first write what waits.
        for number in stop_signals():
            signal.signal(number, signal.SIG_IGN)
        _, lock, _, _ = socket.recv_fds(lifeline, 16, 1)
        if lock:
            _end_with(lifeline)
            _write(settings, remote_link(channel))
    finally:
        os._exit(1)


def _write(settings: Settings, link: Link) -> None:
    """Exits with the connection open: closing it could delete the log of a file that replaced ours.

    The main process has a connection too, and leaves the file in order.
    """
    try:
        db = open_for_writing(settings.store_db_path, BUSY_SECONDS)
        Writer(settings, db, link).run()
        os._exit(0)
    except HoofprintError as error:
        link.note_end(str(error))
    except Exception as error:
        log.exception("The writer died.")
        link.note_end(f"The collector stopped on an internal error: {error!r}")


def _end_with(lifeline: socket.socket) -> None:
    """However the main process ends, the system closes its end of the lifeline, and signals that.

    A thread that waited for it would make every malloc and mutex of SQLite's take a real lock.
    """

    def end_if_closed(*_: object) -> None:
        if lifeline in wait([lifeline], timeout=0):  # The start's own signal may come late.
            os._exit(1)

    signal.signal(signal.SIGIO, end_if_closed)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
