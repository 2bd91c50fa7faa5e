"""The shipper's rounds: confirm the claim, send what has changed, and say how far it has come."""

import logging
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NoReturn

from collector.core.clock import now_ms
from collector.core.errors import UsageError
from collector.core.settings import Settings
from collector.fleet import migrations, schema
from collector.fleet.connection import ClickHouse, ClickHouseError, for_writing
from collector.fleet.purge import requests as purge_requests
from collector.fleet.shipping import claim as claims
from collector.fleet.shipping.actions import ActionExchange
from collector.fleet.shipping.claim import Claim, NameTaken, State
from collector.fleet.shipping.rows import RowSender
from collector.fleet.shipping.summaries import SummarySender
from collector.store import meta, outbox
from collector.store.database import transaction

log = logging.getLogger(__name__)

_BATCH_ROWS = 100_000
_LONGEST_PAUSE_SECONDS = 30


def instance_name(settings: Settings) -> str:
    if not settings.instance_name:
        raise UsageError(
            "Set INSTANCE_NAME, such as production-eu. It names this collector's rows."
        )
    return settings.instance_name


def connect(settings: Settings, *, may_create: bool = True) -> ClickHouse:
    """A connection for writing, with the tables in place."""
    store = for_writing(settings)
    try:
        if not may_create and not schema.stored_format(store):
            raise UsageError(
                f"ClickHouse at {store.address} has no history in the database {store.database}. "
                "Check the database in CLICKHOUSE_URL."
            )
        migrations.migrate(store)
    except BaseException:
        store.close()
        raise
    return store


class Shipper:
    """Ships one file over one connection. After any failure, a new one takes up the work."""

    def __init__(
        self, settings: Settings, db: sqlite3.Connection, store: ClickHouse, sets_ttl: bool = True
    ) -> None:
        """A command that ships only in passing may lack the shipper's CLICKHOUSE_TTL_DAYS."""
        # If a power cut undid the saving of a batch's bounds, its rows would be sent as new ones.
        db.execute("pragma synchronous = full")
        self._sets_ttl = sets_ttl
        self._settings = settings
        self._db = db
        self._store = store
        self._summaries: SummarySender | None = None
        self._actions = ActionExchange(settings, store, db)

    def ship(self, purge: Callable[[Settings, list[Path]], None] = purge_requests.fulfil) -> int:
        """Send all that has changed up to now, and carry out purges. Returns the rows sent."""
        # Listed first: a request that comes later may be about rows that this round still sends.
        requests = purge_requests.waiting(self._settings.store_db_path)
        sent = self._ship_changes()
        purge(self._settings, requests)
        return sent

    def _ship_changes(self) -> int:
        sent, goal = 0, None
        while True:
            state = claims.begin(self._db, instance_name(self._settings))
            claim = claims.confirm(self._store, self._db, state)
            goal = goal or outbox.last_id(self._db)
            last_id = state.batch_end or outbox.last_id(self._db, _BATCH_ROWS)
            sent += self._ship_batch(state, claim, last_id)
            if last_id >= goal or not last_id:  # A purge or a cap may have taken the goal's entry.
                return sent

    def _ship_batch(self, state: State, claim: Claim, last_id: int) -> int:
        """A `last_id` of 0 sends no rows, but the summaries and a sign of life."""
        db, is_repeat = self._db, state.batch_end is not None
        if last_id:
            with transaction(db):
                state.batch_end, state.is_all_in_outbox = last_id, False
                state.save(db)
                outbox.offer(db, last_id)
        summaries = earlier = self._summaries
        if not summaries or summaries.claim != claim.claim:
            summaries = self._summaries = SummarySender(self._store, db, state)
        summaries.send_small_tables(claim)  # First, so that the rows' error groups are there.
        self._actions.exchange(claim)
        sent = RowSender(self._store, db, state, claim).send(last_id, is_repeat=is_repeat)
        summaries.send_series(claim)

        claim.batches, claim.last_seen = state.batches + bool(last_id), now_ms()
        claim.lag_ms = outbox.lag_ms(db, after=last_id)
        claim.read_at = meta.get(db, meta.READING_AT)
        claim.watched_at = meta.get(db, meta.WATCHED_AT)
        if self._sets_ttl:
            claim.ttl_days = self._settings.clickhouse_ttl_days
        claim.publish(self._store)
        if last_id:
            with transaction(db):
                outbox.acknowledge(db, last_id)
                state.batches, state.batch_end = claim.batches, None
                state.save(db)
        if summaries is not earlier:
            schema.settle_ttl(self._store)
        return sent


def ship_for_ever(settings: Settings, db: sqlite3.Connection) -> NoReturn:
    """Ship in rounds, and outlast whatever ClickHouse does meanwhile."""
    usual_pause = pause = settings.clickhouse_ship_seconds
    purge = purge_requests.Background()
    while True:
        try:
            claims.begin(db, instance_name(settings))
            with closing(connect(settings)) as store:
                shipper = Shipper(settings, db, store)
                shipper.ship(purge)
                log.info("Shipping to ClickHouse at %s.", store.address)
                while True:
                    pause = usual_pause
                    time.sleep(pause)
                    shipper.ship(purge)
        except (ClickHouseError, NameTaken) as error:
            log.warning("%s The file keeps what has not been shipped.", error)
        except (sqlite3.Error, OSError) as error:
            log.warning("Cannot ship from %s: %s. Retrying.", settings.store_db_path, error)
        except Exception:  # If this process ended, `hoofprint run` would stop the collector too.
            log.warning("Shipping failed. Retrying.", exc_info=True)
        pause = min(2 * pause, max(usual_pause, _LONGEST_PAUSE_SECONDS))
        time.sleep(pause)
