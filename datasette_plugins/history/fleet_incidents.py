"""A fleet's incidents. Their stored links suit one collector's console, and are adapted here."""

from typing import Any
from urllib.parse import urlencode

from collector.fleet.read.incidents import ClickHouseIncidents
from collector.history.incidents import IncidentRow
from collector.history.page import Page
from datasette_plugins.history.parameters import exact


class FleetIncidents(ClickHouseIncidents):
    def search(self, *arguments: Any, **options: Any) -> Page[IncidentRow]:
        found = super().search(*arguments, **options)
        for row in found.rows:
            row["url"] = _url(row)
        return found


def _url(incident: IncidentRow) -> str:
    """The page of its instance's jobs. The stored unfinished jobs stand in for a live page."""
    url, added = incident["url"], {"instance": exact(incident["instance"])}
    if url.startswith("/queue/"):
        status = "active" if incident["kind"] == "job_stuck" else "waiting"
        url, added = "/console", added | {"queue": exact(incident["queue"]), "status": status}
    return f"{url}{'&' if '?' in url else '?'}{urlencode(added)}"
