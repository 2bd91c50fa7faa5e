"""Jobs added, jobs waiting and the oldest wait, from the table `queue_series`."""

from typing import Any

from collector.core.clock import HOUR
from collector.fleet.read.topic import Topic, scope
from collector.history.time_ranges import Timeline, floor, series_span
from collector.query.filters import Filters

_UNKNOWN = dict.fromkeys(("added", "waiting", "oldest_wait_ms"))
_CHOSEN = """queue_series final
where span = :span and start between :low and :high and ({} or queue = '' and {})"""
_PERIODS = """
select start, sum(most_added), sum(most_waiting), max(oldest), max(seen) from (
  select start, max(added) as most_added, max(waiting) as most_waiting,
    max(oldest_wait_ms) as oldest, empty(queue) as seen
  from {} group by start, queue, source
) group by start
"""


class QueueSeries(Topic):
    def of(self, filters: Filters, steps: Timeline) -> list[dict[str, Any]]:
        """For each step, as in the canned query `timeseries`."""
        sql = f"select minOrNull(start) from queue_series where span = {HOUR} and {scope(filters)}"
        [(first,)] = self._tuples(sql, filters)
        if first is None or filters.name or filters.state or filters.error_group:
            return [_UNKNOWN for _ in range(*steps)]
        spans = {time_ms: series_span(time_ms, steps.step_ms) for time_ms in range(*steps)}
        chosen = _CHOSEN.format(scope(filters, "queue"), scope(filters))
        sql = _PERIODS.format(self._by_source(chosen))
        periods = {}
        for span in set(spans.values()):
            times = [time_ms for time_ms in spans if spans[time_ms] == span]
            low, high = floor(times[0], span), times[-1] + steps.step_ms - 1
            periods[span] = self._tuples(sql, filters, span=span, low=low, high=high)
        filled: list[dict[str, Any]] = []
        for time_ms, span in spans.items():
            end = time_ms + steps.step_ms
            found = [row[1:] for row in periods[span] if time_ms - span < row[0] < end]
            added, waiting, oldest, seen = zip((0, 0, 0, 0), *found, strict=True)
            depths = (max(waiting), max(oldest)) if any(seen) else (None, None)
            figures = (None if steps.step_ms % span else sum(added), *depths)
            filled.append(dict(zip(_UNKNOWN, figures, strict=True)) if end > first else _UNKNOWN)
        return filled
