"""A fleet's history as the server reads it: from ClickHouse, within limits of time and memory."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache
from typing import TypeVar

from collector.core.settings import Settings
from collector.fleet import actions, schema
from collector.fleet.connection import ClickHouse, ClickHouseError, check_installed, for_writing
from collector.fleet.read import clickhouse_history
from collector.fleet.read.actions import ClickHouseActions
from collector.history import History
from collector.model.action import Action
from datasette_plugins.history.pools import REQUEST, ServedHistory
from datasette_plugins.refusal import Refusal

log = logging.getLogger(__name__)

T = TypeVar("T")

_LIMITS = {"max_execution_time": 10, "max_memory_usage": 2 * 2**30}
# How long we wait for one answer, which may take dozens of queries. It holds for any user.
_WAIT_SECONDS = 30
_THREADS = 8  # They mostly wait for ClickHouse.
_FORMAT_CHECK_SECONDS = 2
_NARROW = "Narrow its time range or add a filter."
_PAST_LIMIT = {
    "TIMEOUT_EXCEEDED": f"The query reached ClickHouse's time limit. {_NARROW}",
    "MEMORY_LIMIT_EXCEEDED": f"The query reached ClickHouse's memory limit. {_NARROW}",
}


class FleetHistory(ServedHistory):
    def __init__(self, settings: Settings) -> None:
        check_installed(settings)
        super().__init__(settings, _THREADS)
        self._thread = threading.local()  # Holds the thread's connection, as `store`.
        self._format_checked_until = 0.0
        # Apart from the pools, so that slow searches cannot hold up a logout.
        self._action_threads = ThreadPoolExecutor(2, thread_name_prefix="actions")

    async def read(self, ask: Callable[[History], T], operation: str = "console") -> T:
        """The parts of a page ask much the same, so a request runs each statement once."""
        context = REQUEST.get()
        replies = context.replies if context.pool is self.main_pool else None

        def work(store: ClickHouse) -> T:
            with store.remembering(replies):
                return ask(clickhouse_history(store))

        return await self.run(work, operation)

    async def run(self, work: Callable[[ClickHouse], T], operation: str) -> T:
        """Do some work in the request's pool, timed under the metrics label `operation`."""
        return await self._wait_for(REQUEST.get().pool.run(lambda: work(self._store()), operation))

    async def actions(self, kind: str, since_ms: int) -> list[Action]:
        def find() -> list[Action]:
            return ClickHouseActions(self._store()).find(kind, since_ms=since_ms)

        return await self._wait_for(asyncio.wrap_future(self._action_threads.submit(find)))

    async def record(self, action: Action) -> None:
        def write() -> None:
            # On a connection of its own, since those that read are barred from writing.
            with closing(for_writing(self._settings, _WAIT_SECONDS + 1)) as store:
                actions.add(store, action)

        await self._wait_for(asyncio.wrap_future(self._action_threads.submit(write)))
        if context := REQUEST.get(None):
            context.replies.clear()

    async def _wait_for(self, answer: Awaitable[T]) -> T:
        try:
            return await asyncio.wait_for(answer, _WAIT_SECONDS)
        except TimeoutError:
            message = f"ClickHouse gave no answer in {_WAIT_SECONDS} seconds. Check that it runs."
            raise Refusal(503, f"{message} If it does, narrow the time range.") from None
        except ClickHouseError as error:
            self._format_checked_until = 0
            raise Refusal(503, _PAST_LIMIT.get(error.name or "", str(error))) from error

    def _store(self) -> ClickHouse:
        """This thread's connection, if the tables are there and of a format that we know."""
        if not hasattr(self._thread, "store"):
            self._thread.store = self._connect()
        store: ClickHouse = self._thread.store
        if time.monotonic() > self._format_checked_until:
            schema.check_readable(store)
            self._format_checked_until = time.monotonic() + _FORMAT_CHECK_SECONDS
        return store

    def _connect(self) -> ClickHouse:
        # The reply's time-out frees the thread soon after we have stopped waiting for it.
        store = ClickHouse(self._settings, _LIMITS, reply_seconds=_WAIT_SECONDS + 1)
        profile = store.client.server_settings
        if unset := tuple(name for name in store.fixed_limits if not float(profile[name].value)):
            _warn_of_unset(unset)
        if profile["readonly"].value == "0":
            store.client.set_client_setting("readonly", 1)
        return store


@cache
def _warn_of_unset(limits: tuple[str, ...]) -> None:
    log.warning(
        "The user in CLICKHOUSE_URL may not change settings, so ClickHouse does not limit its "
        "queries. Set %s in that user's profile.",
        " and ".join(f"{name} = {_LIMITS[name]}" for name in limits),
    )
