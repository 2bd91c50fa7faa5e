"""`hoofprint backfill`: record the finished jobs that the queues still retain."""

import time
from contextlib import closing
from dataclasses import replace

import click

from collector.cli.copying import copying
from collector.cli.options import filled, with_settings
from collector.cli.terminal import progress, say
from collector.core.errors import HoofprintError, Refused
from collector.core.settings import Settings, glob_matcher
from collector.core.wording import counted, some_of
from collector.model.queues import Queue, QueueNames
from collector.model.record import STATES, Record
from collector.query.filters import parse_time
from collector.sources.connect import connect
from collector.sources.retained import RetainedJobs
from collector.sources.source import Source
from collector.store import meta
from collector.store.prefix import recorded_prefix
from collector.store.write import identity, rows
from collector.store.write.bulk_insert import KNOWN, SWEPT, BulkInserter

_NO_END = 2**53 - 1  # A worker's clock may be years ahead.


@click.command()
@with_settings("REDIS_URL", "QUEUE_PREFIX", "STORE_DB_PATH")
@click.option(
    "--since",
    type=parse_time,
    metavar="TIME",
    help="Only jobs finished since: 2h, 2026-01-31T14:00Z.",
)
@click.option(
    "--queue",
    "wanted",
    multiple=True,
    type=filled,
    metavar="NAME",
    help="Only this queue: a name or a glob. Repeatable.",
)
def backfill(settings: Settings, since: int | None, wanted: tuple[str, ...]) -> None:
    """Record the finished jobs that the queues still retain.

    Works beside a running collector, and can be interrupted and run again.
    """
    settings = replace(settings, queue_include=wanted or settings.queue_include)
    names = QueueNames(settings, recorded_prefix(settings.store_db_path))
    with closing(connect(settings, names)) as source:
        queues = _find(source, wanted)
        retained = RetainedJobs(source, settings, "backfill", time.sleep)
        with copying(settings) as inserter:
            # Only now, since a mistyped prefix would name this file's queues for ever.
            meta.settle_first_prefix(inserter.db, settings.queue_prefix[0])
            _copy(source, retained, queues, since or 0, inserter)


def _find(source: Source, wanted: tuple[str, ...]) -> list[Queue]:
    names = source.names
    if names.listed() is None:
        say(f"Searching {source.name} for queues, at about a million keys a minute.", err=True)
    queues = sorted(source.queues(time.sleep), key=lambda queue: queue.label)
    labels = [queue.label for queue in queues]
    missing = [name for name in wanted if not any(map(glob_matcher((name,)), labels))]
    if missing or not queues:
        which = f" named {some_of(missing)}" if missing else ""
        raise HoofprintError(
            f"Found no queue{which} under the prefix {some_of(names.prefixes)}, or QUEUE_EXCLUDE "
            "leaves it out. `hoofprint check` lists the queues and prefixes."
        )
    return queues


def _copy(
    source: Source, retained: RetainedJobs, queues: list[Queue], since: int, inserter: BulkInserter
) -> None:
    def needed(stubs: list[Record]) -> list[Record]:
        unknown = identity.worth_reading(inserter.db, stubs)
        inserter.left_out[KNOWN] += len(stubs) - len(unknown)
        return unknown

    counts: dict[tuple[Queue, str, int, int], int] = {}  # By queue, state and span of time.
    failures = []
    for queue in queues:
        for state in STATES:
            gone = rows.refused_spans(inserter.db, state, [queue.label]).get(queue.label, range(0))
            first, after = max(since, gone.start), max(since, gone.stop)
            try:
                for span in ((since, first - 1), (after, _NO_END)):
                    counts[queue, state, *span] = source.count_finished(queue, state, *span)
                inserter.left_out[SWEPT] += source.count_finished(queue, state, first, after - 1)
            except Refused as error:
                failures.append(error)  # One broken queue does not stop the others.
    total = sum(counts.values())
    say(f"Reading {counted(total, 'finished job')} of {counted(len(queues), 'queue')}.", err=True)
    with progress(total) as advance:
        for part in filter(counts.get, counts):
            for page in retained.pages(*part, needed):
                inserter.add(page.records)
                advance(page.listed)
    if failures:
        raise failures[0]
