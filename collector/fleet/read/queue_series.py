"""Jobs added, jobs waiting and the oldest wait, from the table `queue_series`."""

from typing import Any

from collector.core.clock import HOUR
from collector.fleet.connection import ClickHouse
from collector.fleet.read.scope import scope
from collector.history.time_ranges import Timeline, floor, series_span
from collector.query.filters import Filters

_UNKNOWN = dict.fromkeys(("added", "waiting", "oldest_wait_ms"))
# Two collectors of one queue have both counted its jobs, so they go by the first of their names.
_OF_EACH_QUEUE = """
select start, max(added) as most_added, max(waiting) as most_waiting,
  max(oldest_wait_ms) as oldest, empty(series.queue) as seen
from (select * from queue_series final where {}) as series global left join (
  select queue, arrayJoin([instance, other]) as follower, min(least(instance, other)) as first
  from shared_queues group by queue, follower
) as shared on shared.queue = series.queue and follower = instance
group by start, series.queue, if(empty(first), instance, first)
"""


def per_step(store: ClickHouse, filters: Filters, steps: Timeline) -> list[dict[str, Any]]:
    """As in the canned query `timeseries`."""
    instances = scope(filters)
    sql = f"select minOrNull(start) from queue_series where span = {HOUR} and {instances.sql}"
    ((first,),) = store.tuples(sql, **instances.values)
    if first is None or filters.name or filters.state or filters.error_group:
        return [_UNKNOWN for _ in range(*steps)]
    spans = {time_ms: series_span(time_ms, steps.step_ms) for time_ms in range(*steps)}
    periods = {}
    for span in set(spans.values()):
        times = [time_ms for time_ms in spans if spans[time_ms] == span]
        chosen = scope(filters, "queue")
        wanted = f"{chosen.sql} or queue = '' and {instances.sql}"
        within = f"span = {span} and start >= {{low:Int64}} and start < {{high:Int64}}"
        rows = store.tuples(
            f"""select start, sum(most_added), sum(most_waiting), max(oldest), max(seen)
            from ({_OF_EACH_QUEUE.format(f"{within} and ({wanted})")}) group by start""",
            low=floor(times[0], span),
            high=times[-1] + steps.step_ms,
            **chosen.values,
        )
        periods[span] = {start: figures for start, *figures in rows}
    filled: list[dict[str, Any]] = []
    for time_ms, span in spans.items():
        end = time_ms + steps.step_ms
        found = [row for start, row in periods[span].items() if time_ms - span < start < end]
        added, waiting, oldest, seen = zip((0, 0, 0, 0), *found, strict=True)
        depths = (max(waiting), max(oldest)) if any(seen) else (None, None)
        figures = (None if steps.step_ms % span else sum(added), *depths)
        filled.append(dict(zip(_UNKNOWN, figures, strict=True)) if end > first else _UNKNOWN)
    return filled
