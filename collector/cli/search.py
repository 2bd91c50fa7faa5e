"""`hoofprint search`: /v1/search and /v1/unfinished on the file, for the terminal and for pipes."""

import json
import shlex
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import click

from collector.cli.filter_flags import with_filters
from collector.cli.options import filled, parse_count, with_settings
from collector.cli.terminal import Table, say
from collector.core.errors import UsageError
from collector.core.settings import Settings
from collector.core.wording import show_time
from collector.history import History
from collector.history.page import Page
from collector.history.statement import Names, read_coverage
from collector.query.filters import STATUSES, Filters
from collector.query.query_text import looser
from collector.store.database import open_for_reading
from collector.store.read import sqlite_history
from collector.store.read.connection import Connection

_PAGE = 1000


@click.command()
@with_settings("STORE_DB_PATH")
@with_filters
@click.option("--id", type=filled, metavar="ID", help="This job id.")
@click.option("--worker", type=filled, metavar="NAME", help="Last run by this worker.")
@click.option("--scheduler-id", type=filled, metavar="ID", help="Added by this job scheduler.")
@click.option("--unfinished", is_flag=True, help="First list the jobs that have no finish.")
@click.option(
    "--status",
    multiple=True,
    type=click.Choice(STATUSES, case_sensitive=False),
    help="Only unfinished jobs of this status. Repeatable.",
)
@click.option(
    "--limit",
    type=parse_count,
    default="100",
    metavar="N",
    help="Most jobs to print; 0 prints all. Default: 100.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@click.option(
    "--fleet", is_flag=True, help="Search every instance in CLICKHOUSE_URL, not the file."
)
def search(
    settings: Settings,
    filters: Filters,
    unfinished: bool,
    status: tuple[str, ...],
    limit: int,
    as_json: bool,
    fleet: bool,
) -> None:
    """Find finished jobs, newest first, and with --unfinished the others too.

    Each of WORDS must start a word of the id, name, trace id, payload, result, logs or errors.
    '"Quoted words"' are an exact phrase. --query finds one exact value, in any field.
    """
    unfinished = unfinished or bool(status)
    if unfinished and (filters.state or filters.min_duration_ms is not None):
        raise UsageError("An unfinished job has no --state or --min-duration-ms. Use --status.")
    with _history(settings, fleet) as history:
        printed = 0
        if unfinished:
            find_unfinished = partial(history.unfinished.search, filters, status or None)
            printed += _print_pages(find_unfinished, "key", as_json, limit)
        if not status:
            find = partial(history.finishes.search, filters)
            if printed and not as_json and find(1).rows:
                say("")
            printed += _print_pages(find, "record", as_json, limit)
        if not printed:
            _say_none_matches(history, filters, has_searched_unfinished=unfinished)
        coverage = read_coverage(
            history,
            filters,
            "unfinished" if status else "finishes",
            with_unfinished=unfinished or not printed,
            is_empty=not printed,
        )
        for note in coverage.warnings + ([] if printed else coverage.remarks):
            for line in (note, *note.details):
                say(line.text(show_time, Names.named), err=True)


@contextmanager
def _history(settings: Settings, is_fleet: bool) -> Iterator[History]:
    if is_fleet:
        # Imported here, so that a search of the file starts as quickly as it can.
        from collector.fleet import schema
        from collector.fleet.connection import ClickHouse
        from collector.fleet.read import clickhouse_history

        with closing(ClickHouse(settings)) as store:
            schema.check_readable(store)
            yield clickhouse_history(store)
    else:
        with closing(open_for_reading(settings.store_db_path)) as db:
            yield sqlite_history(Connection(db))


def _say_none_matches(history: History, filters: Filters, has_searched_unfinished: bool) -> None:
    if not has_searched_unfinished and history.unfinished.keys(filters, None, 1):
        say("No finished job matches, but an unfinished one does. Add --unfinished.", err=True)
    else:
        say("No stored job matches.", err=True)
    if filters.query and (loose := looser(filters.query)):
        say(f"Values match exactly. A looser search is --query {shlex.quote(loose)}", err=True)


def _print_pages(
    find: Callable[[int, int | None], Page[Any]], key: str, as_json: bool, limit: int
) -> int:
    """Print up to `limit` rows and return their number."""
    printed, before, table = 0, None, Table()
    while True:
        # A page is read whole before it is printed, so a slow pipe holds no snapshot open.
        page = find(min(_PAGE, limit - printed) if limit else _PAGE, before)
        if not page.rows:
            break
        if as_json:
            click.echo("".join(f"{json.dumps(row)}\n" for row in page.rows), nl=False)
        else:
            table.print(page.rows)
        printed, before = printed + len(page.rows), int(page.rows[-1][key])
        if printed == limit or not page.has_more:
            break
    if page.has_more:
        say(f"More jobs match than these {limit:,}. --limit 0 prints all.", err=True)
    return printed
