"""What goes wrong at the shop each hour.

Each trouble lasts long enough for Hoofprint's default rules to report it.
"""

import asyncio

from collector.cli.shop import jobs
from collector.cli.shop.conditions import SPEED, conditions
from collector.cli.shop.shop import Shop

# The collector starts after the shop, and must first see what is usual.
_CALM_SECONDS = 10
# Trouble that returns within half an hour would reopen its incident instead of opening a new one.
_REST_SECONDS = 3600


async def _pass(seconds: float) -> None:
    await asyncio.sleep(seconds / SPEED)


async def _outage() -> None:
    """E-mails retry until the mail server is back, and none is lost."""
    await _pass(20)
    conditions.is_mail_server_down = True
    await _pass(80)
    conditions.is_mail_server_down = False


async def _bad_deploy() -> None:
    """The webhooks that a new version adds fail for good, until it is rolled back."""
    await _pass(60)
    conditions.is_bad_deploy_live = True
    await _pass(80)
    conditions.is_bad_deploy_live = False


async def _missing_worker(shop: Shop) -> None:
    """Nothing fails, but the queue's scheduler becomes overdue."""
    async with shop.without_worker("backups"):
        await _pass(210)


async def _slow_provider() -> None:
    """Nothing fails, but one provider's quotes take up the workers, and the others wait."""
    await _pass(140)
    conditions.is_provider_slow = True
    await _pass(190)
    conditions.is_provider_slow = False


async def _poison_job(shop: Shop) -> None:
    """One import kills each worker that takes it, until the workers are given more memory."""
    await _pass(100)
    conditions.is_memory_short = True
    await shop.add(jobs.price_list())
    await _pass(130)
    conditions.is_memory_short = False


async def tell(shop: Shop) -> None:
    await asyncio.sleep(_CALM_SECONDS)
    while True:
        loud = _outage(), _bad_deploy()
        quiet = _missing_worker(shop), _slow_provider(), _poison_job(shop)
        await asyncio.gather(*loud, *quiet, _pass(_REST_SECONDS))
