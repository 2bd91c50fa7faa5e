"""`hoofprint ship`: copy the history file's changes to ClickHouse."""

import logging
import os
import sqlite3
import sys
import threading
from contextlib import closing

import click

from collector.cli.options import with_settings
from collector.cli.terminal import say
from collector.core.errors import UsageError
from collector.core.lifetime import has_parent, stop_on_signals, stop_with_parent
from collector.core.settings import Settings
from collector.core.wording import counted
from collector.fleet import schema
from collector.fleet.connection import check_installed
from collector.fleet.shipping import claim as claims
from collector.fleet.shipping.shipper import Shipper, connect, instance_name, ship_for_ever
from collector.store import disk, outbox
from collector.store.database import format_of, open_for_reading, open_for_writing
from collector.store.file_watch import FileWatch
from collector.store.lock import Locked, shipper_lock
from collector.store.schema import FORMAT

log = logging.getLogger(__name__)

_SIGNAL_SECONDS = 0.25


@click.command()
@with_settings("STORE_DB_PATH")
@click.option("--once", is_flag=True, help="Ship what waits now, then end.")
@click.option("--take-over", is_flag=True, help="Take INSTANCE_NAME from another file, then end.")
@click.option("--retire", is_flag=True, help="End this instance's shipping. Its history stays.")
def ship(settings: Settings, once: bool, take_over: bool, retire: bool) -> None:
    """Copy the history to ClickHouse, and keep it up to date.

    It needs CLICKHOUSE_URL and INSTANCE_NAME. `hoofprint run` starts it when they are set.
    """
    if retire:
        if take_over:
            raise UsageError("Give --retire or --take-over, not both.")
        _retire(settings)
        return
    check_installed(settings)
    instance_name(settings)
    if not settings.store_enabled:
        raise UsageError("Shipping needs STORE_ENABLED=true, because the file is its buffer.")
    if take_over:
        _take_over(settings)
    elif once:
        with shipper_lock(settings.store_db_path):
            _ship_once(settings, sets_ttl=True)
    else:
        _ship_until_stopped(settings)


def _open(settings: Settings) -> closing[sqlite3.Connection]:
    open_for_reading(settings.store_db_path).close()  # Refuses a file that is not there.
    return closing(open_for_writing(settings.store_db_path))


def _ship_once(settings: Settings, sets_ttl: bool = False) -> None:
    with _open(settings) as db, closing(connect(settings)) as store:
        rows = Shipper(settings, db, store, sets_ttl).ship()
    say(f"Shipped {counted(rows, 'row')} to ClickHouse at {store.address}.")


def _take_over(settings: Settings) -> None:
    with _open(settings) as db, closing(connect(settings)) as store:
        if found := claims.latest(store, instance_name(settings)):
            claims.allow_replacing(db, found)
    try:
        with shipper_lock(settings.store_db_path):
            _ship_once(settings)
    except Locked:
        say("The running shipper takes the name over within 30 seconds.")


def _retire(settings: Settings) -> None:
    """Each half works without the other, since either the file or ClickHouse may be gone."""
    path = settings.store_db_path
    if settings.clickhouse_url:
        name = instance_name(settings)
        with closing(connect(settings, may_create=False)) as store:
            if not (found := claims.latest(store, name)):
                raise UsageError(f"ClickHouse knows no instance {name!r}. Check INSTANCE_NAME.")
            if not found.is_retired and _is_shipped_as(settings, found):
                with shipper_lock(path):
                    _ship_once(settings)
                    found = claims.latest(store, name) or found
            claims.retire(store, found)
            schema.settle_ttl(store)
        say(f"Retired {name!r}. Its history stays in ClickHouse until it expires.")
        if not _is_shipped_as(settings, found):
            return
    with _open(settings) as db, shipper_lock(path):
        outbox.turn_off(db)
    say(f"{path} no longer keeps rows for ClickHouse. Unset CLICKHOUSE_URL to keep it so.")


def _is_shipped_as(settings: Settings, claim: claims.Claim) -> bool:
    if format_of(settings.store_db_path) != FORMAT:
        return False
    with closing(open_for_reading(settings.store_db_path)) as db:
        state = claims.saved_state(db)
    return bool(state and state.claim == claim.claim)


def _ship_until_stopped(settings: Settings) -> None:
    """The work is in a thread that we abandon at the end, which is safe at any moment."""
    path = settings.store_db_path
    stop = threading.Event()
    stop_on_signals(stop)
    stop_with_parent()
    if format_of(path) < FORMAT and not has_parent():
        log.info("Waiting for a collector to create or upgrade %s.", path)
    while disk.is_full(path) or format_of(path) < FORMAT:
        if stop.wait(_SIGNAL_SECONDS):
            return
    with shipper_lock(path):
        db = open_for_writing(path)
        files = FileWatch(path)
        threading.Thread(target=ship_for_ever, args=(settings, db), daemon=True).start()
        while not stop.wait(_SIGNAL_SECONDS):
            if change := files.change():
                log.warning("%s. Starting anew.", change)
                # As in the collector, closing the connection could delete another file's log.
                os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
