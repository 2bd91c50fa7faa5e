"""`hoofprint search`: /v1/search on the file, for the terminal and for pipes."""

import json
from contextlib import closing

import click

from collector.commands.filter_flags import with_filters
from collector.commands.options import parse_count, with_settings
from collector.commands.terminal import Table, say, search_rows
from collector.history.coverage import caveats
from collector.history.database import open_for_reading
from collector.history.filters import Filters
from collector.history.search import newest
from collector.settings import Settings

_PAGE = 1000


@click.command()
@with_settings("STORE_DB_PATH")
@with_filters
@click.option(
    "--limit",
    type=parse_count,
    default="100",
    metavar="N",
    help="Most jobs to print; 0 prints all. Default: 100.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
def search(settings: Settings, filters: Filters, limit: int, as_json: bool) -> None:
    """Find finished jobs, newest first.

    Each of WORDS must start a word of the id, name, trace id, error or payload.
    '"Quoted words"' are an exact phrase.
    """
    with closing(open_for_reading(settings.store_db_path)) as db:
        table = Table()
        printed, before = 0, None
        # A page is read whole before it is printed, so a slow pipe holds no snapshot open.
        while seqs := newest(db, filters, min(_PAGE, limit - printed) if limit else _PAGE, before):
            rows = search_rows(db, seqs)
            if as_json:
                click.echo("".join(f"{json.dumps(row)}\n" for row in rows), nl=False)
            else:
                table.print(rows)
            printed, before = printed + len(seqs), seqs[-1]
            if printed == limit:
                if newest(db, filters, 1, before):
                    say(f"More jobs match than these {limit:,}. --limit 0 prints all.", err=True)
                break
        if not printed:
            for line in ("No stored job matches.", *caveats(db, filters)):
                say(line, err=True)
