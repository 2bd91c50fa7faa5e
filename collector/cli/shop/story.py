"""What goes wrong at the shop each hour.

Each trouble lasts long enough for Hoofprint's default rules to report it.
"""

import asyncio
from contextlib import closing
from pathlib import Path

from collector.cli.shop import jobs
from collector.cli.shop.conditions import BAD_VERSION, GOOD_VERSION, SPEED, conditions
from collector.cli.shop.shop import Shop
from collector.model.action import DEPLOY, Action
from collector.store.database import open_for_writing
from collector.store.write import actions

# The collector starts after the shop, and must first see what is usual.
_CALM_SECONDS = 10
# Trouble that returns within half an hour would count as a relapse, which is slow to close.
_REST_SECONDS = 3600


async def _pass(seconds: float) -> None:
    await asyncio.sleep(seconds / SPEED)


async def _outage() -> None:
    """E-mails retry until the mail server is back, and none is lost."""
    await _pass(20)
    conditions.is_mail_server_down = True
    await _pass(80)
    conditions.is_mail_server_down = False


def _announce(history: Path | None, name: str) -> None:
    """What CI does with POST /v1/deploys, which here could be behind a login or have no port."""
    if history:
        with closing(open_for_writing(history)) as db:
            actions.add(db, Action(DEPLOY, "ci", name, {"queue": "webhooks"}))


async def _bad_deploy(history: Path | None) -> None:
    """The webhooks that a new version adds fail for good, until it is rolled back."""
    await _pass(60)
    await asyncio.to_thread(_announce, history, BAD_VERSION)
    conditions.is_bad_deploy_live = True
    await _pass(80)
    await asyncio.to_thread(_announce, history, f"Back to {GOOD_VERSION}")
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


async def tell(shop: Shop, history: Path | None) -> None:
    await asyncio.sleep(_CALM_SECONDS)
    while True:
        loud = _outage(), _bad_deploy(history)
        quiet = _missing_worker(shop), _slow_provider(), _poison_job(shop)
        await asyncio.gather(*loud, *quiet, _pass(_REST_SECONDS))
