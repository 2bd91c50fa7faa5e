"""Jobs that do not simply finish. Each fate is staged at the opening, and then now and again."""

import asyncio
from collections.abc import Awaitable, Callable

from bullmq import Job

from collector.cli.shop import jobs
from collector.cli.shop.shop import Shop
from collector.cli.shop.work import FULL_EXPORT_SECONDS

# Long enough for a collector that starts with the shop to have seen a job before it goes.
_SECONDS_BEFORE_REMOVAL = 10
_SECONDS_BLOCKED = 600


async def _retry_with_backoff(shop: Shop) -> None:
    await shop.add_all(*(jobs.webhook_to_lost_host() for _ in range(3)))


async def _stay_active(shop: Shop) -> None:
    await shop.add(jobs.export("export-all-orders"))


async def _remove(shop: Shop) -> None:
    """A customer buys after all, so the reminder is taken back."""
    reminder = await shop.add(jobs.cart_reminder(delay_seconds=3600))
    await asyncio.sleep(_SECONDS_BEFORE_REMOVAL)
    await reminder.remove()


async def _deduplicate(shop: Shop) -> None:
    await shop.add_all(*(jobs.price_change() for _ in range(5)))


async def _repeat_an_id(shop: Shop) -> None:
    """Someone clicks the refund button twice."""
    refund = jobs.refund()
    refund["opts"]["jobId"] = f"refund-{refund['data']['chargeId']}"
    await shop.add_all(refund, refund)


async def _drain(shop: Shop) -> None:
    """A campaign that awaits approval in a paused queue is called off."""
    await shop.add_all(*(jobs.coupon() for _ in range(15)))
    await asyncio.sleep(_SECONDS_BEFORE_REMOVAL)
    await shop.queues["promotions"].drain()


async def _retry_by_hand(shop: Shop) -> None:
    """Someone corrects a failed job's payload and retries it, so it has two finishes."""
    job = await shop.add(jobs.export("export-vat-return", format="xls"))
    while not await job.isFailed():
        await asyncio.sleep(1)
    await asyncio.sleep(5)
    await _retry_as_csv(job)


async def _block_a_flow(shop: Shop) -> None:
    """A failed child holds up its parent until someone retries it."""
    await shop.add(jobs.month_end())
    await asyncio.sleep(_SECONDS_BLOCKED)
    for job in await shop.queues["exports"].getFailed():
        if job.parent:
            await _retry_as_csv(job)


async def _retry_as_csv(export: Job) -> None:
    await export.updateData(export.data | {"format": "csv"})
    await export.retry()


# Each with the seconds between its end and its next start.
_FATES: dict[Callable[[Shop], Awaitable[None]], float] = {
    _retry_with_backoff: 300,
    _stay_active: FULL_EXPORT_SECONDS,
    _remove: 30,
    _deduplicate: 45,
    _repeat_an_id: 60,
    _drain: 180,
    _retry_by_hand: 120,
    _block_a_flow: 3000,
}


async def stage(shop: Shop) -> None:
    async def repeat(fate: Callable[[Shop], Awaitable[None]], pause_seconds: float) -> None:
        while True:
            await fate(shop)
            await asyncio.sleep(pause_seconds)

    await asyncio.gather(*(repeat(fate, seconds) for fate, seconds in _FATES.items()))
