"""A connection to the history file that runs canned queries, and bounds their time and size."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import orjson

from collector.history.actions import Actions
from collector.history.page import MAX_PAGE_BYTES, Page
from collector.query.filters import FilterError, Filters
from collector.store.actions import SqliteActions
from collector.store.database import as_json
from collector.store.read import canned

# SQLite's steps between two looks at the clock. Each look takes the GIL, so they are rare.
_STEPS_PER_CHECK = 20_000


class Fetched(NamedTuple):
    rows: list[sqlite3.Row]
    description: Any
    has_more: bool
    is_oversized: bool = False  # It was MAX_PAGE_BYTES that ended the rows.


class Connection:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db
        db.row_factory = sqlite3.Row
        # For SQL functions to keep results in. It is emptied whenever a time limit starts.
        self.memo: dict[object, Any] = {}
        # SQLite reports only that a function failed, so the function leaves its exception here.
        self._failure: Exception | None = None

    def canned(
        self, name: str, filters: Filters, limit: int | None = None, **values: Any
    ) -> Page[Any]:
        """A page of a canned query's rows, as dicts whose `json_columns` are decoded."""
        query = canned.query(name)
        # One row beyond the page tells whether another page follows.
        bound = _bound(vars(filters) | values | {"limit": limit and limit + 1})
        fetched = self.fetch(query["sql"], bound, limit)
        columns = [column[0] for column in fetched.description]
        rows = [dict(zip(columns, row, strict=True)) for row in fetched.rows]
        for column in query.get("json_columns", ()):
            for row in rows:
                row[column] = row[column] and orjson.loads(row[column])
        return Page(rows, fetched.has_more)

    def select(self, sql: str, **values: Any) -> sqlite3.Cursor:
        """Run SQL that may use the fragments of metadata.yml. A list is bound as a JSON array."""
        return self.db.execute(canned.expand(sql), _bound(values))

    def fetch(
        self, sql: str, parameters: Mapping[str, Any] | Sequence[Any], max_rows: int | None
    ) -> Fetched:
        """The rows of a statement, up to a number and up to MAX_PAGE_BYTES."""
        rows: list[sqlite3.Row] = []
        size = 0
        with closing(self.db.execute(sql, parameters)) as cursor:
            for row in cursor:
                if len(rows) == max_rows:
                    return Fetched(rows, cursor.description, has_more=True)
                size += sum([len(cell) if isinstance(cell, str | bytes) else 8 for cell in row])
                if size > MAX_PAGE_BYTES and rows:
                    return Fetched(rows, cursor.description, has_more=True, is_oversized=True)
                rows.append(row)
            return Fetched(rows, cursor.description, has_more=False)

    @contextmanager
    def limited(self, milliseconds: int) -> Iterator[None]:
        """Have SQLite interrupt whatever still runs after this time."""
        deadline = time.monotonic() + milliseconds / 1000
        self.memo, self._failure = {}, None
        steps = min(_STEPS_PER_CHECK, max(20 * milliseconds, 1))  # Fewer for a short limit.
        self.db.set_progress_handler(lambda: time.monotonic() > deadline, steps)
        try:
            yield
        except sqlite3.Error as error:
            raise self._failure or error from None
        except MemoryError:
            raise sqlite3.OperationalError(
                "The query needs too much memory. Select fewer or shorter values."
            ) from None
        finally:
            self.db.set_progress_handler(None, 0)

    def add_function(self, name: str, function: Callable[..., Any]) -> None:
        """Offer a function to SQL. Within `limited`, its exceptions reach the caller."""

        def call(*arguments: Any) -> Any:
            try:
                return function(*arguments)
            except (TypeError, ValueError, AttributeError, LookupError, ArithmeticError):
                self._failure = FilterError(f"{name}() cannot use these arguments.")
                raise
            except Exception as error:
                self._failure = error
                raise

        # Deterministic, so that SQLite calls it once per query where its arguments are constant.
        self.db.create_function(name, -1, call, deterministic=True)


class Topic:
    """The base of the classes that answer one topic of `History` from the file."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.actions: Actions = SqliteActions(connection.db)


def _bound(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: as_json(v) if isinstance(v, tuple | list) else v for name, v in values.items()}
