"""`hoofprint import`: copy in a bull-der-dash database."""

from pathlib import Path

import click

from collector.cli.copying import copying
from collector.cli.options import with_settings
from collector.cli.terminal import progress
from collector.core.settings import Settings
from collector.sources import bull_der_dash


@click.command("import")
@with_settings("STORE_DB_PATH")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def import_(settings: Settings, file: Path) -> None:
    """Copy in a bull-der-dash database, leaving that FILE untouched.

    Works beside a running collector, and can be interrupted and run again.
    """
    with (
        bull_der_dash.opened(file, settings) as source,
        copying(settings) as inserter,
        progress(source.count()) as advance,
    ):
        for records, left_out in source.batches():
            inserter.add(records)
            inserter.left_out.update(left_out)
            advance(len(records) + len(left_out))
