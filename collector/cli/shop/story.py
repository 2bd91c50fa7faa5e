"""What goes wrong at the shop each hour.

Each trouble lasts long enough for Hoofprint's default rules to report it.
"""

import asyncio
from contextlib import closing
from pathlib import Path

from collector.cli.shop import jobs
from collector.cli.shop.conditions import BAD_VERSION, GOOD_VERSION, SPEED, Trouble, troubles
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


async def _trouble(trouble: Trouble, after: float, lasting: float) -> None:
    await _pass(after)
    troubles.add(trouble)
    await _pass(lasting)
    troubles.remove(trouble)


def _announce(history: Path | None, name: str) -> None:
    """What CI does with POST /v1/deploys, which here could be behind a login or have no port."""
    if history:
        with closing(open_for_writing(history)) as db:
            actions.add(db, Action(DEPLOY, "ci", name, {"queue": "webhooks"}))


async def _bad_deploy(history: Path | None) -> None:
    """The webhooks that a new version adds fail for good, until it is rolled back."""
    await _pass(60)
    await asyncio.to_thread(_announce, history, BAD_VERSION)
    await _trouble("bad deploy", after=0, lasting=80)
    await asyncio.to_thread(_announce, history, f"Back to {GOOD_VERSION}")


async def _missing_worker(shop: Shop) -> None:
    """Nothing fails, but the queue's scheduler becomes overdue."""
    async with shop.without_worker("backups"):
        await _pass(210)


async def _poison_job(shop: Shop) -> None:
    """One import kills each worker that takes it, until the workers are given more memory."""
    await _pass(100)
    await asyncio.gather(
        _trouble("short of memory", after=0, lasting=130), shop.add(jobs.price_list())
    )


async def tell(shop: Shop, history: Path | None) -> None:
    await asyncio.sleep(_CALM_SECONDS)
    while True:
        await asyncio.gather(
            # E-mails retry until the mail server is back, and none is lost.
            _trouble("mail server down", after=20, lasting=80),
            _bad_deploy(history),
            _missing_worker(shop),
            # Nothing fails, but one provider's quotes take up the workers, and the others wait.
            _trouble("slow provider", after=140, lasting=190),
            _poison_job(shop),
            _pass(_REST_SECONDS),
        )
