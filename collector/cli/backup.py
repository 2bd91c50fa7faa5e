"""`hoofprint backup`: a consistent copy of the history, taken while the collector runs."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import click

from collector.cli.options import with_settings
from collector.cli.terminal import say
from collector.core.errors import HoofprintError, UsageError
from collector.core.settings import Settings
from collector.core.wording import counted, show_size, some_of
from collector.store.database import (
    bytes_in_use,
    damage_message,
    is_damage,
    open_for_reading,
    open_for_writing,
    peek,
)
from collector.store.disk import free_bytes
from collector.store.salvage import salvage


@click.command()
@with_settings("STORE_DB_PATH")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@click.option("--salvage", "is_salvage", is_flag=True, help="Copy what a damaged file still holds.")
def backup(settings: Settings, file: Path, is_salvage: bool) -> None:
    """Copy the history to a new FILE, also while the collector runs."""
    if file == Path("-"):
        raise UsageError("A backup cannot go to standard output. Name a file.")
    if os.path.lexists(file):
        raise UsageError(f"{file} exists already. Remove it, or choose another name.")
    # The format stays as it is, so that a backup before an upgrade allows a way back.
    with closing(open_for_reading(settings.store_db_path, any_format=not is_salvage)) as db:
        try:
            # Filling the disk for a moment would stop a collector that shares it.
            if (needed := int(1.1 * bytes_in_use(db))) > (free := free_bytes(file)):
                raise HoofprintError(
                    f"{file} needs about {show_size(needed)}, and its disk has {show_size(free)} "
                    "free. Choose another disk."
                )
            _copy(db, file, is_salvage)
        except (OSError, sqlite3.DatabaseError) as error:
            if is_damage(error):
                raise HoofprintError(damage_message(settings.store_db_path, error)) from error
            cause = getattr(error, "strerror", error)
            raise HoofprintError(
                f"Cannot write {file}: {cause}. Choose a writable folder with free space."
            ) from error
    with closing(peek(file)) as copy:
        (jobs,) = copy.execute("select count(*) from jobs").fetchone()
    say(f"Copied {counted(jobs, 'job')} to {file} ({show_size(file.stat().st_size)}).")


def _copy(db: sqlite3.Connection, target: Path, is_salvage: bool) -> None:
    """The target appears only once it is whole and on disk."""
    with tempfile.TemporaryDirectory(prefix=".hoofprint-backup-", dir=target.parent) as folder:
        partial = Path(folder).resolve() / "partial.db"
        if is_salvage:
            _salvage(db, partial)
        else:
            # One snapshot, without free pages. The backup API would start over at every write.
            db.execute("vacuum into ?", (str(partial),))
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.chmod(0o600)
        partial.rename(target)


def _salvage(db: sqlite3.Connection, path: Path) -> None:
    db.execute("begin")  # One snapshot of all tables.
    with closing(open_for_writing(path)) as new:
        if lost := salvage(db, new):
            say(f"Parts of {some_of(lost)} could not be read. Lost finishes are noted as gaps.")
