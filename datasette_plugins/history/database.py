"""The history file as the database behind Datasette's own pages, under /history."""

import sqlite3
from collections.abc import Callable
from typing import Any, TypeVar

from collector.core.wording import show_size
from collector.history.page import MAX_PAGE_BYTES
from collector.query.filters import FilterError
from collector.store.database import as_json
from datasette_plugins.history.endpoints import ENDPOINTS, Endpoint
from datasette_plugins.history.file import TIME_LIMIT_MS, HistoryFile
from datasette_plugins.history.pools import REQUEST, RequestContext
from datasette_plugins.internals import BaseDatabase, Rows, Statement, was_interrupted
from datasette_plugins.refusal import Refusal

T = TypeVar("T")

_COUNT_LIMIT_MS = 15
_MAX_HTML_CELLS = 30_000  # Datasette takes half a second to draw so many.


class HistoryDatabase(BaseDatabase):
    def __init__(self, site: Any, path: str, file: HistoryFile) -> None:
        super().__init__(site, path)
        self._file = file

    async def execute_fn(self, fn: Callable[[sqlite3.Connection], T]) -> T:
        return await self._file.run(lambda session: fn(session.connection.db), "console")

    async def run(self, statement: Statement) -> Rows:
        context = REQUEST.get()
        try:
            if statement.is_main and (endpoint := ENDPOINTS.get(context.canned or "")):
                found = await self._answer(endpoint, context)
            else:
                found = await self._execute(statement, context)
        except (FilterError, sqlite3.Error) as error:
            if was_interrupted(error):
                raise
            if statement.is_main and context.path.endswith(".csv"):
                raise Refusal(400, str(error)) from error  # Datasette would send an empty 200.
            raise sqlite3.OperationalError(str(error)) from error  # Datasette shows these as a 400.
        context.is_truncated |= found.has_more
        if statement.page_size and context.path.endswith(".csv"):  # JSON has `next` to say so.
            context.is_truncated |= len(found.rows) > statement.page_size
        return found

    async def _answer(self, endpoint: Endpoint, context: RequestContext) -> Rows:
        """A canned query of the API has its route's checks and pages, and nested values as text."""
        arguments = endpoint.parse(context.arguments)
        page = await self._file.run(
            lambda session: endpoint.read(session.history, arguments), endpoint.operation
        )
        context.next_page = endpoint.next_page(arguments, page)
        columns = endpoint.columns
        rows = [[_as_cell(row[column]) for column in columns] for row in page.rows]
        return Rows(columns, rows, page.has_more)

    async def _execute(self, statement: Statement, context: RequestContext) -> Rows:
        is_ad_hoc = context.pool is self._file.sql_pool
        limit_ms = min(statement.time_limit_ms or TIME_LIMIT_MS, TIME_LIMIT_MS)
        if is_ad_hoc and statement.is_count:
            limit_ms = _COUNT_LIMIT_MS  # A view's page can do without its count.
        fetched = await self._file.run(
            lambda session: session.connection.fetch(
                statement.sql, statement.parameters, statement.max_rows
            ),
            "sql" if is_ad_hoc else "console",
            limit_ms,
        )
        if fetched.is_oversized:
            raise sqlite3.OperationalError(
                f"The reply is over {show_size(MAX_PAGE_BYTES)}. Select fewer rows or columns."
            )
        columns = [column[0] for column in fetched.description or ()]
        rows = fetched.rows
        if statement.is_main and context.path == "/history":
            rows = rows[: _MAX_HTML_CELLS // max(len(columns), 1)]
        return Rows(columns, rows, fetched.has_more or len(rows) < len(fetched.rows))


def _as_cell(value: object) -> object:
    return as_json(value) if isinstance(value, list | dict) else value
