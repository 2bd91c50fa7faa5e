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
class Side:
    """A child process: a command of `hoofprint`, and the settings that differ from ours."""

    command: str
    settings: dict[str, str] = field(default_factory=dict)


@click.command(cls=ListsSettings)
@with_settings(
    "REDIS_URL", "QUEUE_PREFIX", "STORE_DB_PATH", "SERVER_HOST", "SERVER_PORT", "METRICS_PORT"
)
def run(settings: Settings) -> None:
    """Run the collector and the console, and the shipper if CLICKHOUSE_URL is set."""
    supervise(settings)


def supervise(settings: Settings, sides: Sequence[Side] = ()) -> None:
    """Run the sides until a signal or until one ends. By default they are those of `run`."""
    if settings.server_port == settings.metrics_port:
        raise UsageError("SERVER_PORT and METRICS_PORT are the same. Give each its own port.")
    stop = threading.Event()
    stop_on_signals(stop)
    shipper = ["ship"] if settings.clickhouse_url else []
    sides = sides or [Side(command) for command in ("collect", "serve", *shipper)]
    processes = {_start(side): side for side in sides}
    try:
        while not stop.wait(0.1):
            for process, side in list(processes.items()):
                if (code := process.poll()) is None:
                    continue
                if side.command != "ship" or code >= 0:
                    _report_death(side.command, code)
                # Recording must not stop because the shipper was killed, as for its memory.
                log.warning("`hoofprint ship` ended with signal %d. Starting it again.", -code)
                _reap(process)
                processes[_start(side)] = processes.pop(process)
    finally:
        for process in processes:
            process.terminate()
        codes = [(side.command, _reap(process)) for process, side in processes.items()]
    for command, code in codes:
        # A side that gets SIGTERM before it has set its handler dies of it, which is no failure.
        if code not in (0, -signal.SIGTERM):
            _report_death(command, code)


def _start(side: Side) -> subprocess.Popen[bytes]:
    # -P keeps a folder named `collector` in the working directory from shadowing ours.
    # In its own session, a side gets one SIGTERM from us and no Ctrl-C from the terminal.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "collector", *side.command.split()],
        env=os.environ | side.settings | {PARENT_PIPE: "1"},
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
        sys.exit(code)  # The side has said why.
    how = f"signal {-code}" if code < 0 else f"exit code {code}"
    raise HoofprintError(f"`hoofprint {command}` ended with {how}, so the rest were stopped.")
