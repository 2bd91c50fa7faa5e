"""The shop's queues and workers."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from bullmq import FlowProducer, Job, Queue, Worker

from collector.cli.shop.data import Json
from collector.cli.shop.work import HANDLERS, WORKER_NAME

_WITHOUT_WORKERS = ("newsletter", "promotions")
_WORKER_NAMES = {"labels": ("pod-a", "pod-b", "pod-c")}
_WORKER_DEFAULTS = {
    "concurrency": 8,
    "removeOnComplete": {"count": 200},
    "removeOnFail": {"count": 200},
}
_WORKER_OPTIONS = {
    # One slow worker keeps the photos waiting, and notices soon when a job has stalled.
    "images": {"concurrency": 1, "lockDuration": 3000, "stalledInterval": 1000},
    "imports": {"lockDuration": 2000, "stalledInterval": 1000, "maxStalledCount": 1000},
    "labels": {"concurrency": 1},
    "quotes": {"concurrency": 2},
}


class Shop:
    def __init__(self, redis_url: str) -> None:
        # An idle worker blocks for longer than redis-py waits by default, and then misses
        # its delayed jobs.
        self._options: Any = {"connection": f"{redis_url}?socket_timeout=60"}
        self._flows = FlowProducer(self._options)
        self.queues = {name: Queue(name, self._options) for name in (*HANDLERS, *_WITHOUT_WORKERS)}
        self._workers = {queue: self._start_workers(queue) for queue in HANDLERS}

    async def add(self, tree: Json) -> Job:
        """Add a job of collector.cli.shop.jobs, with its children if it has any."""
        queue = self.queues[tree["queueName"]]
        if not tree["children"]:  # Outside a flow, a job gets the usual counted id.
            return await queue.add(tree["name"], tree["data"], tree["opts"])
        return (await self._flows.add(tree))["job"]

    async def add_all(self, *trees: Json) -> None:
        for tree in trees:
            await self.add(tree)

    @contextlib.asynccontextmanager
    async def without_worker(self, queue: str) -> AsyncIterator[None]:
        for worker in self._workers[queue]:
            await worker.close()
        yield
        self._workers[queue] = self._start_workers(queue)

    def _start_workers(self, queue: str) -> list[Worker]:
        names = _WORKER_NAMES.get(queue, (f"{queue}-1",))
        return [self._start_worker(queue, name) for name in names]

    def _start_worker(self, queue: str, name: str) -> Worker:
        async def process(job: Job, token: str) -> Json:
            # Node's BullMQ notes a worker's name on the job. Python's does not, so we do.
            redis: Any = self.queues[queue].client
            await redis.hset(self.queues[queue].toKey(job.id), "pb", name)
            WORKER_NAME.set(name)
            return await HANDLERS[queue](job)

        options = _WORKER_DEFAULTS | _WORKER_OPTIONS.get(queue, {}) | {"name": name}
        processor: Any = process
        return Worker(queue, processor, self._options | options)
