"""The shop's day: workers, an opening rush, then steady trade that swells and ebbs."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any

from bullmq import FlowProducer, Job, Queue, Worker

from collector.demo import jobs
from collector.demo.data import Json, customer, dice
from collector.demo.work import HANDLERS

_PER_SECOND: dict[Callable[[], Json], float] = {
    jobs.checkout: 0.7,
    jobs.receipt: 1.2,
    jobs.password_reset: 0.2,
    jobs.cart_reminder: 0.3,
    jobs.refund: 0.1,
    jobs.webhook: 2.5,
    jobs.catalog_sync: 1.5,
}
_RUSH_SECONDS_OF_TRADE = 15
_SWELL_PERIOD_SECONDS = 300
_PHOTO_BACKLOG = 60
_SCHEDULES = {
    "refresh-bestsellers": {"every": 5_000},
    "build-sales-report": {"every": 30_000},
    "archive-old-orders": {"pattern": "0 3 * * *"},
}
# One slow worker keeps the photos waiting, and notices soon when a job has stalled.
_WORKER_OPTIONS = {"images": {"concurrency": 1, "lockDuration": 3000, "stalledInterval": 1000}}


class _Shop:
    def __init__(self, redis_url: str) -> None:
        # An idle worker blocks for longer than redis-py waits by default, and then misses
        # its delayed jobs.
        self._options: Any = {"connection": f"{redis_url}?socket_timeout=60"}
        self._flows = FlowProducer(self._options)
        self._queues = {name: Queue(name, self._options) for name in (*HANDLERS, "newsletter")}
        self._workers = [self._hire(queue) for queue in HANDLERS]

    def _hire(self, queue: str) -> Worker:
        async def process(job: Job, token: str) -> Json:
            return await HANDLERS[queue](job)

        options = {
            "concurrency": 8,
            "removeOnComplete": {"count": 200},
            "removeOnFail": {"count": 200},
        }
        processor: Any = process
        return Worker(queue, processor, self._options | options | _WORKER_OPTIONS.get(queue, {}))

    async def open(self) -> None:
        await self._queues["newsletter"].pause()
        for name, schedule in _SCHEDULES.items():
            await self._queues["reports"].upsertJobScheduler(name, schedule, name, {"report": name})
        await self._add(*(jobs.checkout(customer(number)) for number in range(4)))
        for make, rate in _PER_SECOND.items():
            await self._add(*(make() for _ in range(math.ceil(rate * _RUSH_SECONDS_OF_TRADE))))
        await self._add(*jobs.full_catalog_sync(), *(jobs.newsletter() for _ in range(40)))

    async def trade(self) -> None:
        while True:
            swell = 1 + 0.5 * math.sin(math.tau * time.time() / _SWELL_PERIOD_SECONDS)
            await asyncio.sleep(dice.expovariate(sum(_PER_SECOND.values()) * swell))
            [make] = dice.choices(list(_PER_SECOND), list(_PER_SECOND.values()))
            await self._add(make())

    async def upload_photos(self) -> None:
        while True:
            waiting = await self._queues["images"].getWaitingCount()
            if waiting < _PHOTO_BACKLOG:
                await self._add(*(jobs.photo() for _ in range(_PHOTO_BACKLOG - waiting + 20)))
            await asyncio.sleep(2)

    async def retry_by_hand(self) -> None:
        """Now and then someone retries a failed webhook, which then has two finishes."""
        while True:
            await asyncio.sleep(5)
            if failed := await self._queues["webhooks"].getFailed(0, 0):
                await failed[0].retry()
                await asyncio.sleep(55)

    async def _add(self, *trees: Json) -> None:
        for tree in trees:
            if tree["children"]:
                await self._flows.add(tree)
            else:  # Outside a flow, a job gets the usual counted id.
                await self._queues[tree["queueName"]].add(tree["name"], tree["data"], tree["opts"])


async def run_shop(redis_url: str) -> None:
    shop = _Shop(redis_url)
    await shop.open()
    await asyncio.gather(shop.trade(), shop.upload_photos(), shop.retry_by_hand())
