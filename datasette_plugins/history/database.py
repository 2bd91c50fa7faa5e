"""The history file as a Datasette database: opened when it appears, and queried within limits."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import orjson
from datasette.database import QueryInterrupted, Results

from collector.errors import HoofprintError
from collector.history.database import is_ready
from collector.history.filters import FilterError
from collector.settings import Settings
from collector.wording import show_size
from datasette_plugins.history import parameters
from datasette_plugins.history.catalogue import Catalogued
from datasette_plugins.history.connection import (
    MAX_REPLY_BYTES,
    TIME_LIMIT_MS,
    Connection,
    Fetched,
    was_interrupted,
)
from datasette_plugins.history.lanes import VISIT, Lane
from datasette_plugins.metrics import QUERY_SECONDS
from datasette_plugins.refusal import Refusal

T = TypeVar("T")

_THREADS = 4  # More add memory, about 6 MB each, and little speed.
_HEAP_BYTES = 96 * 2**20
_MAX_SQL_COLUMNS = 200
_COUNT_LIMIT_MS = 15


class Page(NamedTuple):
    rows: list[dict[str, Any]]
    # The parameters that, laid over the given ones, ask for the next page. Empty on the last.
    next: dict[str, str]


class History(Catalogued):
    def __init__(self, site: Any, settings: Settings, queries: dict[str, dict[str, Any]]) -> None:
        super().__init__(site, str(settings.store_db_path))
        self._settings = settings
        self._threads = threading.local()
        self.canned = queries
        self.main_lane = Lane(
            threads=_THREADS,
            quota=settings.store_read_concurrency,
            reason="concurrency",
            advice="Try again, or raise STORE_READ_CONCURRENCY.",
        )
        self.sql_lane = Lane(
            threads=2,
            quota=4,
            reason="sql_concurrency",
            advice="Try again when one has ended.",
            behind=self.main_lane,
        )

    async def query(self, name: str, given: parameters.Given) -> Page:
        """Run a canned query on parameters as a URL holds them, or raise a Refusal."""
        try:
            fetched, next_page = await self._run_canned(name, given)
        except FilterError as error:
            raise Refusal(400, str(error)) from error
        except sqlite3.Error as error:
            raise unavailable(error) from error
        columns = [column[0] for column in fetched.description]
        rows = [dict(zip(columns, row, strict=True)) for row in fetched.rows]
        for column in self.canned[name].get("json_columns", ()):
            for row in rows:
                row[column] = row[column] and orjson.loads(row[column])
        return Page(rows, next_page)

    async def _run_canned(
        self, name: str, given: parameters.Given
    ) -> tuple[Fetched, dict[str, str]]:
        query = self.canned[name]
        texts = parameters.as_texts(query["params"], given)

        def run(db: Connection) -> tuple[Fetched, dict[str, str]]:
            db.run.looks_ahead = True
            for parameter, text in texts.items():  # SQL would skip those that no row needs.
                parameters.parse(db.run, parameter, text)
            with QUERY_SECONDS.labels(query.get("operation", "sql")).time():
                fetched = db.fetch(query["sql"], texts, None)
            return fetched, parameters.next_page(texts, db.run, fetched)

        return await self.execute_fn(run)

    async def execute(
        self,
        sql: str,
        params: Any = None,
        truncate: bool = False,
        custom_time_limit: int | None = None,
        page_size: int | None = None,
        log_sql_errors: bool = True,
    ) -> Results:
        """Run SQL for one of Datasette's own pages. `truncate` marks a page's main query."""
        visit = VISIT.get()
        canned = self.canned.get(visit.canned or "", {})
        if visit.lane is self.sql_lane and not truncate and sql.startswith("select count(*) "):
            custom_time_limit = _COUNT_LIMIT_MS  # A view's page can do without its count.
        try:
            if truncate and "operation" in canned:
                fetched, visit.next_page = await self._run_canned(
                    str(visit.canned), visit.arguments
                )
            else:
                max_rows = self.ds.max_returned_rows + (page_size == self.ds.max_returned_rows)
                fetched = await self.execute_fn(
                    lambda db: self._fetch(db, sql, params, max_rows if truncate else None),
                    min(custom_time_limit or TIME_LIMIT_MS, TIME_LIMIT_MS),
                )
        except (FilterError, sqlite3.Error) as error:
            if was_interrupted(error):
                raise QueryInterrupted(error, sql, params) from error
            if truncate and visit.path.endswith(".csv"):  # Datasette would send an empty 200.
                raise Refusal(400, str(error)) from error
            raise sqlite3.OperationalError(str(error)) from error
        visit.is_truncated |= fetched.has_more
        return Results(fetched.rows, fetched.has_more, fetched.description)

    def _fetch(self, db: Connection, sql: str, params: Any, max_rows: int | None) -> Fetched:
        with QUERY_SECONDS.labels("sql" if self._threads.is_ad_hoc else "console").time():
            fetched = db.fetch(sql, params or {}, max_rows)
        if fetched.is_oversized:
            raise sqlite3.OperationalError(
                f"The reply is over {show_size(MAX_REPLY_BYTES)}. Select fewer rows or columns."
            )
        return fetched

    async def execute_fn(self, fn: Callable[[Connection], T], limit_ms: int = TIME_LIMIT_MS) -> T:
        """Call `fn` with a connection, in the request's lane and under the time limit."""
        if not self._settings.store_enabled:
            raise Refusal(503, "No history is kept, because STORE_ENABLED is false.")
        visit = VISIT.get()
        visit.lane.enter(visit)

        def in_thread() -> T:
            self._threads.is_ad_hoc = visit.lane is self.sql_lane
            db = self._connection()
            with db.limited(limit_ms):
                return fn(db)

        return await asyncio.get_running_loop().run_in_executor(visit.lane.threads, in_thread)

    def _connection(self) -> Connection:
        """This thread's connection, opened again if the file has been replaced."""
        path = self._settings.store_db_path
        db: Connection | None = getattr(self._threads, "db", None)
        try:
            if db and db.file_id == _file_id(path):
                return db
            if db:
                self._threads.db = None
                db.close()
            if not is_ready(path):
                raise Refusal(
                    503,
                    f"There is no history at {path} yet. It appears when `hoofprint collect` "
                    "starts with the same STORE_DB_PATH.",
                )
            self._threads.db = db = self._open(path)
        except HoofprintError as error:
            raise Refusal(503, str(error)) from error
        except (OSError, sqlite3.Error) as error:
            raise unavailable(error) from error
        return db

    def _open(self, path: Path) -> Connection:
        file_id = _file_id(path)
        db = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, factory=Connection)
        db.file_id = file_id
        self.ds._prepare_connection(db, self.name)
        # The time limit bounds neither memory nor the work inside one SQL function.
        db.execute(f"pragma hard_heap_limit = {_HEAP_BYTES}")
        if self._threads.is_ad_hoc:
            longest = max(2**21, 8 * self._settings.store_max_field_bytes)
            db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, longest)
            db.setlimit(sqlite3.SQLITE_LIMIT_COLUMN, _MAX_SQL_COLUMNS)
        else:
            db.text_factory = str  # Our own rows are valid UTF-8, and this is much faster.
        return db

    async def fts_table(self, table: str) -> str | None:
        """Datasette cannot detect it, since the index's content is a view."""
        return "jobs_fts" if table == "jobs" else None

    async def table_counts(self, limit: int = 10) -> dict[str, int | None]:
        """No counts: counting the search index ignores the time limit."""
        return dict.fromkeys(await self.table_names())


def _file_id(path: Path) -> tuple[int, int]:
    try:
        status = path.stat()
    except FileNotFoundError:
        return (0, 0)
    return (status.st_dev, status.st_ino)


def unavailable(error: Exception) -> Refusal:
    """The reply to a failure of our own SQL."""
    if was_interrupted(error):
        limit = f"{TIME_LIMIT_MS // 1000} seconds"
        return Refusal(503, f"The query took over {limit}. Narrow its time range or add a filter.")
    return Refusal(
        503, f"The history cannot be read: {error}. `hoofprint check` looks for the cause."
    )
