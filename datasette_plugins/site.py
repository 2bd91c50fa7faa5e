"""Datasette, configured from Hoofprint's settings and metadata.yml."""

from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

from collector.core.settings import Settings
from collector.model.queues import QueueNames
from collector.store.prefix import recorded_prefix
from collector.store.read import canned
from datasette_plugins.history.database import HistoryDatabase
from datasette_plugins.history.endpoints import ENDPOINTS
from datasette_plugins.history.file import TIME_LIMIT_MS, HistoryFile
from datasette_plugins.history.fleet import FleetHistory
from datasette_plugins.history.pools import RowsInTurns, ServedHistory
from datasette_plugins.internals import BaseSite, prepare_connection
from datasette_plugins.sessions import WRITE_TOKEN_USER, Sessions, SignedSessions

DATABASE = "history"
_PACKAGE = Path(__file__).parent
TEMPLATES = _PACKAGE / "console" / "templates"
_DATASETTE_SETTINGS = {
    "sql_time_limit_ms": TIME_LIMIT_MS,
    "facet_time_limit_ms": 1000,
    "default_cache_ttl": 0,
    "suggest_facets": False,
    "allow_download": False,
    "allow_csv_stream": False,  # It reports a failure as text inside a 200.
}


class Site(BaseSite):
    """What every hook and route receives as `datasette`."""

    def __init__(self, settings: Settings, *, is_fleet: bool = False) -> None:
        self.settings = settings
        self.is_fleet = is_fleet
        self.has_history = is_fleet or settings.store_enabled
        self.history: ServedHistory = (
            FleetHistory(settings)
            if is_fleet
            else HistoryFile(settings, partial(prepare_connection, self, name=DATABASE))
        )
        self.sessions = (
            SignedSessions(settings, self.history)
            if isinstance(self.history, FleetHistory)
            else Sessions()
        )
        self.queue_names = QueueNames(settings, None if is_fleet else _recorded_prefix(settings))
        super().__init__(
            _credentials(settings),
            metadata=read_metadata(),
            template_dir=str(TEMPLATES),
            settings=_DATASETTE_SETTINGS
            | {"base_url": settings.base_url, "default_allow_sql": settings.console_sql_enabled},
        )
        self.remove_database("_memory")
        self.remove_database("_internal")  # A user named root could run SQL on it, past our limits.
        if isinstance(self.history, HistoryFile):
            database = HistoryDatabase(self, str(settings.store_db_path), self.history)
            self.add_database(database, name=DATABASE)

    async def render_template(self, name: Any, context: Any = None, *args: Any, **more: Any) -> Any:
        if context and "display_rows" in context:
            context = context | {"display_rows": RowsInTurns(context["display_rows"])}
        return await super().render_template(name, context, *args, **more)


def read_metadata() -> dict[str, Any]:
    """metadata.yml as Datasette gets it, in which the API's queries take the text of a URL."""
    metadata = deepcopy(canned.metadata())
    for name, endpoint in ENDPOINTS.items():
        metadata["databases"][DATABASE]["queries"][name]["sql"] = endpoint.sql_for_urls()
    return metadata


def _recorded_prefix(settings: Settings) -> str | None:
    """Read once, so that the live pages name queues as the history does without ever opening it.

    Raises a HoofprintError for a file that is no history.
    """
    return recorded_prefix(settings.store_db_path) if settings.store_enabled else None


def _credentials(settings: Settings) -> dict[str, dict[str, Any]]:
    names = {settings.api_token: "api", settings.api_write_token: WRITE_TOKEN_USER.name}
    tokens = [{"token": token, "actor": {"id": name}} for token, name in names.items() if token]
    return {"datasette-auth-tokens": {"tokens": tokens}}
