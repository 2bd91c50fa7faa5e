"""Whether the history would reach ClickHouse."""

from collections.abc import Iterator
from contextlib import closing

from collector.core.clock import MINUTE
from collector.core.errors import HoofprintError
from collector.core.settings import Settings
from collector.core.wording import counted
from collector.fleet import schema
from collector.fleet.connection import ClickHouse
from collector.fleet.purge import requests as purge_requests
from collector.fleet.shipping import claim as claims
from collector.fleet.shipping.shipper import instance_name
from collector.sources.findings import Finding, fail, ok, warn
from collector.store import outbox
from collector.store.database import format_of, open_for_reading
from collector.store.schema import FORMAT

_LONG_LAG = 5 * MINUTE


def is_shipped(settings: Settings) -> bool:
    """Whether the file keeps rows for a shipper, which may have settings of its own."""
    try:
        with closing(open_for_reading(settings.store_db_path, any_format=True)) as db:
            return outbox.is_on(db)
    except HoofprintError:  # The section on the file says what is wrong with it.
        return False


def check_shipping(settings: Settings) -> Iterator[Finding]:
    try:
        if settings.clickhouse_url:
            with closing(ClickHouse(settings)) as store:
                yield from _check_store(store, settings)
        if is_shipped(settings):
            yield from _check_outbox(settings)
    except HoofprintError as error:
        yield fail(str(error))


def _check_store(store: ClickHouse, settings: Settings) -> Iterator[Finding]:
    schema.check_server(store)
    yield ok(f"ClickHouse {store.client.server_version} answers at {store.address}.")
    found = None
    if schema.stored_format(store):
        days = schema.ttl_days(store)
        kept = f"for {days:g} days" if days else "for ever"
        names = counted(store.tuples("select count() from instances")[0][0], "instance")
        yield ok(f"The database {store.database} keeps the history of {names} {kept}.")
        found = claims.latest(store, settings.instance_name or "")
    else:
        yield ok(f"The database {store.database} has no tables yet. A shipper makes them.")
    if store.client.server_settings["readonly"].value != "0":
        yield warn("This user only reads, which suits `serve --fleet` but no shipper.")
        return
    state, replaces = claims.State(instance_name(settings), file=0), None
    if format_of(settings.store_db_path) == FORMAT:
        with closing(open_for_reading(settings.store_db_path)) as db:
            state, replaces = claims.saved_state(db) or state, claims.replaceable(db)
    if reason := claims.refusal(state, replaces, found):
        yield fail(reason)


def _check_outbox(settings: Settings) -> Iterator[Finding]:
    with closing(open_for_reading(settings.store_db_path)) as db:
        state, waiting, lag = claims.saved_state(db), outbox.size(db), outbox.lag_ms(db)
        lost = outbox.lost_rows(db)
    ships = f"This file ships as {state.instance if state else ''!r}"
    if lag > _LONG_LAG:
        yield warn(
            f"{ships}, but {counted(waiting, 'change')} of up to {lag // MINUTE:,} minutes ago "
            "did not leave it, and retention keeps those rows. Read the shipper's log or, to ship "
            "no more, run `hoofprint ship --retire`."
        )
    else:
        waits = f"the shipper has {counted(waiting, 'change')} to send" if waiting else ""
        yield ok(f"{ships}, and {waits or 'nothing waits'}.")
    if requests := purge_requests.waiting(settings.store_db_path):
        yield warn(f"ClickHouse has yet to hear of {counted(len(requests), 'purge')}.")
    if lost:
        yield warn(f"A cap deleted {counted(lost, 'row')} unshipped; see /v1/gaps.")
