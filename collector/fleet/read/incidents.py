"""Incidents, from the views `present_incidents` and `instances`."""

from typing import Any

from collector.fleet.connection import ClickHouse
from collector.fleet.read import keys
from collector.fleet.read.actions import ClickHouseActions
from collector.fleet.read.scope import scope
from collector.fleet.read.topic import Topic
from collector.history.incidents import STORED, IncidentRow, Incidents, incident_row
from collector.history.instances import Instances
from collector.history.page import Page
from collector.history.time_ranges import end_of
from collector.query.filters import Filters

_SELECT = f"select {', '.join(STORED)}, file, instance from present_incidents"
_SEARCH = """
where (empty({kinds:Array(String)}) or has({kinds:Array(String)}, kind))
  and (closed_at is null) = {open:Bool}
  and (closed_at is null or closed_at >= {since:Int64})
  and {until:Int64} > greatest(started_at, {since:Int64})
"""
_IDS = ("id", "follows")
_ORDER = "order by opened_at desc, id desc, instance, file"


def _row(stored: dict[str, Any]) -> IncidentRow:
    """An id is unique in one file only."""
    ids = {name: stored[name] and keys.join(stored[name], stored["file"]) for name in _IDS}
    return incident_row(stored | ids)


class ClickHouseIncidents(Topic, Incidents):
    def __init__(self, store: ClickHouse) -> None:
        super().__init__(store)
        self.actions = ClickHouseActions(store)

    def stored(
        self,
        filters: Filters,
        is_open: bool,
        kinds: tuple[str, ...] | None,
        limit: int,
        offset: int,
    ) -> Page[IncidentRow]:
        chosen = scope(filters, "queue")
        found = self._page(
            f"{_SELECT} {_SEARCH} and {chosen.sql} {_ORDER}",
            limit,
            offset,
            kinds=list(kinds or ()),
            open=is_open,
            since=end_of(filters.since_ms or 0),
            until=end_of(filters.until_ms),
            **chosen.values,
        )
        return Page(list(map(_row, found.rows)), found.has_more)

    def get(self, id: int, instances: Instances = None) -> IncidentRow | None:
        own_id, file = keys.split(id)
        if own_id:
            chosen, where = scope(Filters()), "id = {id:Int128} and file = {file:UInt32}"
        else:
            chosen, where = scope(Filters(instance=instances)), "id = {file:UInt32}"
        sql = (
            f"{_SELECT} where {where} and {chosen.sql} order by opened_at desc limit 1 by instance"
        )
        found = self._store.rows(sql, id=own_id, file=file, **chosen.values)
        return _row(found[0]) if len(found) == 1 else None

    def last_watched_at(self, instances: Instances = None) -> int:
        chosen = scope(Filters(instance=instances))
        sql = f"select min(watched_at) from instances where {chosen.sql}"
        return int(self._store.tuples(sql, **chosen.values)[0][0])
