"""The tools that tell how the queues have been doing: `statistics` and `schedulers`."""

from dataclasses import replace

from collector.core.clock import HOUR, now_ms
from collector.history import History
from collector.history.statement import read_coverage
from collector.history.statistics import Step
from collector.query.filters import Filters
from datasette_plugins.mcp_server.coverage import watch_notes
from datasette_plugins.mcp_server.reply import Reply, link, more_rows, pick
from datasette_plugins.mcp_server.tool import (
    Limit,
    Listing,
    Name,
    Offset,
    Queue,
    Since,
    Tool,
)

_STEPS = 12
_COUNTS = ("completed", "failed", "recovered")
_FIGURES = (
    *("added", "waiting", "oldest_wait_ms"),
    *("duration_avg_ms", "duration_p95_ms", "wait_avg_ms", "wait_p95_ms"),
)


class Statistics(Listing):
    """How many jobs completed, failed and recovered (completed after a run that threw): in all,
    over time, and for the most common job names, with percentiles of duration and wait. Each step
    also has the jobs added, the most that were waiting, and the oldest wait, unless `name` is set.
    """

    name: Name = ""
    since: Since = "24h"

    def read(self, history: History) -> Reply:
        filters = self.filters()
        steps = _steps(history, filters)
        names = history.statistics.durations(filters, self.limit, self.offset)
        rows = [pick(step, *_COUNTS, *_FIGURES, starts_at=step["time_ms"]) for step in steps]
        total = {count: sum(row[count] for row in rows) for count in _COUNTS}
        total["failed_attempts"] = history.statistics.failed_attempts(filters)
        notes = read_coverage(history, filters, is_empty=not names.rows).texts()
        notes += more_rows(names, "names")
        percentiles = ("duration_p50_ms", "duration_p95_ms", "duration_max_ms", "wait_p95_ms")
        data = {
            "total": total,
            "step_ms": steps[0]["step_ms"] if steps else None,
            "steps": rows,
            "names": [
                pick(row, "queue", "name", "count", "failed", *percentiles) for row in names.rows
            ],
        }
        return Reply(link("/names", filters), data, notes)


def _steps(history: History, filters: Filters) -> list[Step]:
    """They start with the oldest count, since zeros before it would read as a quiet time."""
    start = max(
        filters.since_ms or 0, history.coverage.oldest_count(filters.instance) or now_ms() - HOUR
    )
    step_ms = max(((filters.until_ms or now_ms()) - start) // _STEPS, 1)
    return history.statistics.timeseries(replace(filters, since_ms=start), step_ms).rows


class Schedulers(Tool):
    """Job schedulers and repeatable jobs, overdue ones first: when each last ran, how that ended,
    and when it runs next. `search` finds the runs by `scheduler:<scheduler_id>`."""

    queue: Queue = ""
    name: Name = ""
    limit: Limit = 20
    offset: Offset = 0

    def read(self, history: History) -> Reply:
        filters = self.filters()
        found = history.schedulers.search(filters, self.limit, self.offset)
        notes = watch_notes(history, filters) + more_rows(found)
        columns = (
            *("instance", "queue", "scheduler_id", "name", "pattern", "every_ms", "tz"),
            *("status", "problem", "last_run_at", "last_state", "next_run_at"),
        )
        rows = [pick(row, *columns) for row in found.rows]
        return Reply(link("/schedulers", filters), {"schedulers": rows}, notes)
