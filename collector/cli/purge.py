"""`hoofprint purge`: erase jobs so that their text is nowhere in the file."""

import sqlite3
from contextlib import closing

import click

from collector.cli import purge_fleet
from collector.cli.filter_flags import with_filters
from collector.cli.options import with_settings
from collector.cli.terminal import Table, confirm, progress, say
from collector.core.errors import HoofprintError, UsageError
from collector.core.settings import Settings
from collector.core.wording import counted
from collector.fleet.purge.erase import carry_out
from collector.fleet.purge.scan import Purge
from collector.fleet.shipping.shipper import connect
from collector.query.erasure import Erasure
from collector.query.filters import Filters
from collector.store.actions import SqliteActions
from collector.store.database import open_for_reading, open_for_writing
from collector.store.purge.erase import erase
from collector.store.purge.scan import Matches, find
from collector.store.purge.scrub import scrub
from collector.store.read.connection import Connection
from collector.store.read.finishes import SqliteFinishes

_SHOWN = 10


@click.command()
@with_settings("STORE_DB_PATH")
@with_filters
@click.option("--substring", is_flag=True, help="Find WORDS in longer words and keys too.")
@click.option("--fleet", is_flag=True, help="Erase from ClickHouse alone, for every instance.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
def purge(settings: Settings, filters: Filters, substring: bool, fleet: bool, yes: bool) -> None:
    """Erase the jobs that match, from the file's very bytes.

    WORDS match the values that your application wrote, also in errors, logs and options.
    --query erases by an exact value, such as one e-mail address or data.customer.id:42.
    Shows what it found and asks first.
    """
    if filters.is_empty():
        raise UsageError("Give WORDS or a filter. To erase all history, delete the file instead.")
    if filters.query and (filters.q or substring):
        raise UsageError("--query takes neither WORDS nor --substring. Put the words in the query.")
    wanted = Purge(filters, substring)
    erasure = Erasure(filters, substring)
    if fleet:
        _purge_fleet(settings, wanted, yes)
        return
    path = settings.store_db_path
    with closing(open_for_reading(path)) as db:
        group = filters.error_group
        purge_fleet.refuse_earlier_id(group, SqliteActions(db).selected_by(group))
        with progress(db.execute("select count(*) from jobs").fetchone()[0]) as advance:
            found = find(db, erasure, advance)
        _preview(db, found)
        shipped = purge_fleet.of_this_instance(db, wanted, found)
    in_clickhouse = purge_fleet.preview_if_reachable(settings, shipped) if shipped else 0
    if not yes:
        _confirm(max(len(found.seqs) + len(found.unfinished), in_clickhouse))
    try:
        with closing(open_for_writing(path)) as db:
            say(f"Erased {counted(erase(db, found, erasure), 'job')}.")
        if shipped:
            purge_fleet.request(settings, shipped)
        scrub(path)
    except KeyboardInterrupt:
        raise HoofprintError("Interrupted. Run the same purge again to finish it.") from None
    say(f"Wiped the erased text from {path}. The queues and backups keep their own copies.")
    if shipped:
        purge_fleet.see_it_done(settings, shipped)


def _purge_fleet(settings: Settings, wanted: Purge, yes: bool) -> None:
    connect(settings, may_create=False).close()
    jobs = purge_fleet.preview(settings, wanted)
    if not yes:
        _confirm(jobs)
    say(f"Erased {counted(carry_out(settings, wanted), 'job')} from ClickHouse.")
    say("Each collector's file keeps its own copies, and ships those that it has not shipped yet.")


def _preview(db: sqlite3.Connection, found: Matches) -> None:
    jobs = len(found.seqs)
    if jobs:
        say(f"Found {counted(jobs, 'job')}" + (". The newest:" if jobs > _SHOWN else ":"))
        Table().print(SqliteFinishes(Connection(db)).table.page(found.seqs[:_SHOWN], _SHOWN).rows)
    elif not found.unfinished and not found.attempts:
        say("No stored job matches. Summaries and free space may still hold the text.")
    if found.unfinished:
        say(
            f"Found {counted(len(found.unfinished), 'unfinished job')}. What those still do, "
            "their finish included, will not be recorded either."
        )
    if found.attempts:
        say(f"Found {counted(len(found.attempts), 'failed attempt')}.")
    if found.unsearchable:
        say(
            f"In {found.unsearchable:,} of them the words are in a stack trace or another "
            "field that a search does not cover."
        )
    if found.near_misses:
        say(
            f"This leaves {counted(found.near_misses, 'job')} with the text inside longer words, "
            "keys or stack frames. --substring erases those too."
        )
    if found.with_cut_payload:
        say(
            f"This leaves {counted(found.with_cut_payload, 'job')} whose payload or result was cut "
            "and lacks the path, but holds that key and value. Purge those by their words."
        )


def _confirm(jobs: int) -> None:
    question = f"Erase {counted(jobs, 'job')} for good?" if jobs else "Wipe those?"
    if not confirm(question):
        raise HoofprintError("Nothing was erased. Answer y, or pass --yes.")
