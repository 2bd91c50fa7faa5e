"""Counts per queue over a time range, without the cost of a breakdown by name."""

import sqlite3
from collections import Counter, defaultdict

from collector.history.database import as_json
from collector.history.filters import Filters
from collector.history.schema import first_seq
from datasette_plugins.history.windows import ROWS, Part

_CHOSEN = """
  (:queues = 'null' or queue in (select value from json_each(:queues)))
  and (:names = 'null' or name in (select value from json_each(:names)))
  and state = coalesce(:wanted_state, state) and state = coalesce(:state, state)
"""
_FIGURES = ("finished", "failed", "stored", "with_payload")
_FROM_ROWS = f"""
select queue, count(*), sum(state = 'Failed'), count(*), sum(payload in ('full', 'cut'))
from jobs where seq >= :from_seq and seq < :to_seq and {_CHOSEN}
group by queue
"""
# Summed in the order of the key first, which leaves few rows to sort.
_FROM_TOTALS = f"""
select queue, sum(seen), sum(iif(state = 'Failed', seen, 0)), sum(stored), sum(with_payload)
from (
  select queue, state, sum(seen) as seen, sum(stored) as stored, sum(with_payload) as with_payload
  from totals where split = iif(:names = 'null', 'error', 'name')
    and span = :span and start >= :from_ms and start < :to_ms and {_CHOSEN}
  group by start, state, queue
) group by queue
"""


def per_queue(
    db: sqlite3.Connection, filters: Filters, parts: list[Part]
) -> defaultdict[str, Counter[str]]:
    chosen = {
        "queues": as_json(filters.queue),
        "names": as_json(filters.name),
        "wanted_state": filters.state,
    }
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for part in parts:
        keys = {"from_seq": first_seq(part.from_ms), "to_seq": first_seq(part.to_ms)}
        sql = _FROM_ROWS if part.span == ROWS else _FROM_TOTALS
        for queue, *figures in db.execute(sql, part._asdict() | keys | chosen):
            counts[queue].update(dict(zip(_FIGURES, figures, strict=True)))
    return counts
