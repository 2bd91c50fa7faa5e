"""Everything that relies on parts of Datasette that its documentation does not promise.

pyproject.toml admits only the tested series, 0.65, so this is the module to go through for an
upgrade. A test keeps the other modules to documented imports.
"""

import logging
import sqlite3
import types
from collections.abc import Generator
from typing import Any, NamedTuple

from datasette.app import Datasette
from datasette.database import Database, QueryInterrupted, Results
from datasette.plugins import pm
from datasette.utils import await_me_maybe
from datasette.utils.asgi import AsgiStream, Base400
from datasette.views.base import DatasetteError

# Datasette's views pass on a DatasetteError with its status, and Base400 is the base of NotFound
# and Forbidden.
__all__ = ["Base400", "DatasetteError", "QueryInterrupted"]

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


class Statement(NamedTuple):
    """SQL that one of Datasette's own pages wants to run."""

    sql: str
    parameters: Any
    is_main: bool  # Its rows are the page's result, as opposed to a facet or a count.
    is_count: bool
    max_rows: int | None
    time_limit_ms: int | None
    page_size: int | None  # Of a table's page. One more row means that another page follows.


class Rows(NamedTuple):
    columns: list[str]
    rows: list[Any]
    has_more: bool


class BaseDatabase(Database):  # type: ignore[misc]
    """A database whose subclass runs every statement itself, through `run` and `execute_fn`.

    Datasette has no hook for a database's threads, limits or connections.
    """

    async def run(self, statement: Statement) -> Rows:
        raise NotImplementedError

    async def execute(
        self,
        sql: str,
        params: Any = None,
        truncate: bool = False,
        custom_time_limit: int | None = None,
        page_size: int | None = None,
        log_sql_errors: bool = True,
    ) -> Results:
        # A table page asks for one row more than it shows, to learn whether another page follows.
        max_rows = self.ds.max_returned_rows + (page_size == self.ds.max_returned_rows)
        statement = Statement(
            sql,
            params or {},
            is_main=truncate,
            is_count=not truncate and sql.startswith("select count(*) "),
            max_rows=max_rows if truncate else None,
            time_limit_ms=custom_time_limit,
            page_size=page_size if page_size and f" limit {page_size + 1}" in sql else None,
        )
        try:
            found = await self.run(statement)
        except sqlite3.Error as error:
            if was_interrupted(error):
                raise QueryInterrupted(error, sql, params) from error
            raise
        return Results(found.rows, found.has_more, [(name,) for name in found.columns])

    @types.coroutine
    def table_exists(self, table: str) -> Generator[Any, None, Any]:
        """Without a file, Datasette never awaits this call, and `async def` would log a warning."""
        return (yield from super().table_exists(table).__await__())

    async def fts_table(self, table: str) -> str | None:
        """Datasette cannot detect the index, since its content is a view."""
        return "jobs_fts" if table == "jobs" else None

    async def table_counts(self, limit: int = 10) -> dict[str, int | None]:
        """No counts, because counting the search index ignores the time limit."""
        return dict.fromkeys(await self.table_names())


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
