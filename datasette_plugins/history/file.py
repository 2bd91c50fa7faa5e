"""The history file as the server reads it: opened when it appears, on pooled threads, in limits."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, TypeVar

from collector.core.errors import HoofprintError
from collector.core.settings import Settings
from collector.history import History
from collector.model.action import Action
from collector.store import disk
from collector.store.database import add_functions, connect_to_read, is_ready, open_for_writing
from collector.store.file_watch import file_identities
from collector.store.read import sqlite_history
from collector.store.read.connection import Connection
from collector.store.write import actions
from datasette_plugins.history import functions
from datasette_plugins.history.pools import REQUEST, ServedHistory
from datasette_plugins.internals import was_interrupted
from datasette_plugins.refusal import Refusal

T = TypeVar("T")

TIME_LIMIT_MS = 5000
_THREADS = 4  # More add memory, about 6 MB each, and little speed.
_BUSY_SECONDS = 20
_HEAP_BYTES = 96 * 2**20
_MAX_SQL_COLUMNS = 200


class Session(NamedTuple):
    """A connection to the file, which one thread uses at a time."""

    connection: Connection
    history: History


class HistoryFile(ServedHistory):
    def __init__(self, settings: Settings, prepare: Callable[[sqlite3.Connection], None]) -> None:
        super().__init__(settings, _THREADS)
        self._prepare = prepare
        self._lock = threading.Lock()
        self._idle: dict[bool, list[Session]] = {False: [], True: []}  # By whether for ad-hoc SQL.
        self._in_use = 0
        self._files: list[tuple[int, int] | None] = []

    async def read(self, ask: Callable[[History], T], operation: str = "console") -> T:
        try:
            return await self.run(lambda session: ask(session.history), operation)
        except sqlite3.Error as error:
            raise unavailable(error) from error

    async def record(self, action: Action) -> None:
        def write() -> None:
            with closing(open_for_writing(self._settings.store_db_path, _BUSY_SECONDS)) as db:
                db.execute("pragma synchronous = full")  # Unlike a job, it cannot be read again.
                actions.add(db, action)

        try:
            await asyncio.to_thread(write)
        except (HoofprintError, sqlite3.Error) as error:
            message = f"This was not stored: {str(error).rstrip('.')}. Try again."
            raise Refusal(503, message) from error

    async def run(
        self, work: Callable[[Session], T], operation: str, limit_ms: int = TIME_LIMIT_MS
    ) -> T:
        """Do some work in the request's pool, timed under the metrics label `operation`."""
        if not self._settings.store_enabled:
            raise Refusal(503, "No history is kept, because STORE_ENABLED is false.")
        pool = REQUEST.get().pool
        is_ad_hoc = pool is self.sql_pool

        def in_thread() -> T:
            with self._lock:
                session = self._take(is_ad_hoc)
                self._in_use += 1
            try:
                with session.connection.limited(limit_ms):
                    return work(session)
            finally:
                with self._lock:
                    self._idle[is_ad_hoc].append(session)
                    self._in_use -= 1

        return await pool.run(in_thread, operation)

    def _take(self, is_ad_hoc: bool) -> Session:
        path = self._settings.store_db_path
        try:
            if self._files != file_identities(path):
                self._close_all()
            if self._idle[is_ad_hoc]:
                return self._idle[is_ad_hoc].pop()
            if not is_ready(path):
                if disk.is_full(path):
                    raise disk.DiskFull(path)
                raise Refusal(
                    503,
                    f"There is no history at {path} yet. It appears when `hoofprint collect` "
                    "starts with the same STORE_DB_PATH.",
                )
            session = self._open(path, is_ad_hoc)
            self._files = file_identities(path)
        except HoofprintError as error:
            raise Refusal(503, str(error)) from error
        except (OSError, sqlite3.Error) as error:
            raise unavailable(error) from error
        return session

    def _close_all(self) -> None:
        """The file or its log was replaced. A process's connections share the old log's index."""
        if self._in_use:
            raise Refusal(503, "The history file has just been replaced. Try again.")
        for sessions in self._idle.values():
            while sessions:
                sessions.pop().connection.db.close()

    def _open(self, path: Path, is_ad_hoc: bool) -> Session:
        db = connect_to_read(path)
        self._prepare(db)
        add_functions(db)
        # The time limit bounds neither memory nor the work inside one SQL function.
        db.execute(f"pragma hard_heap_limit = {_HEAP_BYTES}")
        if is_ad_hoc:
            longest = max(2**21, 8 * self._settings.store_max_field_bytes)
            db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, longest)
            db.setlimit(sqlite3.SQLITE_LIMIT_COLUMN, _MAX_SQL_COLUMNS)
            # Stored text is valid UTF-8, but SQL can make text that is not.
            db.text_factory = lambda text: text.decode(errors="replace")
        sqlite3.enable_callback_tracebacks(False)  # Datasette turns them on. We report our own.
        connection = Connection(db)
        history = sqlite_history(connection)
        functions.register(connection, history)
        return Session(connection, history)


def unavailable(error: Exception) -> Refusal:
    """The reply to a failure of our own SQL."""
    if was_interrupted(error):
        limit = f"{TIME_LIMIT_MS // 1000} seconds"
        return Refusal(503, f"The query took over {limit}. Narrow its time range or add a filter.")
    return Refusal(
        503, f"The history cannot be read: {error}. `hoofprint check` looks for the cause."
    )
