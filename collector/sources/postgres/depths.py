"""What queues hold right now. PostgreSQL counts row by row, so large counts are reused a while."""

import time
from collections.abc import Sequence
from typing import Any

from collector.model.depths import FINISHED, Depths, Extent, Limits, Window
from collector.model.queues import Queue
from collector.model.snapshot import whole_number
from collector.sources.events import MAX_EVENTS_FIELD
from collector.sources.postgres import events
from collector.sources.postgres.database import NOW_MS, Database
from collector.sources.postgres.listing import STATES

MAX_COUNT = 1_000_000
_COUNTED_AT_ONCE = 10_000
_ROWS_PER_SECOND = 5000  # Of a state that has more. That is well under a hundredth of a core.
_LONGEST_REUSE_SECONDS = {state: 300 if state in FINISHED else 30 for state in STATES}
_QUEUES_PER_READ = 10
_WAITING = "from job where queue = q.name and state = 'waiting'"


def _count(state: str, most: int) -> str:
    where, major, _ = STATES[state]
    order = "" if state == "active" else f"order by {major}"  # That of the state's own index.
    rows = f"select from job where queue = q.name and {where} {order} limit {most}"
    return f"(select count(*) from ({rows}) counted)"


# A `lifo` job goes to the front although it is not the oldest, and the lowest priority waits
# longest. So the first of each kind is dated, and some that no worker is about to take.
_DEPTHS = f"""select
  array[{", ".join(_count(state, _COUNTED_AT_ONCE) for state in STATES)}],
  (select json_object_agg(field, value) from meta where queue = q.name),
  (select json_object_agg(id, greatest(added_at_ms, process_at_ms, processed_at_ms)) from (
    (select * {_WAITING} order by priority, seq limit 2)
    union all (select * {_WAITING} order by priority, seq offset 256 limit 1)
    union all (select * {_WAITING} order by priority desc, seq desc limit 1)
    union all (select * {_WAITING} and priority = 0 and seq > 0 order by priority, seq limit 1)
    union all (select * {_WAITING} and priority = (select max(priority) {_WAITING})
      order by priority, seq limit 1)
  ) front),
  (select json_build_object(id, processed_at_ms) from job where queue = q.name and state = 'active'
    order by processed_at_ms limit 1),
  (select min(process_at_ms) from job where queue = q.name and state = 'delayed'),
  (select array[points, expire_at_ms] from rate_limit where queue = q.name),
  (select count(*) from (
    select from event where queue = q.name order by id limit {_COUNTED_AT_ONCE}
  ) counted),
  (select array[id, created_at_ms] from event where queue = q.name order by id limit 1),
  (select array[id, created_at_ms] from event where queue = q.name order by id desc limit 1),
  {NOW_MS}
from jsonb_array_elements_text(%s::jsonb) as q (name)"""


class DepthReader:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._large: dict[tuple[Queue, str], tuple[int, float]] = {}  # With when each expires.

    def read(self, queues: Sequence[Queue]) -> dict[Queue, Depths]:
        now = time.monotonic()
        self._large = {key: count for key, count in self._large.items() if count[1] > now}
        found: dict[Queue, Depths] = {}
        for start in range(0, len(queues), _QUEUES_PER_READ):
            group = queues[start : start + _QUEUES_PER_READ]
            rows = self._db.select("depths", _DEPTHS, [queue.name for queue in group])
            found |= {queue: _parse(row) for queue, row in zip(group, rows, strict=True)}
        for queue, depths in found.items():
            for state, count in depths.counts.items():
                if count == _COUNTED_AT_ONCE:
                    depths.counts[state] = self._count_large(queue, state)
        return found

    def _count_large(self, queue: Queue, state: str) -> int:
        if (queue, state) not in self._large:
            sql = f"select {_count(state, MAX_COUNT)} from (select %s::text as name) q"
            [(count,)] = self._db.select("depths", sql, queue.name)
            seconds = min(count / _ROWS_PER_SECOND, _LONGEST_REUSE_SECONDS[state])
            self._large[queue, state] = (count, time.monotonic() + seconds)
        return self._large[queue, state][0]


def _parse(row: tuple[Any, ...]) -> Depths:
    counts, meta, ready, active, due_ms, limiter, length, first, last, now = row
    meta = meta or {}
    numbers = (whole_number(str(meta.get(x)).encode()) for x in ("concurrency", "max", "duration"))
    concurrency, max_jobs, period_ms = numbers
    window = Window(limiter[0], limiter[1] - now) if limiter and limiter[1] > now else None
    return Depths(
        {"paused": 0, **dict(zip(STATES, counts, strict=True))},
        is_paused=meta.get("paused") == "1",
        max_events=events.max_events(meta.get(MAX_EVENTS_FIELD)),
        stream=Extent(length, first[1], events.position(*last)) if first else None,
        limits=Limits(concurrency, max_jobs, period_ms, window),
        ready_since={id.encode(): time_ms for id, time_ms in (ready or {}).items()},
        due_since=due_ms if due_ms and due_ms <= now else None,
        next_due_ms=due_ms,
        active_since={id.encode(): time_ms for id, time_ms in (active or {}).items()},
        event_span=last[0] - first[0] + 1 if first else 0,
    )
