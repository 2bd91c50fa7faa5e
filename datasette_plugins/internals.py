"""Everything that relies on parts of Datasette that its documentation does not promise.

pyproject.toml admits only the tested series, 0.65, so this module and history/database.py, which
overrides `Database`, are those to go through for an upgrade. A test keeps the others to documented
imports.
"""

import logging
import sqlite3
from typing import Any

from datasette.app import Datasette
from datasette.database import Database, QueryInterrupted, Results
from datasette.plugins import pm
from datasette.utils import await_me_maybe
from datasette.utils.asgi import AsgiStream, Base400
from datasette.views.base import DatasetteError

# Datasette's views pass on a DatasetteError with its status, and Base400 is the base of NotFound
# and Forbidden.
__all__ = ["Base400", "Database", "DatasetteError", "QueryInterrupted", "Results"]

log = logging.getLogger(__name__)


class Download(AsgiStream):  # type: ignore[misc]
    """A reply that is sent in parts. One that fails is left unfinished, which every client sees."""

    async def asgi_send(self, send: Any) -> None:
        try:
            await super().asgi_send(send)
        except TimeoutError:
            log.warning("A download was broken off, because its client had stopped reading.")
        except DatasetteError as error:
            log.warning("A download was broken off. %s", error.message)


class BaseSite(Datasette):  # type: ignore[misc]
    """Datasette with plugin settings that are not in its metadata, and no catalogue of tables."""

    def __init__(self, secret_plugin_config: dict[str, dict[str, Any]], **options: Any) -> None:
        self._secret_plugin_config = secret_plugin_config
        super().__init__(**options)

    def plugin_config(self, plugin_name: str, *args: Any, **options: Any) -> Any:
        """Credentials stay out of the metadata, which /-/metadata shows."""
        if plugin_name in self._secret_plugin_config:
            return self._secret_plugin_config[plugin_name]
        return super().plugin_config(plugin_name, *args, **options)

    async def refresh_schemas(self) -> None:
        """Filling the catalogue would make each of Datasette's pages need the history file."""


def was_interrupted(error: BaseException) -> bool:
    """Whether it is a time-out, in SQLite's form or in Datasette's."""
    code = getattr(error, "sqlite_errorcode", None)
    return code == sqlite3.SQLITE_INTERRUPT or isinstance(error, QueryInterrupted)


# Datasette documents how to implement its hooks, but not how to call them.


def prepare_connection(datasette: Datasette, db: sqlite3.Connection, name: str) -> None:
    """Let installed plugins add their SQL functions to a connection that we opened."""
    pm.hook.prepare_connection(conn=db, database=name, datasette=datasette)


async def actor_of(datasette: Datasette, request: Any) -> Any:
    """Who sent a request, before Datasette's router has seen it."""
    for answer in pm.hook.actor_from_request(datasette=datasette, request=request):
        if actor := await await_me_maybe(answer):
            return actor
    return None


def plugin_route_patterns(datasette: Datasette) -> list[str]:
    return [path for routes in pm.hook.register_routes(datasette=datasette) for path, _ in routes]
