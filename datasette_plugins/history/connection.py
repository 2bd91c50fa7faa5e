"""A read-only connection that bounds the time and memory of what runs on it."""

import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from datasette.database import QueryInterrupted

TIME_LIMIT_MS = 5000
MAX_REPLY_BYTES = 8 * 2**20
_STEPS_PER_CHECK = 20_000  # Each check takes the GIL. A short limit is checked more often.


@dataclass
class Run:
    """What one query's SQL functions share with the code that runs it."""

    # Each parameter is parsed once, so that "the last hour" is one instant throughout.
    parsed: dict[tuple[str, str], Any] = field(default_factory=dict)
    # SQLite reports only that a function failed, so the function leaves its exception here.
    failure: Exception | None = None
    # A canned query asks for one row beyond its page, to learn whether another page follows.
    looks_ahead: bool = False
    page_size: int | None = None


class Fetched(NamedTuple):
    rows: list[sqlite3.Row]
    description: Any
    has_more: bool
    is_oversized: bool = False


class Connection(sqlite3.Connection):
    run: Run
    file_id: tuple[int, int]

    @contextmanager
    def limited(self, milliseconds: int) -> Iterator[None]:
        """Start a run, which SQLite interrupts when its time is up."""
        deadline = time.monotonic() + milliseconds / 1000
        self.run = Run()
        steps = min(_STEPS_PER_CHECK, max(20 * milliseconds, 1))
        self.set_progress_handler(lambda: time.monotonic() > deadline, steps)
        try:
            yield
        except sqlite3.Error as error:
            raise self.run.failure or error from None
        except MemoryError:
            raise sqlite3.OperationalError(
                "The query needs too much memory. Select fewer or shorter values."
            ) from None
        finally:
            self.set_progress_handler(None, 0)

    def fetch(
        self, sql: str, parameters: Mapping[str, Any] | Sequence[Any], max_rows: int | None
    ) -> Fetched:
        """The rows, up to a number, the query's own page size and MAX_REPLY_BYTES."""
        rows: list[sqlite3.Row] = []
        size = 0
        with closing(self.execute(sql, parameters)) as cursor:
            for row in cursor:
                if len(rows) == (self.run.page_size or max_rows):
                    return Fetched(rows, cursor.description, has_more=True)
                size += sum([len(cell) if isinstance(cell, str | bytes) else 8 for cell in row])
                if size > MAX_REPLY_BYTES and rows:
                    return Fetched(rows, cursor.description, has_more=True, is_oversized=True)
                rows.append(row)
            return Fetched(rows, cursor.description, has_more=False)


def was_interrupted(error: Exception) -> bool:
    """Whether it is a time-out, in SQLite's form or in Datasette's."""
    code = getattr(error, "sqlite_errorcode", None)
    return code == sqlite3.SQLITE_INTERRUPT or isinstance(error, QueryInterrupted)
