"""The history file as the database behind Datasette's own pages, under /history.

Datasette has no hook for a database's threads, limits or connections, so this one runs every
statement itself.
"""

import sqlite3
import types
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from collector.core.wording import show_size
from collector.history.page import MAX_PAGE_BYTES
from collector.query.filters import FilterError
from collector.store.database import as_json
from datasette_plugins.history.endpoints import ENDPOINTS, Endpoint
from datasette_plugins.history.file import TIME_LIMIT_MS, HistoryFile
from datasette_plugins.history.pools import REQUEST
from datasette_plugins.internals import Database, QueryInterrupted, Results, was_interrupted
from datasette_plugins.refusal import Refusal

T = TypeVar("T")

_COUNT_LIMIT_MS = 15
MAX_HTML_CELLS = 30_000  # Datasette takes half a second to draw so many.


class HistoryDatabase(Database):  # type: ignore[misc]
    def __init__(self, site: Any, path: str, file: HistoryFile) -> None:
        super().__init__(site, path)
        self._file = file

    async def execute_fn(self, fn: Callable[[sqlite3.Connection], T]) -> T:
        return await self._file.run(lambda session: fn(session.connection.db), "console")

    async def execute(
        self,
        sql: str,
        params: Any = None,
        truncate: bool = False,
        custom_time_limit: int | None = None,
        page_size: int | None = None,
        log_sql_errors: bool = True,
    ) -> Results:
        """`truncate` marks the rows that are the page's result, as opposed to a facet or count."""
        context = REQUEST.get()
        is_csv = truncate and context.path.endswith(".csv")
        # A table page asks for one row more than it shows, to learn whether another page follows.
        most = self.ds.max_returned_rows + (page_size == self.ds.max_returned_rows)
        try:
            if truncate and (endpoint := ENDPOINTS.get(context.canned or "")):
                found = await self._answer(endpoint)
            else:
                found = await self._fetch(sql, params, most if truncate else 0, custom_time_limit)
        except (FilterError, sqlite3.Error) as error:
            if was_interrupted(error):
                raise QueryInterrupted(error, sql, params) from error
            if is_csv:
                raise Refusal(400, str(error)) from error  # Datasette would send an empty 200.
            raise sqlite3.OperationalError(str(error)) from error  # Datasette shows these as a 400.
        context.is_truncated |= found.truncated
        if is_csv and page_size and f" limit {page_size + 1}" in sql:  # JSON has `next` to say so.
            context.is_truncated |= len(found.rows) > page_size
        return found

    async def _answer(self, endpoint: Endpoint) -> Results:
        """A canned query of the API has its route's checks and pages, and nested values as text."""
        # Datasette's own parameters begin with an underscore, and are no slips for ours.
        ours = {k: texts for k, texts in REQUEST.get().arguments.items() if not k.startswith("_")}
        arguments, columns = endpoint.parse(ours), endpoint.columns
        page = await self._file.run(
            lambda session: endpoint.read(session.history, arguments), endpoint.operation
        )
        REQUEST.get().next_page = endpoint.next_page(arguments, page)
        rows = [[_as_cell(row[column]) for column in columns] for row in page.rows]
        return Results(rows, page.has_more, [(name,) for name in columns])

    async def _fetch(self, sql: str, params: Any, max_rows: int, limit_ms: int | None) -> Results:
        context = REQUEST.get()
        is_ad_hoc = context.pool is self._file.sql_pool
        if is_ad_hoc and not max_rows and sql.startswith("select count(*) "):
            limit_ms = _COUNT_LIMIT_MS  # A view's page can do without its count.
        fetched = await self._file.run(
            lambda session: session.connection.fetch(sql, params or {}, max_rows or None),
            "sql" if is_ad_hoc else "console",
            min(limit_ms or TIME_LIMIT_MS, TIME_LIMIT_MS),
        )
        if fetched.is_oversized:
            raise sqlite3.OperationalError(
                f"The reply is over {show_size(MAX_PAGE_BYTES)}. Select fewer rows or columns."
            )
        rows, columns = fetched.rows, fetched.description or ()
        if max_rows and context.path == "/history":
            rows = rows[: MAX_HTML_CELLS // max(len(columns), 1)]
        return Results(rows, fetched.has_more or len(rows) < len(fetched.rows), columns)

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


def _as_cell(value: object) -> object:
    return as_json(value) if isinstance(value, list | dict) else value
