"""`python -m collector.cli.shop REDIS_URL` runs the shop on that Redis until it is ended."""

import asyncio
from pathlib import Path

import click

from collector.cli.shop import fates, story, trade
from collector.cli.shop.data import dice
from collector.cli.shop.shop import Shop
from collector.core.lifetime import stop_with_parent


@click.command()
@click.argument("redis_url")
@click.option("--calm", is_flag=True, help="Be a second shop: other jobs, and no hourly trouble.")
@click.option("--history", type=Path, help="The file in which to announce deploys.")
def main(redis_url: str, calm: bool, history: Path | None) -> None:
    """Add and work the demo's jobs on a Redis that holds nothing you need."""
    stop_with_parent()
    if calm:
        dice.seed("calm")
    asyncio.run(_run(redis_url, calm, history))


async def _run(redis_url: str, calm: bool, history: Path | None) -> None:
    shop = Shop(redis_url)
    await trade.open_shop(shop)
    trouble = [] if calm else [story.tell(shop, history)]
    business = trade.sell(shop), trade.send_emails(shop), trade.keep_backlogs(shop)
    await asyncio.gather(*business, fates.stage(shop), *trouble)


main()
