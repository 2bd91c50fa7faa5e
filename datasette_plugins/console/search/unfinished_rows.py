"""The unfinished jobs of a search: a few above the finishes, or all of them by status."""

from typing import NamedTuple

from collector.history import History
from collector.history.budget import ASIDE_SECONDS, ENDLESS, Budget, Stop
from collector.history.unfinished import RETRY_STATUSES
from collector.query.filters import STATUSES, Filters
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import Row
from datasette_plugins.console.search.job_rows import listed, preview_length
from datasette_plugins.console.search.search import id_search
from datasette_plugins.console.search.snippets import Matcher

_SHOWN_ABOVE = 10
_OTHER_STATUSES = tuple(status for status in STATUSES if status not in RETRY_STATUSES)


class UnfinishedList(NamedTuple):
    rows: list[Row]
    has_more: bool
    problems: dict[str, list[str]]
    stop: Stop | None


def above_finishes(history: History, here: PageUrl) -> UnfinishedList | None:
    """None unless this is the first page of a search that an unfinished job could match."""
    filters = here.filters()
    is_for_finishes = here.column_filters() or filters.state or filters.min_duration_ms is not None
    only_time = Filters(
        instance=filters.instance, since_ms=filters.since_ms, until_ms=filters.until_ms
    )
    if is_for_finishes or filters == only_time or here.get("_next"):
        return None
    by_id, budget = id_search(filters), Budget(ASIDE_SECONDS)
    keys = history.unfinished.keys(by_id, None, _SHOWN_ABOVE) if by_id else []
    # A backlog must not bury the few jobs that run or retry.
    keys += history.unfinished.keys(filters, RETRY_STATUSES, _SHOWN_ABOVE + 1, None, budget)
    if len(set(keys)) <= _SHOWN_ABOVE:
        keys += history.unfinished.keys(filters, _OTHER_STATUSES, _SHOWN_ABOVE + 1, None, budget)
    return _listed(history, filters, list(dict.fromkeys(keys)), _SHOWN_ABOVE, budget.stop)


def by_status(
    history: History,
    filters: Filters,
    statuses: tuple[str, ...] | None,
    size: int,
    before: int | None = None,
    budget: Budget = ENDLESS,
) -> UnfinishedList:
    keys = history.unfinished.keys(filters, statuses, size + 1, before, budget)
    return _listed(history, filters, keys, size, budget.stop)


def _listed(
    history: History, filters: Filters, keys: list[int], size: int, stop: Stop | None
) -> UnfinishedList:
    matcher = Matcher(filters.q, filters.query)
    jobs = history.unfinished.previews(keys[:size], preview_length(keys, matcher))
    rows = listed(history, jobs, matcher)
    return UnfinishedList(rows, len(keys) > size, history.unfinished.problems(filters), stop)
