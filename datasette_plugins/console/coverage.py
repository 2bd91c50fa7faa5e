"""What the history can and cannot know about a search's range, for an honest empty result."""

import sqlite3
from collections import Counter
from functools import partial

from collector.history.coverage import expired, unread_since
from collector.history.filters import Filters
from collector.history.gaps import REPAIRED
from datasette_plugins.console.address import Address
from datasette_plugins.console.counts import per_queue
from datasette_plugins.console.pages import Row
from datasette_plugins.history.windows import stored_parts
from datasette_plugins.site import Site


async def gaps(site: Site, here: Address) -> list[Row]:
    return (await site.history.query("history_gaps", here.arguments())).rows


async def unrepaired_gaps(site: Site, here: Address) -> list[Row]:
    return [gap for gap in await gaps(site, here) if gap["status"] != REPAIRED]


async def away_since(site: Site, here: Address) -> int | None:
    return await site.history.execute_fn(lambda db: unread_since(db, here.filters()))


async def describe(site: Site, here: Address) -> Row:
    filters = here.filters()
    queues = (await site.history.query("queues", here.arguments())).rows
    starts = {row["queue"]: row["recorded_since"] for row in queues if row["recorded_since"]}
    known = {row["queue"] for row in queues}
    return await site.history.execute_fn(partial(_stored, filters)) | {
        "recorded_since": min(starts.values(), default=None),
        "latest_start": max(starts.items(), key=lambda item: item[1], default=None),
        "unknown_queues": [name for name in filters.queue or () if name not in known],
        "gaps": await gaps(site, here),
    }


def _stored(filters: Filters, db: sqlite3.Connection) -> Row:
    parts = stored_parts(db, filters.since_ms, filters.until_ms)
    total: Counter[str] = sum(per_queue(db, filters, parts).values(), Counter())
    return {
        "rows": total["stored"],
        "without_payload": total["stored"] - total["with_payload"],
        "expired": expired(db, filters),
    }
