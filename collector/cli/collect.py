"""`hoofprint collect`: the write side alone."""

import os
import sys
import threading

import click

from collector.cli.options import ListsSettings, with_settings
from collector.core.lifetime import stop_on_signals, stop_with_parent
from collector.core.settings import Settings
from collector.service.service import Service


@click.command(cls=ListsSettings)
@with_settings("REDIS_URL", "QUEUE_PREFIX", "STORE_DB_PATH", "SERVER_HOST", "METRICS_PORT")
def collect(settings: Settings) -> None:
    """Follow the queues, record their finishes and serve metrics."""
    stop = threading.Event()
    stop_on_signals(stop)
    service = Service(settings, stop)  # It forks, which must come before any thread.
    stop_with_parent()
    if service.run():
        # A new process image drops every connection to the lost file without closing it.
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
