"""The console's way to the source: one read at a time, each shared for a while by all who ask."""

import asyncio
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any, TypeVar

from collector.core.errors import SourceDown
from collector.core.settings import Settings
from collector.model.queues import Queue, QueueNames
from collector.redaction.privacy import Privacy
from collector.sources.connect import connect
from datasette_plugins.refusal import Refusal

T = TypeVar("T")

_FRESH_SECONDS = 2
# A costly read is kept longer, so that reloading takes little of the source's time.
_REST_PER_SECOND_READ = 10
_MOST_FRESH_SECONDS = 30
_MOST_KEPT = 32
_MOST_WAITING = 16


class Reads:
    def __init__(self, settings: Settings, names: QueueNames) -> None:
        self.names = names
        self.privacy = Privacy(settings)
        self.directory = Directory(settings, names)
        self._source = connect(settings, names)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="live")
        self._readings: dict[Hashable, asyncio.Task[Any]] = {}

    async def read(self, ask: Callable[..., T], *arguments: Hashable) -> T:
        """`ask(source, *arguments)`, or what it gave or raised a moment ago."""
        if (ask, arguments) not in self._readings:
            done = [key for key, reading in self._readings.items() if reading.done()]
            if len(self._readings) - len(done) >= _MOST_WAITING:
                source = self._source.name
                raise Refusal(503, f"Too many live pages are waiting for {source}. Try again.")
            if len(self._readings) >= _MOST_KEPT:
                del self._readings[done[0]]
            self._readings[ask, arguments] = asyncio.create_task(self._run(ask, arguments))
        result: T = await asyncio.shield(self._readings[ask, arguments])
        return result

    async def _run(self, ask: Callable[..., T], arguments: tuple[Hashable, ...]) -> T:
        def timed() -> tuple[T, float]:
            started = time.monotonic()
            self._source.look_again()
            return ask(self._source, *arguments), time.monotonic() - started

        loop, seconds = asyncio.get_running_loop(), 0.0
        try:
            result, seconds = await loop.run_in_executor(self._thread, timed)
            return result
        finally:
            rest = min(max(_REST_PER_SECOND_READ * seconds, _FRESH_SECONDS), _MOST_FRESH_SECONDS)
            loop.call_later(rest, self._readings.pop, (ask, arguments), None)


class Directory:
    """The queues there are. The paced search runs only while someone looks, and never twice."""

    def __init__(self, settings: Settings, names: QueueNames) -> None:
        self._settings = settings
        self._names = names
        self._queues: frozenset[Queue] = frozenset()
        self._search: Future[None] = Future()
        self._next_search = self._began = 0.0
        self.is_complete = False
        self.failure = ""

    async def queues(self, patience: float) -> list[Queue]:
        """Those known once the search has ended, or has run for this many seconds."""
        now = time.monotonic()
        if now >= self._next_search:
            self._next_search, self._began = float("inf"), now
            self._search = Future()
            # A daemon, since a search of a large Redis takes minutes and must not delay an exit.
            threading.Thread(target=self._find, args=(self._search,), daemon=True).start()
        with suppress(TimeoutError):
            search = asyncio.shield(asyncio.wrap_future(self._search))
            await asyncio.wait_for(search, self._began + patience - now)
        return sorted(self._queues, key=lambda queue: queue.label)

    def _find(self, search: Future[None]) -> None:
        started = time.monotonic()
        rest = self._settings.workload_metrics_poll_seconds
        try:
            found = set()
            with closing(connect(self._settings, self._names)) as source:
                for queue in source.queues(time.sleep):
                    found.add(queue)
                    if queue not in self._queues:
                        self._queues |= {queue}
            self._queues, self.is_complete, self.failure = frozenset(found), True, ""
        except SourceDown as error:
            self.failure, rest = str(error), min(rest, _FRESH_SECONDS)
        finally:
            ended = time.monotonic()
            self._next_search = ended + max(rest, ended - started)
            search.set_result(None)
