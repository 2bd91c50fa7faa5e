"""`hoofprint serve`: replace this process by the console, which `collector` never imports."""

import os
import sys

import click

from collector.cli.options import ListsSettings, with_settings
from collector.core.settings import Settings

# By default, glibc keeps for each thread the most memory that its largest query has ever needed.
_FRUGAL_MALLOC = {"MALLOC_ARENA_MAX": "1", "MALLOC_TRIM_THRESHOLD_": str(128 * 1024)}


@click.command(cls=ListsSettings)
@with_settings("REDIS_URL", "QUEUE_PREFIX", "STORE_DB_PATH", "SERVER_HOST", "SERVER_PORT")
@click.option("--fleet", is_flag=True, help="Read CLICKHOUSE_URL, and no file and no Redis.")
def serve(settings: Settings, fleet: bool) -> None:
    """Run the console and the JSON API."""
    command = [sys.executable, "-P", "-m", "datasette_plugins", *["--fleet"] * fleet]
    os.execve(sys.executable, command, _FRUGAL_MALLOC | os.environ)
