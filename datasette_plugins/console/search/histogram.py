"""When the matches of a search finished, for the chart above their list."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from collector.core.clock import MINUTE, now_ms
from collector.history import History
from collector.history.finishes import ResultWindow
from collector.history.tallies import totals_scope
from collector.history.time_ranges import Extent, floor, timeline
from datasette_plugins.console.parts.display import outcome
from datasette_plugins.console.parts.page_url import PageUrl

_STEPS = 180
_FEWEST_STEPS = 3
_SHORTEST_MS = 30 * MINUTE  # Without a range, so that a few new matches make no wall of bars.


class Histogram(NamedTuple):
    steps: Sequence[Mapping[str, Any]]
    of_newest: int | None = None  # Set if it counts only so many of the matches.


def histogram(history: History, here: PageUrl, window: ResultWindow) -> Histogram | None:
    """Every match is counted if they are few, or if the totals know all of the filters."""
    filters = here.filters()
    in_totals = replace(totals_scope(filters), error_group=filters.error_group)
    in_totals = replace(in_totals, errored=filters.errored or None)
    is_whole = window.covers == "all" and not here.get("_next")
    if not is_whole and filters == in_totals and not here.column_filters():
        since = filters.since_ms or history.coverage.oldest_finish(filters.instance)
        found = Histogram(history.statistics.finishes_per_step(replace(filters, since_ms=since)))
    elif window.keys and window.covers != "slowest" and not here.get("_next"):
        since = filters.since_ms if is_whole else None
        steps = _of_rows(history, window.keys, since, filters.until_ms, is_whole)
        found = Histogram(steps, None if is_whole else len(window.keys))
    else:
        return None
    return found if len(found.steps) >= _FEWEST_STEPS else None


def _of_rows(
    history: History, keys: list[int], since: int | None, until: int | None, is_whole: bool
) -> list[dict[str, int]]:
    rows = history.finishes.table.read(("finished_at", "state", "errored"), keys).values()
    if not (times := [row["finished_at"] for row in rows]):
        return []
    oldest, newest = min(times), max(times)
    if is_whole:
        oldest = min(oldest, (until or now_ms()) - _SHORTEST_MS)
    steps = timeline(Extent(None, newest), since or oldest, until, None, _STEPS)
    counts = Counter((floor(row["finished_at"], steps.step_ms), outcome(row)) for row in rows)
    return [
        {"time_ms": at, "step_ms": steps.step_ms}
        | {name: counts[at, name] for name in ("failed", "recovered")}
        | {"completed": counts[at, "completed"] + counts[at, "recovered"]}
        for at in range(*steps)
    ]
