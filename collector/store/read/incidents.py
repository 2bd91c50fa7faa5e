"""Incidents, from the table of that name."""

from typing import Any

from collector.history.incidents import IncidentRow, Incidents, Kinds
from collector.history.instances import Instances
from collector.history.page import Page
from collector.query.filters import Filters
from collector.store.read.connection import Topic

_LAST_ID = 2**63 - 1


class SqliteIncidents(Topic, Incidents):
    def stored(
        self, filters: Filters, is_open: bool, kinds: Kinds, limit: int, offset: int
    ) -> Page[IncidentRow]:
        return self._read(
            "history_incidents", filters, limit, offset=offset, open=is_open, kind=kinds
        )

    def get(self, id: int, instances: Instances = None) -> IncidentRow | None:
        found = self._read("incident", Filters(), incident_id=min(id, _LAST_ID), rows=None)
        return next(iter(found.rows), None)

    def _read(self, query: str, *arguments: Any, **values: Any) -> Page[IncidentRow]:
        found = self._connection.canned(query, *arguments, **values)
        for row in found.rows:
            row["muted"] = bool(row["muted"])
        return found
