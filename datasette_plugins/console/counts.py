"""Figures that pages need in less detail than /v1 gives, and so get at less cost."""

import sqlite3
from collections import Counter, defaultdict

from collector.clock import HOUR
from collector.history.database import as_json
from collector.history.filters import Filters
from collector.history.schema import PAYLOAD_KEPT, first_seq
from datasette_plugins.history.windows import ROWS, Part, seen_parts

_CHOSEN = """
  (:queues = 'null' or queue in (select value from json_each(:queues)))
  and (:names = 'null' or name in (select value from json_each(:names)))
  and state = coalesce(:wanted_state, state)
"""
_FIGURES = ("finished", "failed", "stored", "with_payload")
_FROM_ROWS = f"""
select queue, count(*), sum(state = 'Failed'), count(*), sum(payload in {PAYLOAD_KEPT})
from jobs where seq >= :from_seq and seq < :to_seq and {_CHOSEN}
  and state = coalesce(:state, state)
group by queue
"""
# Summed in the order of the key first, which leaves few rows to sort.
_FROM_TOTALS = f"""
select queue, sum(seen), sum(iif(state = 'Failed', seen, 0)), sum(stored), sum(with_payload)
from (
  select queue, state, sum(seen) as seen, sum(stored) as stored, sum(with_payload) as with_payload
  from totals where split = iif(:names = 'null', 'error', 'name')
    and span = :span and start >= :from_ms and start < :to_ms and {_CHOSEN}
    and state = coalesce(:state, state)
  group by start, state, queue
) group by queue
"""
_RUN_P95 = f"""
select queue, name, sum(seen) as count,
  percentiles(cast(group_concat(run_histogram, '') as blob), null, max(run_max)) ->> 1
    as duration_p95_ms
from (
  select value ->> 0 as part_span, value ->> 1 as from_ms, value ->> 2 as to_ms,
    value ->> 3 as only_state
  from json_each(:parts) limit -1 -- Keeps SQLite from parsing a part again for every total.
) cross join totals on split = 'name' and span = part_span and start >= from_ms and start < to_ms
where {_CHOSEN} and state = coalesce(only_state, state) and start + span <= :until
group by queue, name order by count desc limit :most
"""


def per_queue(
    db: sqlite3.Connection, filters: Filters, parts: list[Part]
) -> defaultdict[str, Counter[str]]:
    chosen = _chosen(filters)
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for part in parts:
        keys = {"from_seq": first_seq(part.from_ms), "to_seq": first_seq(part.to_ms)}
        sql = _FROM_ROWS if part.span == ROWS else _FROM_TOTALS
        for queue, *figures in db.execute(sql, part._asdict() | keys | chosen):
            counts[queue].update(dict(zip(_FIGURES, figures, strict=True)))
    return counts


def run_p95_per_name(
    db: sqlite3.Connection, filters: Filters, since: int, until: int, most: int
) -> dict[tuple[str, str], sqlite3.Row]:
    """Of the most common names, from totals alone, and from none that reaches past `until`."""
    parts = as_json(list(map(tuple, seen_parts(db, since, until, HOUR))))
    given = _chosen(filters) | {"parts": parts, "until": until, "most": most}
    return {(row["queue"], row["name"]): row for row in db.execute(_RUN_P95, given)}


def _chosen(filters: Filters) -> dict[str, object]:
    return {
        "queues": as_json(filters.queue),
        "names": as_json(filters.name),
        "wanted_state": filters.state,
    }
