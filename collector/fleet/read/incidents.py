"""Incidents, from the view `present_incidents`."""

from typing import Any

from collector.fleet.read import keys
from collector.fleet.read.actions import WithActions
from collector.fleet.read.topic import scope
from collector.history.incidents import STORED, IncidentRow, Incidents, Kinds, incident_row
from collector.history.instances import Instances
from collector.history.page import Page
from collector.model.keys import LAST_MS
from collector.query.filters import Filters

_SELECT = f"select {', '.join(STORED)}, file, instance from"
_CHOSEN = """present_incidents
where {} and (empty(:kinds) or has(:kinds, kind)) and (closed_at is null) = :open
  and (closed_at is null or closed_at >= :since_ms) and :until_ms > greatest(started_at, :since_ms)
"""
# Two collectors of one queue both see its trouble, so the incident that opened first stands for it.
_SEARCH = f"""{_SELECT} {{}}
qualify not is_shared or opened_at > max(ifNull(closed_at, {LAST_MS})) over (
  partition by source, queue, kind, subject order by opened_at, instance
  rows between unbounded preceding and 1 preceding
)
order by opened_at desc, id desc, instance, file
"""
_IDS = ("id", "follows")


def _row(stored: dict[str, Any]) -> IncidentRow:
    """An id is unique in one file only."""
    ids = {name: stored[name] and keys.join(stored[name], stored["file"]) for name in _IDS}
    return incident_row(stored | ids)


class ClickHouseIncidents(WithActions, Incidents):
    def stored(
        self, filters: Filters, is_open: bool, kinds: Kinds, limit: int, offset: int
    ) -> Page[IncidentRow]:
        sql = _SEARCH.format(self._by_source(_CHOSEN.format(scope(filters, "queue"))))
        found = self._page(sql, filters, limit, offset=offset, kinds=kinds or (), open=is_open)
        return Page(list(map(_row, found.rows)), found.has_more)

    def get(self, id: int, instances: Instances = None) -> IncidentRow | None:
        own_id, file = keys.split(id)
        chosen = Filters(instance=None if own_id else instances)
        where = "id = :id and file = :file" if own_id else f"id = :file and {scope(chosen)}"
        sql = (
            f"{_SELECT} present_incidents where {where} order by opened_at desc limit 1 by instance"
        )
        found = self._rows(sql, chosen, id=min(own_id, LAST_MS), file=file)
        return _row(found[0]) if len(found) == 1 else None
