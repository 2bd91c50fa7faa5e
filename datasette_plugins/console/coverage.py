"""What the history can and cannot know about a search's range, for an honest empty result."""

import sqlite3
from functools import partial

from collector.history import meta
from collector.history.database import as_json
from collector.history.filters import Filters
from collector.history.gaps import REPAIRED
from collector.history.schema import STATES, first_seq
from datasette_plugins.console.address import Address
from datasette_plugins.console.pages import Row
from datasette_plugins.history.windows import ROWS, stored_parts
from datasette_plugins.site import Site

_CHOSEN = """
  (:queues = 'null' or queue in (select value from json_each(:queues)))
  and (:names = 'null' or name in (select value from json_each(:names)))
  and state = coalesce(:state, state)
"""
_FROM_ROWS = f"""
select count(*), total(payload not in ('full', 'cut')) from jobs
where seq >= :from_seq and seq < :to_seq and {_CHOSEN}
"""
_FROM_TOTALS = f"""
select total(stored), total(stored - with_payload) from totals
where span = :span and start >= :from_ms and start < :to_ms and {_CHOSEN}
"""


async def gaps(site: Site, here: Address) -> list[Row]:
    return (await site.history.query("history_gaps", here.arguments())).rows


async def unrepaired_gaps(site: Site, here: Address) -> list[Row]:
    return [gap for gap in await gaps(site, here) if gap["status"] != REPAIRED]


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
    chosen = {
        "queues": as_json(filters.queue),
        "names": as_json(filters.name),
        "state": filters.state,
    }
    rows = without_payload = 0
    for part in stored_parts(db, filters.since_ms, filters.until_ms):
        keys = {"from_seq": first_seq(part.from_ms), "to_seq": first_seq(part.to_ms)}
        sql = _FROM_ROWS if part.span == ROWS else _FROM_TOTALS
        counts = db.execute(sql, part._asdict() | keys | chosen).fetchone()
        rows += int(counts[0])
        without_payload += int(counts[1])
    swept = {state: meta.get(db, meta.swept_to(state)) for state in STATES}
    return {
        "rows": rows,
        "without_payload": without_payload,
        "expired": {
            state: time_ms
            for state, time_ms in swept.items()
            if time_ms > (filters.since_ms or 0) and filters.state in (None, state)
        },
    }
