"""`hoofprint serve`: become the read side, which this package starts but never imports."""

import os
import sys

import click

from collector.commands.options import ListsSettings, with_settings
from collector.settings import Settings

# By default glibc gives each thread an arena, and each keeps what its largest query took.
_ALLOCATOR = {"MALLOC_ARENA_MAX": "1"}


@click.command(cls=ListsSettings)
@with_settings("REDIS_URL", "QUEUE_PREFIX", "STORE_DB_PATH", "SERVER_HOST", "SERVER_PORT")
def serve(settings: Settings) -> None:
    """Run the console and the JSON API."""
    command = [sys.executable, "-P", "-m", "datasette_plugins"]
    os.execve(sys.executable, command, _ALLOCATOR | dict(os.environ))
