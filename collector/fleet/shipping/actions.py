"""Exchanging actions: the file's own go to ClickHouse, and those that concern it come home."""

import sqlite3
from dataclasses import replace

from collector.core.clock import DAY, HOUR, now_ms
from collector.core.settings import Settings
from collector.fleet import actions as in_fleet
from collector.fleet.connection import ClickHouse
from collector.fleet.shipping.claim import Claim
from collector.model.action import LOGOUT, MUTE, UNMUTE
from collector.query.erasure import PURGED
from collector.store import actions as in_file
from collector.store.bulk_sql import select_rows
from collector.store.database import as_json
from collector.store.write import actions

# An action's `version` is when it was inserted, by a clock that may be so far behind ours.
_CLOCKS_DIFFER = HOUR
_CONCERNING = f"instance in ('', {{instance:String}}) and kind != '{LOGOUT}'"
_NEWS = f"(version >= {{since:Int64}} and file != {{file:UInt32}} or details like '%{PURGED}%')"


class ActionExchange:
    """The first round fetches all actions, and each later one only those that are new."""

    def __init__(self, settings: Settings, store: ClickHouse, db: sqlite3.Connection) -> None:
        self._store = store
        self._db = db
        self._days = settings.store_totals_ttl_days
        self._since = 0
        self._shared: set[str] = set()  # The ids that both stores have.

    def exchange(self, claim: Claim) -> None:
        now = now_ms()
        theirs = in_fleet.where(
            self._store,
            f"{_CONCERNING} and {_NEWS if self._since else 'true'}",
            instance=claim.instance,
            file=claim.file,
            since=self._since,
        )
        ours = {id for (id,) in select_rows(self._db, "id", "actions")}
        # What the file has let expire stays away.
        kept_from = now - self._days * DAY if self._days else 0
        home = (a for a in theirs if a.id in ours or a.at >= kept_from or a.kind in (MUTE, UNMUTE))
        actions.add(self._db, *home)
        fetched = {action.id for action in theirs}
        if unsent := ours - self._shared - fetched:
            self._send(claim, unsent)
        self._shared, self._since = ours | fetched, now - _CLOCKS_DIFFER

    def _send(self, claim: Claim, ids: set[str]) -> None:
        own = in_file.where(self._db, "id in (select value from json_each(?))", as_json([*ids]))
        # Whoever ends the whole fleet's mute at one collector ends it for all.
        for_all = {m.id for m in in_fleet.where(self._store, f"kind = '{MUTE}' and instance = ''")}
        placed = (replace(a, instance="" if a.subject in for_all else claim.instance) for a in own)
        in_fleet.add(self._store, *placed, file=claim.file)
