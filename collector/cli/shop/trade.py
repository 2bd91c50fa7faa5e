"""The shop's ordinary day: an opening rush, then steady trade that swells and ebbs."""

import asyncio
import math
import time
from collections.abc import Callable

from collector.cli.shop import jobs
from collector.cli.shop.conditions import SPEED
from collector.cli.shop.data import Json, customer, dice
from collector.cli.shop.shop import Shop

_PER_SECOND: dict[Callable[[], Json], float] = {
    jobs.checkout: 0.7,
    jobs.receipt: 1.2,
    jobs.password_reset: 0.2,
    jobs.cart_reminder: 0.3,
    jobs.refund: 0.1,
    jobs.webhook: 2.5,
    jobs.catalog_sync: 1.5,
    jobs.parcel_label: 0.5,
    jobs.shipping_quote: 1.5,
}
# A faster story needs as many jobs in less time, for its trouble to stand out.
_IN_THE_STORY = (jobs.receipt, jobs.webhook, jobs.shipping_quote)
_RUSH_SECONDS_OF_TRADE = 15
_COLLECTOR_START_SECONDS = 5
_SWELL_PERIOD_SECONDS = 300
# Queues whose workers cannot keep up, with the number of jobs that always wait there. They are
# too few for an incident.
_BACKLOGS = {"images": (jobs.photo, 12), "sms": (jobs.text_message, 12)}
_TEXT_MESSAGES_PER_PERIOD, _TEXT_MESSAGE_PERIOD_MS = 5, 30_000
_SCHEDULES = {
    ("reports", "refresh-bestsellers"): {"every": 5_000},
    ("reports", "build-sales-report"): {"every": 30_000},
    ("reports", "archive-old-orders"): {"pattern": "0 3 * * *"},
    ("reports", "bill-subscriptions"): {"pattern": "0 6 1 * *", "tz": "Europe/Paris"},
    ("backups", "back-up-orders"): {"every": round(15_000 / SPEED)},
}


async def open_shop(shop: Shop) -> None:
    for queue in ("newsletter", "promotions", "emails"):  # `send_emails` resumes the last.
        await shop.queues[queue].pause()
    await shop.queues["sms"].setGlobalRateLimit(_TEXT_MESSAGES_PER_PERIOD, _TEXT_MESSAGE_PERIOD_MS)
    await shop.queues["exports"].setGlobalConcurrency(4)
    for (queue, name), schedule in _SCHEDULES.items():
        await shop.queues[queue].upsertJobScheduler(name, schedule, name, {"task": name})
    await shop.add_all(*(jobs.checkout(customer(number)) for number in range(4)))
    for make, rate in _PER_SECOND.items():
        await shop.add_all(*(make() for _ in range(math.ceil(rate * _RUSH_SECONDS_OF_TRADE))))
    await shop.add_all(*jobs.full_catalog_sync(), *(jobs.newsletter() for _ in range(40)))


async def send_emails(shop: Shop) -> None:
    """A sent e-mail removes itself, so the first ones wait until a collector can have read them."""
    await asyncio.sleep(_COLLECTOR_START_SECONDS)
    await shop.queues["emails"].resume()


async def sell(shop: Shop) -> None:
    rates = _PER_SECOND | {make: _PER_SECOND[make] * SPEED for make in _IN_THE_STORY}
    while True:
        swell = 1 + 0.5 * math.sin(math.tau * time.time() / _SWELL_PERIOD_SECONDS)
        await asyncio.sleep(dice.expovariate(sum(rates.values()) * swell))
        [make] = dice.choices(list(rates), list(rates.values()))
        await shop.add(make())


async def keep_backlogs(shop: Shop) -> None:
    while True:
        for queue, (make, size) in _BACKLOGS.items():
            waiting = await shop.queues[queue].getWaitingCount()
            if waiting < size:
                await shop.add_all(*(make() for _ in range(size - waiting + size // 3)))
        await asyncio.sleep(2)
