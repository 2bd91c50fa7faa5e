"""Query pools: threads with a quota of requests, so that ad-hoc SQL cannot crowd out the rest."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar

from collector.core.settings import Settings
from collector.history import History
from collector.model.action import Action
from datasette_plugins.metrics import QUERY_SECONDS, REJECTED
from datasette_plugins.refusal import Refusal

T = TypeVar("T")

_TURN_SECONDS = 0.002
_PAUSE_SECONDS = 0.025


class QueryPool:
    def __init__(self, *, threads: int, quota: int, reason: str, advice: str) -> None:
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix=reason)
        self._quota = quota
        self._reason = reason
        self._advice = advice
        self._admitted: set[RequestContext] = set()
        self.goes_after: QueryPool | None = None

    def pause_seconds(self) -> float:
        """Between two turns. The other pool's threads need the interpreter at every row."""
        return _PAUSE_SECONDS if self.goes_after and self.goes_after._admitted else 0

    async def run(self, work: Callable[[], T], operation: str) -> T:
        """Timed under the label `operation`. A request takes its place with its first query."""
        context = REQUEST.get()
        if context not in self._admitted and len(self._admitted) >= self._quota:
            REJECTED.labels(self._reason).inc()
            raise Refusal(503, f"Too many queries at once (limit {self._quota}). {self._advice}")
        self._admitted.add(context)
        timed = QUERY_SECONDS.labels(operation).time()(work)
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, copy_context().run, timed)

    def release(self, context: "RequestContext") -> None:
        self._admitted.discard(context)


class ServedHistory(ABC):
    """What the server reads, with its pools: one file, or a fleet's tables."""

    def __init__(self, settings: Settings, threads: int) -> None:
        self._settings = settings
        self.main_pool = QueryPool(
            threads=threads,
            quota=settings.store_read_concurrency,
            reason="concurrency",
            advice="Try again, or raise STORE_READ_CONCURRENCY.",
        )
        self.sql_pool = QueryPool(
            threads=2, quota=4, reason="sql_concurrency", advice="Try again when one has ended."
        )
        self.sql_pool.goes_after = self.main_pool
        # An export holds its place for as long as its client takes, so it must not be the API's.
        self.export_pool = QueryPool(
            threads=1, quota=16, reason="concurrency", advice="Try again when an export has ended."
        )

    @abstractmethod
    async def read(self, ask: Callable[[History], T], operation: str = "console") -> T:
        """Ask `History`. This is the only way in which pages and routes read history."""

    @abstractmethod
    async def record(self, action: Action) -> None:
        """Store an action, which is all that the server ever writes, or raise a Refusal."""


@dataclass(eq=False)
class RequestContext:
    """What the code that runs queries must know of the request, and leaves for its reply."""

    pool: QueryPool
    path: str
    arguments: dict[str, list[str]]
    canned: str | None = None  # The canned query that it asks Datasette for.
    # These two become headers of the reply.
    next_page: dict[str, str] = field(default_factory=dict)
    is_truncated: bool = False
    turn_ends_at: float = 0
    replies: dict[object, Any] = field(default_factory=dict)  # What ClickHouse has told it so far.


REQUEST: ContextVar[RequestContext] = ContextVar("request")


async def give_way() -> None:
    """Datasette draws its results on the thread that all requests share, so it takes turns."""
    context = REQUEST.get()
    if time.monotonic() > context.turn_ends_at:
        await asyncio.sleep(context.pool.pause_seconds())
        context.turn_ends_at = time.monotonic() + _TURN_SECONDS


class RowsInTurns(list[T]):
    """Rows over which a template loops without holding up other requests."""

    async def __aiter__(self) -> AsyncIterator[T]:
        for row in self:
            await give_way()
            yield row
