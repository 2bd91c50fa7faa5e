"""Remembering what Datasette asks about tables, which it would ask dozens of times a page.

Each question is trivial, but on a busy machine each also waits its turn for a thread.
"""

import types
from collections.abc import Awaitable, Callable, Generator
from copy import copy
from typing import Any

from datasette.database import Database

from datasette_plugins.history.connection import Connection
from datasette_plugins.history.lanes import VISIT

Question = Callable[..., Awaitable[Any]]


def _remembered(ask: Question) -> Question:
    async def answer(self: "Catalogued", *names: str) -> Any:
        answers, tables = await self.known()
        if names and names[0] not in tables:  # Or visitors could fill our memory with names.
            return await ask(self, *names)
        if (ask, names) not in answers:
            answers[ask, names] = await ask(self, *names)
        return copy(answers[ask, names])

    return answer


class Catalogued(Database):  # type: ignore[misc]
    _version: object = None

    _table_exists = _remembered(Database.table_exists)
    table_names = _remembered(Database.table_names)
    view_names = _remembered(Database.view_names)
    hidden_table_names = _remembered(Database.hidden_table_names)
    table_columns = _remembered(Database.table_columns)
    table_column_details = _remembered(Database.table_column_details)
    primary_keys = _remembered(Database.primary_keys)
    foreign_keys_for_table = _remembered(Database.foreign_keys_for_table)
    get_all_foreign_keys = _remembered(Database.get_all_foreign_keys)
    get_table_definition = _remembered(Database.get_table_definition)

    @types.coroutine
    def table_exists(self, table: str) -> Generator[Any, None, Any]:
        """Datasette drops this unawaited if there is no file, at which `async def` would warn."""
        return (yield from self._table_exists(table).__await__())

    async def known(self) -> tuple[dict[object, Any], set[str]]:
        """The answers so far, and the tables and views. Each request first checks the schema."""
        visit = VISIT.get()
        if not visit.knows_schema:
            version, tables = await self.execute_fn(_schema)
            if version != self._version:
                self._known: tuple[dict[object, Any], set[str]] = ({}, tables)
                self._version = version
            visit.knows_schema = True
        return self._known


def _schema(db: Connection) -> tuple[object, set[str]]:
    (version,) = db.execute("pragma schema_version").fetchone()
    return (db.file_id, version), {name for (name,) in db.execute("select name from sqlite_master")}
