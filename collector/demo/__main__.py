"""`python -m collector.demo REDIS_URL` runs the shop on that Redis until it is ended."""

import asyncio

import click

from collector.demo.shop import run_shop
from collector.lifetime import stop_with_parent


@click.command()
@click.argument("redis_url")
def main(redis_url: str) -> None:
    """Add and work the demo's jobs on a Redis that holds nothing you need."""
    stop_with_parent()
    asyncio.run(run_shop(redis_url))


main()
