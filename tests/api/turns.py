"""For each URL given, print the largest share of its work that held the event loop at a stretch.

A program of its own, since the console registers plugins and limits SQLite for the whole process.
"""

import asyncio
import gc
import itertools
import os
import sys
import time

import httpx

from collector.settings import load
from datasette_plugins.app import build


async def longest_share(app, url):
    transport = httpx.ASGITransport(app)
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
        request = asyncio.create_task(client.get(url))
        ticks = [time.thread_time()]
        while not request.done():
            await asyncio.sleep(0.001)
            ticks.append(time.thread_time())
        request.result().raise_for_status()
    return max(b - a for a, b in itertools.pairwise(ticks)) / (ticks[-1] - ticks[0])


if __name__ == "__main__":
    app = build(load(os.environ))
    gc.disable()
    for url in sys.argv[1:]:
        print(asyncio.run(longest_share(app, url)))
