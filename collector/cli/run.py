"""`hoofprint run`: the collector, the console and any shipper. If one process ends, all do."""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

import click

from collector.cli.options import ListsSettings, with_settings
from collector.core.errors import HoofprintError, UsageError
from collector.core.lifetime import PARENT_PIPE, stop_on_signals
from collector.core.settings import Settings

log = logging.getLogger(__name__)

_STOP_SECONDS = 25


@dataclass(frozen=True)
class ChildProcess:
    """A command of `hoofprint`, and the settings that differ from ours."""

    command: str
    settings: dict[str, str] = field(default_factory=dict)


@click.command(cls=ListsSettings)
@with_settings(
    "REDIS_URL", "QUEUE_PREFIX", "STORE_DB_PATH", "SERVER_HOST", "SERVER_PORT", "METRICS_PORT"
)
def run(settings: Settings) -> None:
    """Run the collector and the console, and the shipper if CLICKHOUSE_URL is set."""
    supervise(settings)


def supervise(settings: Settings, children: Sequence[ChildProcess] = ()) -> None:
    """Run the children until a signal or until one ends. By default they are those of `run`."""
    if settings.server_port == settings.metrics_port:
        raise UsageError("SERVER_PORT and METRICS_PORT are the same. Give each its own port.")
    stop = threading.Event()
    stop_on_signals(stop)
    shipper = ["ship"] if settings.clickhouse_url else []
    children = children or [ChildProcess(command) for command in ("collect", "serve", *shipper)]
    processes = {_start(child): child for child in children}
    try:
        while not stop.wait(0.1):
            for process, child in list(processes.items()):
                if (code := process.poll()) is None:
                    continue
                if child.command != "ship" or code >= 0:
                    _report_death(child.command, code)
                # Recording must not stop because the shipper was killed, as for its memory.
                log.warning("`hoofprint ship` ended with signal %d. Starting it again.", -code)
                _reap(process)
                processes[_start(child)] = processes.pop(process)
    finally:
        for process in processes:
            process.terminate()
        codes = [(child.command, _reap(process)) for process, child in processes.items()]
    for command, code in codes:
        # A child that gets SIGTERM before it has set its handler dies of it, which is no failure.
        if code not in (0, -signal.SIGTERM):
            _report_death(command, code)


def _start(child: ChildProcess) -> subprocess.Popen[bytes]:
    # -P keeps a folder named `collector` in the working directory from shadowing ours.
    # In its own session, a child gets one SIGTERM from us and no Ctrl-C from the terminal.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "collector", *child.command.split()],
        env=os.environ | child.settings | {PARENT_PIPE: "1"},
        stdin=subprocess.PIPE,
        start_new_session=True,
    )


def _reap(process: subprocess.Popen[bytes]) -> int:
    with process:  # Leaving closes its pipe and waits for it.
        try:
            process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
    return process.returncode


def _report_death(command: str, code: int) -> None:
    if code in (HoofprintError.exit_code, UsageError.exit_code):
        sys.exit(code)  # The child has said why.
    how = f"signal {-code}" if code < 0 else f"exit code {code}"
    raise HoofprintError(f"`hoofprint {command}` ended with {how}, so the rest were stopped.")
